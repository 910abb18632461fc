"""Talking to the MCP server: through the `mcp` package's client, or with no host at all."""

import asyncio
import contextlib
import json

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from funcyard_bindings.contract import BindingContext, Outcome, Status, WebhookRequest
from funcyard_bindings.registry import Extensions
from funcyard_core.config import Settings
from funcyard_core.values import Value

PATH = "/runtime/webhooks/mcp"
JSON = {"content-type": "application/json"}


@contextlib.asynccontextmanager
async def connect(run, path=PATH, headers=None, **options):
    """`mode="legacy"` makes the client start with the handshake of the versions up to 2025."""
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(run.url + path, http_client=http), **options) as client,
    ):
        yield client


def text_of(result):
    [block] = result.content
    assert not result.is_error, block
    return block.text


def message(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def extensions(**options):
    return Extensions(BindingContext("default/app", "one", Settings({}), {"mcp": options}))


def trigger(kind, **properties):
    return {"type": f"mcp{kind}Trigger", "direction": "in", "name": "context"} | properties


class OneFunction:
    """The server of one trigger binding, whose function records its events and returns `text`."""

    function = "only"

    def __init__(self, binding, text="done"):
        self.stopping, self.events, self.text = asyncio.Event(), [], text
        app = extensions()
        app.trigger(self.function, binding)
        self._webhook = app.webhooks({self: binding["type"].lower()})["mcp"]

    async def run(self, event):
        self.events.append(event)
        returned = None if self.text is None else Value("string", self.text.encode())
        return Outcome(Status.SUCCEEDED, returned)

    async def post(self, body, headers=None):
        """The status, and the parsed answer if there is one."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        request = WebhookRequest("POST", "http://app", [], {}, JSON | (headers or {}), body)
        response = await self._webhook.handle(request)
        return response.status, json.loads(response.body or "null")

    async def ask(self, method, **params):
        status, answer = await self.post(message(method, **params))
        assert status == 200
        return answer.get("result", answer.get("error"))
