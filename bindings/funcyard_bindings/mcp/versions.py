"""The protocol's versions, and what the newest asks of each request.

Up to 2025-11-25 a client starts with an `initialize` handshake. From 2026-07-28 there is none: each
request carries its version in `_meta`, and repeats parts of its body in headers so that a gateway
can route or refuse it unread. The server must refuse a request whose headers and body disagree.
"""

import base64
import re
from collections.abc import Mapping
from typing import Any

from funcyard_bindings.mcp.jsonrpc import (
    HEADER_MISMATCH,
    INVALID_PARAMS,
    UNSUPPORTED_VERSION,
    Params,
    RpcError,
    quoted,
)

WITH_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")  # newest first
WITHOUT_HANDSHAKE = ("2026-07-28",)
SUPPORTED = WITHOUT_HANDSHAKE + WITH_HANDSHAKE
# The last version with batches, and the one to assume if a request names none.
WITH_BATCHES = "2025-03-26"

_ENCODED = re.compile(r"=\?base64\?(.*)\?=")


def version_of(headers: Mapping[str, str]) -> str:
    version = headers.get("mcp-protocol-version", WITH_BATCHES)
    if version not in SUPPORTED:
        raise RpcError(
            UNSUPPORTED_VERSION,
            f"Protocol version {quoted(version)} is not supported. Use one of "
            f"{', '.join(SUPPORTED)}.",
            status=400,
            data={"supported": SUPPORTED, "requested": version},
        )
    return version


def check_request(method: str, params: Params, headers: Mapping[str, str]) -> None:
    """Check a request of a version that has no handshake."""
    meta = params.meta
    if meta is None or meta.version is None or meta.capabilities is None:
        raise RpcError(
            INVALID_PARAMS,
            "params._meta must hold io.modelcontextprotocol/protocolVersion and "
            "io.modelcontextprotocol/clientCapabilities.",
            status=400,
        )
    _check_header(headers, "MCP-Protocol-Version", meta.version)
    _check_header(headers, "Mcp-Method", method)
    names = {"tools/call": params.name, "prompts/get": params.name, "resources/read": params.uri}
    if (name := names.get(method)) is not None:
        _check_header(headers, "Mcp-Name", name)


def check_argument_headers(schema: Any, value: Any, headers: Mapping[str, str]) -> None:
    """Check the arguments that a tool's input schema marks with `x-mcp-header`."""
    if not isinstance(schema, dict):
        return
    if isinstance(name := schema.get("x-mcp-header"), str):
        if isinstance(value, bool):
            value = "true" if value else "false"
        elif isinstance(value, float) and value.is_integer():
            value = int(value)
        text = str(value) if isinstance(value, str | int | float) else None
        _check_header(headers, f"Mcp-Param-{name}", text)
    if isinstance(properties := schema.get("properties"), dict):
        fields = value if isinstance(value, dict) else {}
        for name, inner in properties.items():
            check_argument_headers(inner, fields.get(name), headers)


def _check_header(headers: Mapping[str, str], name: str, expected: str | None) -> None:
    if not _says(headers.get(name.lower()), expected):
        why = f"The header {name} must repeat the value in the request's body."
        raise RpcError(HEADER_MISMATCH, why, status=400)


def _says(header: str | None, expected: str | None) -> bool:
    """A text that a header cannot hold as it is comes as `=?base64?...?=`."""
    if (encoded := _ENCODED.fullmatch(header or "")) is None:
        return header == expected
    try:
        return base64.b64decode(encoded[1], validate=True).decode() == expected
    except ValueError:
        return False
