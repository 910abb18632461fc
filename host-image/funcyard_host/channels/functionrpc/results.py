"""An InvocationResponse as outputs and an HTTP response, written as Azure's host writes them."""

from email.utils import formatdate
from typing import Any
from urllib.parse import quote

import msgspec

from funcyard_core.values import Value
from funcyard_core.wire.worker import RETURN
from funcyard_host.aspnet.responses import JSON, TEXT, Response, status_of
from funcyard_host.channels.call import CallFailed
from funcyard_host.channels.functionrpc import java
from funcyard_host.channels.functionrpc.messages import rpc

_SUCCESS = rpc.StatusResult.Success
_SAME_SITE = {1: "lax", 2: "strict", 3: "none"}
_LAST_SECOND = 253402300799  # of the year 9999


def failure(result: Any) -> tuple[str, str] | None:
    """The error and stack of a StatusResult, unless it is a success."""
    if result.status == _SUCCESS:
        return None
    error = result.exception
    said = ": ".join(filter(None, [error.type, error.message])) or result.result
    unsaid = (
        "The call was cancelled." if result.status == result.Cancelled else "It gave no reason."
    )
    return said or unsaid, java.apps_stack(error.stack_trace)


def outcome(response: Any) -> tuple[dict[str, Value], Response]:
    """A call's outputs and HTTP response, whose status is 0 if there is none. Raises CallFailed."""
    if failed := failure(response.result):
        raise CallFailed(*failed)
    outputs: dict[str, Value] = {}
    http: Response = (0, [], b"")
    named = [(RETURN, response.return_value)]
    # Here and below an empty list is not iterated, as protobuf ends a loop by a costly exception.
    if response.output_data:
        named[:0] = [(output.name, output.data) for output in response.output_data]
    for name, data in named:
        if data.HasField("http"):
            http = _response(data.http)
        elif (value := _value(data)) is not None:
            outputs[name] = value
    return outputs, http


def _value(data: Any) -> Value | None:
    match kind := data.WhichOneof("data"):
        case "string":
            return Value("string", data.string.encode())
        case "bytes" | "stream":
            return Value("bytes", getattr(data, kind))
        case "json":
            return None if data.json in ("", "null") else Value("json", data.json.encode())
        case "int" | "double":
            return Value("json", msgspec.json.encode(getattr(data, kind)))
        case "collection_string":
            return Value("json", msgspec.json.encode(list(data.collection_string.string)))
    if data.ByteSize():
        raise CallFailed("The worker gave an output of a kind that no binding takes.")
    return None


def _response(http: Any) -> Response:
    status = status_of(http.status_code)
    given = http.headers
    headers = [(name, given[name]) for name in given] if given else []
    if http.cookies:
        headers += [("Set-Cookie", _cookie(cookie)) for cookie in http.cookies]
    value = _value(http.body)
    if value is None or value.kind == "bytes":
        return status, headers, value.data if value else b""
    negotiated = value.kind == "json" and http.enable_content_negotiation
    if not any(name.lower() == "content-type" for name, _ in headers):
        headers += JSON if negotiated else TEXT
    if value.kind == "string" or negotiated:
        return status, headers, value.data
    try:
        if value.data.startswith(b'"'):
            return status, headers, msgspec.json.decode(value.data, type=str).encode()
        return status, headers, msgspec.json.format(value.data, indent=2)
    except (msgspec.DecodeError, RecursionError):
        raise CallFailed("The worker gave a JSON body that is not valid JSON.") from None


def _cookie(cookie: Any) -> str:
    """With its attributes in lower case, as Azure writes them."""
    expires_s = min(max(cookie.expires.value.seconds, 0), _LAST_SECOND)
    parts = [
        f"{cookie.name}={quote(cookie.value, safe='')}",
        cookie.HasField("expires") and f"expires={formatdate(expires_s, usegmt=True)}",
        cookie.HasField("max_age") and f"max-age={cookie.max_age.value:.0f}",
        cookie.domain.value and f"domain={cookie.domain.value}",
        f"path={cookie.path.value or '/'}",
        cookie.secure.value and "secure",
        cookie.same_site in _SAME_SITE and f"samesite={_SAME_SITE[cookie.same_site]}",
        cookie.http_only.value and "httponly",
    ]
    return "; ".join(part for part in parts if part)
