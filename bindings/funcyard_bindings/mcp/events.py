"""What a function is given for an MCP request, under the names that Azure's extension uses."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from funcyard_bindings.contract import Event, Expand
from funcyard_bindings.mcp.definitions import Definition
from funcyard_bindings.mcp.jsonrpc import Params
from funcyard_bindings.mcp.versions import WITH_HANDSHAKE
from funcyard_core.values import Value

# Azure's web server gives standard headers in this spelling, whatever the client's was, and
# functions look them up in a plain dictionary. The host has every name in lower case.
_SPELLINGS = {
    name.lower(): name
    for name in (
        *("Accept", "Accept-Encoding", "Accept-Language", "Authorization", "Cache-Control"),
        *("Content-Length", "Content-Type", "Cookie", "Host", "Origin", "Referer", "User-Agent"),
    )
}


class Request(NamedTuple):
    """One JSON-RPC request, with what its HTTP request adds."""

    method: str
    params: Params
    version: str
    headers: Mapping[str, str]  # lower-case names

    @property
    def has_handshake(self) -> bool:
        return self.version in WITH_HANDSHAKE


def call_event(definition: Definition, request: Request, arguments: dict[str, Any]) -> Event:
    """For a tool or a prompt. `arguments` is from `jsonrpc.read_arguments`."""
    name, written = request.params.name, request.params.arguments or {}
    texts = {key: _as_text(value, written[key]) for key, value in arguments.items()}
    context = {"name": name, "arguments": arguments} | _caller(request)
    payload = msgspec.json.encode(context | {"arguments": written})
    return _event(definition, context, payload, {f"mcp{definition.noun}args": texts})


def read_event(definition: Definition, request: Request, parameters: dict[str, str]) -> Event:
    """For a resource. `parameters` are those of its URI template."""
    context = {"uri": request.params.uri} | _caller(request)
    metadata = {"mcpresourceuri": request.params.uri} | parameters
    return _event(definition, context, msgspec.json.encode(context), metadata)


def _event(
    definition: Definition, context: dict[str, Any], payload: bytes, own: Mapping[str, Any]
) -> Event:
    metadata = {
        f"mcp{definition.noun}context": context,
        # The .NET worker reads the payload from here, and not from the trigger's value.
        definition.parameter: context,
    }
    if "sessionid" in context:
        metadata["mcpsessionid"] = context["sessionid"]
    value = Value("bytes" if definition.binary else "string", payload)
    return Event(value, {**metadata, **own}, wants_return=True)


def _caller(request: Request) -> dict[str, Any]:
    headers = {_SPELLINGS.get(name, name): value for name, value in request.headers.items()}
    transport: dict[str, Any] = {"name": "http-streamable", "properties": {"headers": headers}}
    caller: dict[str, Any] = {"transport": transport}
    if session := request.headers.get("mcp-session-id"):
        caller["sessionid"] = transport["sessionId"] = session
    if (meta := request.params.meta) and meta.client:
        caller["clientinfo"] = meta.client
    return caller


def _as_text(value: Any, written: Raw) -> str:
    """An argument as .NET prints it: null is empty, true is `True`, and other JSON is unchanged."""
    if value is None:
        return ""
    return str(value) if isinstance(value, str | bool) else bytes(written).decode()


class ArgumentInput:
    """An input binding that gives one argument as text. .NET and Java apps have these."""

    def __init__(self, kind: type[Definition], name: str, *, absent: str | None) -> None:
        self._all_arguments = f"{{mcp{kind.noun}args}}"
        self._name = name
        self._absent = absent

    async def read(self, expand: Expand) -> Value | None:
        # An expression for the one argument would ignore case, and could not spell every name.
        texts = msgspec.json.decode(expand(self._all_arguments), type=dict[str, str])
        text = texts.get(self._name, self._absent)
        return None if text is None else Value("string", text.encode())
