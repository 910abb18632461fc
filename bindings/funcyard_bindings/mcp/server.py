"""The MCP methods: describing the server, listing what it offers, and calling its functions."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from funcyard_bindings.contract import Event, Invoker
from funcyard_bindings.mcp import events, results, versions
from funcyard_bindings.mcp.definitions import Definition, Json, Prompt, Resource, Tool
from funcyard_bindings.mcp.events import Request
from funcyard_bindings.mcp.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    RpcError,
    quoted,
    read_arguments,
)
from funcyard_bindings.options import HostOptions
from funcyard_core.redaction import redact
from funcyard_core.values import Value

log = logging.getLogger("funcyard.mcp")

D = TypeVar("D", bound=Definition)
Offered = Sequence[tuple[Definition, Invoker]]

MAX_URI_CHARS = 64 << 10

_CAPABILITIES: Json = {"tools": {}, "resources": {}, "prompts": {}}
# A new revision of the app can change any answer, so clients are told to keep none.
_NO_CACHING = {"ttlMs": 0, "cacheScope": "private"}


class Server:
    """One app's MCP server. It keeps nothing from one request to the next."""

    def __init__(self, offered: Offered, options: HostOptions) -> None:
        self._tools = _by_key(offered, Tool)
        self._prompts = _by_key(offered, Prompt)
        resources = _by_key(offered, Resource)
        self._resources = {key: r for key, r in resources.items() if not r[0].template.names}
        self._templates = {key: r for key, r in resources.items() if r[0].template.names}
        self._lists = {
            "tools/list": _listed("tools", self._tools),
            "prompts/list": _listed("prompts", self._prompts),
            "resources/list": _listed("resources", self._resources),
            "resources/templates/list": _listed("resourceTemplates", self._templates),
        }
        self._info = {
            "name": str(options.get("serverName", "Azure Functions MCP server")),
            "version": str(options.get("serverVersion", "1.0.0")),
        }
        self._about: Json = {"capabilities": _CAPABILITIES}
        if instructions := options.get("instructions", ""):
            self._about["instructions"] = str(instructions)

    async def answer(self, request: Request) -> Json:
        """The request's result. Raises RpcError."""
        if request.has_handshake:
            return await self._dispatch(request)
        versions.check_request(request.method, request.params, request.headers)
        result = await self._dispatch(request)
        if request.method not in ("tools/call", "prompts/get"):
            result = result | _NO_CACHING
        meta = (result.get("_meta") or {}) | {"io.modelcontextprotocol/serverInfo": self._info}
        return result | {"resultType": "complete", "_meta": meta}

    async def _dispatch(self, request: Request) -> Json:
        match request.method:
            case "tools/call":
                return await self._call_tool(request)
            case "resources/read":
                return await self._read_resource(request)
            case "prompts/get":
                return await self._get_prompt(request)
            case method if method in self._lists:
                return self._lists[method]
            case "initialize" if request.has_handshake:
                asked = _given(request.params.protocol_version, "protocolVersion")
                agreed = asked if asked in versions.WITH_HANDSHAKE else versions.WITH_HANDSHAKE[0]
                return self._about | {"protocolVersion": agreed, "serverInfo": self._info}
            case "ping" if request.has_handshake:
                return {}
            case "server/discover" if not request.has_handshake:
                return self._about | {"supportedVersions": versions.SUPPORTED}
        why = f"The method {quoted(request.method)} is not served in version {request.version}."
        raise RpcError(METHOD_NOT_FOUND, why, status=200 if request.has_handshake else 404)

    async def _call_tool(self, request: Request) -> Json:
        tool, invoker = _named(self._tools, "tool", request)
        arguments = read_arguments(request.params)
        if not request.has_handshake:
            versions.check_argument_headers(tool.input_schema, arguments, request.headers)
        _check_required(tool, arguments)
        event = events.call_event(tool, request, arguments)
        try:
            result = await _run(invoker, event, partial(results.tool_result, tool))
        except RpcError as error:
            # A tool's failure is a result, so that the model that called it is told.
            return {"content": [results.text_block(str(error))], "isError": True}
        # Clients of these versions reject the whole result unless this is an object.
        if request.has_handshake and not isinstance(result.get("structuredContent", {}), dict):
            del result["structuredContent"]
        return result

    async def _get_prompt(self, request: Request) -> Json:
        prompt, invoker = _named(self._prompts, "prompt", request)
        arguments = read_arguments(request.params)
        _check_required(prompt, arguments)
        event = events.call_event(prompt, request, arguments)
        return await _run(invoker, event, partial(results.prompt_result, prompt))

    async def _read_resource(self, request: Request) -> Json:
        uri = _given(request.params.uri, "uri")
        resource, invoker, parameters = self._find_resource(uri)
        event = events.read_event(resource, request, parameters)
        return await _run(invoker, event, partial(results.resource_result, resource, uri))

    def _find_resource(self, uri: str) -> tuple[Resource, Invoker, dict[str, str]]:
        """A resource with exactly this URI, or else the first template that matches it."""
        if len(uri) > MAX_URI_CHARS:
            why = f"The uri is over the limit of {MAX_URI_CHARS} characters."
            raise RpcError(INVALID_PARAMS, why)
        if exact := self._resources.get(uri.lower()):
            return *exact, {}
        for resource, invoker in self._templates.values():
            if parameters := resource.template.match(uri):
                return resource, invoker, parameters
        raise RpcError(INVALID_PARAMS, f"Unknown resource: {quoted(uri)}.", data={"uri": uri})


async def _run(invoker: Invoker, event: Event, convert: Callable[[Value | None], Json]) -> Json:
    """Run the function. Why it failed goes only to the log, since an exception can hold secrets."""
    outcome, function = await invoker.run(event), invoker.function
    if outcome.succeeded:
        try:
            return convert(outcome.returned)
        except results.BadResult as error:
            log.error(
                "%s returned a value that MCP cannot carry. %s. With useResultSchema, return "
                "text or the content types of the language's library.",
                function,
                redact(str(error)),
                extra={"fields": {"function": function}},
            )
    raise RpcError(INTERNAL_ERROR, f"The function {function!r} failed. The app's log says why.")


def _by_key(offered: Offered, kind: type[D]) -> dict[str, tuple[D, Invoker]]:
    return {each.key: (each, invoker) for each, invoker in offered if isinstance(each, kind)}


def _listed(name: str, offered: dict[str, tuple[D, Invoker]]) -> Json:
    return {name: [definition.listing for definition, _ in offered.values()]}


def _named(offered: dict[str, tuple[D, Invoker]], noun: str, request: Request) -> tuple[D, Invoker]:
    name = _given(request.params.name, "name")
    if (found := offered.get(name.lower())) is None:
        raise RpcError(INVALID_PARAMS, f"Unknown {noun}: {quoted(name)}.")
    return found


def _given(value: str | None, name: str) -> str:
    if value is None:
        raise RpcError(INVALID_PARAMS, f"The params have no {name}.")
    return value


def _check_required(definition: Definition, arguments: dict[str, Any]) -> None:
    """Azure checks no more of the arguments than this, so neither types nor enums are checked."""
    if missing := [name for name in definition.required_arguments if arguments.get(name) is None]:
        why = f"Required arguments are missing or null. Give a value for: {', '.join(missing)}."
        raise RpcError(INVALID_PARAMS, why)
