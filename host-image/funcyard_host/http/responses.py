"""Making a response from what a function gave."""

import re
from typing import Any

import msgspec

from funcyard_core.config import integer
from funcyard_core.errors import AppConfigError
from funcyard_core.values import Value
from funcyard_core.wire.link import MAX_HEADER_BYTES
from funcyard_host.http.session import Headers

TEXT: Headers = [("Content-Type", "text/plain; charset=utf-8")]
JSON: Headers = [("Content-Type", "application/json; charset=utf-8")]
_BINARY: Headers = [("Content-Type", "application/octet-stream")]
_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

Response = tuple[int, Headers, bytes]


def check_head(status: int, headers: Headers) -> None:
    if not 200 <= status <= 999:
        raise AppConfigError(f"The response's status must be from 200 to 999, not {status}.")
    size = 0
    for name, value in headers:
        if not _NAME.fullmatch(name) or _CONTROL.search(value):
            raise AppConfigError(
                f"The response header {name[:80]!r} has a line break or another character that "
                "HTTP forbids. Remove or encode it."
            )
        size += len(name) + len(value) + 4
    if size > MAX_HEADER_BYTES:
        raise AppConfigError(f"The response's headers are over {MAX_HEADER_BYTES} bytes.")


def from_plain_value(value: Value | None, *, bound: bool) -> Response:
    """`bound` says that the value is the `http` output, rather than merely returned."""
    if value is None:
        return 204, [], b""
    if value.kind == "bytes":
        return 200, _BINARY, value.data
    if not bound:
        return 200, JSON if value.kind == "json" else TEXT, value.data
    try:
        parsed = msgspec.json.decode(value.data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return 200, TEXT, value.data
    if isinstance(parsed, dict):
        fields = {name.lower(): field for name, field in parsed.items()}
        if "body" in fields:
            return _from_object(fields)
    if isinstance(parsed, dict | list):
        return 200, TEXT, msgspec.json.format(value.data, indent=2)
    return 200, TEXT, parsed.encode() if isinstance(parsed, str) else value.data


def _from_object(fields: dict[str, Any]) -> Response:
    status = integer(fields.get("statuscode", fields.get("status", 200)), "The status", 200, 999)
    given = fields.get("headers")
    headers = [(k, str(v)) for k, v in given.items()] if isinstance(given, dict) else []
    if not any(name.lower() == "content-type" for name, _ in headers):
        headers += TEXT
    body = fields["body"]
    if body is None or isinstance(body, str):
        return status, headers, (body or "").encode()
    return status, headers, msgspec.json.format(msgspec.json.encode(body), indent=2)
