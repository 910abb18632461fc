"""MCP's streamable HTTP transport, without streams or state: one POST, one JSON answer.

Nothing is kept between requests, so any instance can answer and the app can sleep.
"""

import re
import uuid
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import UNSET, Raw

from funcyard_bindings.contract import WebhookRequest, WebhookResponse
from funcyard_bindings.mcp import jsonrpc, versions
from funcyard_bindings.mcp.events import Request
from funcyard_bindings.mcp.jsonrpc import RpcError, invalid_request
from funcyard_bindings.mcp.server import Server

MAX_BATCH = 100

_OPENS_ARRAY = re.compile(rb"\s*\[")
_JSON = ("Content-Type", "application/json")
_ACCEPTED = WebhookResponse(202)
_ONLY_POST = (
    "This MCP server takes only POST. It has no event stream, and does not serve the old SSE "
    "transport: set the client's transport to streamable HTTP, at /runtime/webhooks/mcp."
)


class StreamableHttp:
    """The webhook at /runtime/webhooks/mcp.

    It answers on the paths below that too. Many clients try a POST before the old SSE transport,
    and those keep working with a URL that ends in /sse.
    """

    def __init__(self, server: Server, *, anonymous: bool) -> None:
        self.anonymous = anonymous
        self._server = server

    async def handle(self, request: WebhookRequest) -> WebhookResponse:
        if request.method != "POST":
            return _json(405, invalid_request(_ONLY_POST).answer(None), ("Allow", "POST"))
        headers, body = request.headers, request.body
        try:
            _check_content_type(headers)
            if _OPENS_ARRAY.match(body):
                return await self._answer_batch(body, headers)
        except RpcError as error:
            return _json(error.status, error.answer(None))
        return await self._answer(body, headers)

    async def _answer(self, text: bytes | Raw, headers: Mapping[str, str]) -> WebhookResponse:
        try:
            message = jsonrpc.read_message(text)
        except RpcError as error:
            return _json(error.status, error.answer(jsonrpc.id_of_invalid(text)))
        id = None if message.id is UNSET else message.id
        try:
            version = versions.version_of(headers)
            if id is None or message.method is None:
                return _ACCEPTED  # a notification or a response, and neither has any effect here
            request = Request(message.method, jsonrpc.read_params(message), version, headers)
            answer = {"jsonrpc": "2.0", "id": id, "result": await self._server.answer(request)}
        except RpcError as error:
            return _json(error.status, error.answer(id))
        if message.method == "initialize":
            # The client repeats this id, and functions may use it to tell clients apart.
            return _json(200, answer, ("Mcp-Session-Id", uuid.uuid4().hex))
        return _json(200, answer)

    async def _answer_batch(self, body: bytes, headers: Mapping[str, str]) -> WebhookResponse:
        messages = jsonrpc.read_batch(body)
        if versions.version_of(headers) != versions.WITH_BATCHES:
            raise invalid_request("This protocol version has no batches. Send one message a POST.")
        if not 1 <= len(messages) <= MAX_BATCH:
            raise invalid_request(f"A batch must hold from 1 to {MAX_BATCH} messages.")
        # In turn, because the app is scaled as if each request were one call.
        responses = [await self._answer(message, headers) for message in messages]
        answers = [Raw(response.body) for response in responses if response.body]
        return _json(200, answers) if answers else _ACCEPTED


def _check_content_type(headers: Mapping[str, str]) -> None:
    # A browser lets any web page post a form or plain text here, but JSON only if CORS allows it.
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise invalid_request("The Content-Type must be application/json.", 415)


def _json(status: int, answer: Any, *headers: tuple[str, str]) -> WebhookResponse:
    return WebhookResponse(status, (_JSON, *headers), msgspec.json.encode(answer))
