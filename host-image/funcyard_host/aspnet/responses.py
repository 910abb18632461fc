"""Making a response from what a function gave."""

import contextlib
import re
from typing import Any

import msgspec

from funcyard_core.config import integer
from funcyard_core.errors import AppConfigError
from funcyard_core.values import Value
from funcyard_core.wire.link import MAX_HEADER_BYTES

Headers = list[tuple[str, str]]

TEXT: Headers = [("Content-Type", "text/plain; charset=utf-8")]
JSON: Headers = [("Content-Type", "application/json; charset=utf-8")]
_BINARY: Headers = [("Content-Type", "application/octet-stream")]
_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_STATUSES = {str(status): status for status in range(200, 600)}  # the usual ones, by their text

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
        return _from_returned(value)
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


def status_of(given: object) -> int:
    """As on Azure, a status that is not a whole number, such as an app's own "draft", is 200."""
    if status := _STATUSES.get(text := str(given).strip()):
        return status
    if not re.fullmatch(r"[-+]?[0-9]+", text):
        return 200
    return integer(text.removeprefix("+"), "The response's status", 200, 999)


def _from_returned(value: Value) -> Response:
    """JSON stays JSON, unless it is mere text or null."""
    if value.kind != "json":
        return 200, TEXT, value.data
    if value.data == b"null":
        return 204, [], b""
    if value.data[:1] == b'"':
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            return 200, TEXT, msgspec.json.decode(value.data, type=str).encode()
    return 200, JSON, value.data


def _from_object(fields: dict[str, Any]) -> Response:
    status = status_of(fields.get("statuscode", fields.get("status")))
    given, body = fields.get("headers"), fields["body"]
    named = given.items() if isinstance(given, dict) else ()
    headers = [_with_charset(name, str(value)) for name, value in named if value is not None]
    is_text = body is None or isinstance(body, str)
    if not any(name.lower() == "content-type" for name, _ in headers):
        headers += JSON if fields.get("enablecontentnegotiation") is True and not is_text else TEXT
    return status, headers, (body or "").encode() if is_text else msgspec.json.encode(body)


def _with_charset(name: str, value: str) -> tuple[str, str]:
    """A header, with a charset added to a Content-Type, since the host encodes this body."""
    if name.lower() == "content-type" and "charset=" not in value.lower():
        return name, f"{value}; charset=utf-8"
    return name, value
