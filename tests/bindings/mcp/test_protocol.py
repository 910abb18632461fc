"""What the MCP server makes of messages that a good client would not send, with no host."""

import base64
import json

import pytest

from tests.support.mcp import OneFunction, message, trigger

NEWEST = "2026-07-28"
META = {
    "io.modelcontextprotocol/protocolVersion": NEWEST,
    "io.modelcontextprotocol/clientCapabilities": {},
}
CALL = b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "t", %s}}'
NESTED = b"[" * 64 + b"]" * 64
DEEP = b"[" * 100_000 + b"]" * 100_000


def tool(**properties):
    return OneFunction(trigger("Tool", **{"toolName": "t"} | properties))


BAD = {  # body; status, code, id
    "empty": (b"", 400, -32700, None),
    "cut short": (b'{"jsonrpc": "2.0", "id": 1', 400, -32700, None),
    "not UTF-8": (b'{"jsonrpc": "2.0", "method": "\xff"}', 400, -32700, None),
    "too deep": (CALL % (b'"arguments": {"a": %s}' % DEEP), 400, -32700, None),
    "an argument 64 deep": (CALL % (b'"arguments": {"a": %s}' % NESTED), 200, -32602, 1),
    "a number": (b"7", 400, -32600, None),
    "another JSON-RPC": (message("ping") | {"jsonrpc": "1.0"}, 400, -32600, 1),
    "no method": ({"jsonrpc": "2.0", "id": "a"}, 400, -32600, "a"),
    "a null id": (message("ping", id=None), 400, -32600, None),
    "an empty batch": ([], 400, -32600, None),
    "a long batch": ([message("ping")] * 101, 400, -32600, None),
    "an unknown method": (message("tools/delete"), 200, -32601, 1),
    "a newer version's method": (message("server/discover"), 200, -32601, 1),
    "params in a list": (message("tools/call") | {"params": ["t"]}, 200, -32602, 1),
    "no name": (message("tools/call"), 200, -32602, 1),
    "arguments in a list": (message("tools/call", name="t", arguments=[1]), 200, -32602, 1),
    "an endless number": (CALL % b'"arguments": {"a": 1e999}', 200, -32602, 1),
    "an argument not in UTF-8": (CALL % b'"arguments": {"a": "\xff"}', 200, -32602, 1),
    "a long name": (message("tools/call", name="x" * 100_000), 200, -32602, 1),
    "a long uri": (message("resources/read", uri="x" * 100_000), 200, -32602, 1),
    "no version to agree on": (message("initialize"), 200, -32602, 1),
}


@pytest.mark.parametrize("body, status, code, id", BAD.values(), ids=list(BAD))
async def test_a_bad_message_gets_its_error_and_runs_nothing(body, status, code, id):
    server = tool()
    got, answer = await server.post(body)
    assert (got, answer["error"]["code"], answer["id"]) == (status, code, id)
    assert len(json.dumps(answer)) < 500
    assert server.events == []


@pytest.mark.parametrize("field", ["id", "method", "params", "name", "arguments", "_meta"])
async def test_any_kind_of_value_in_any_field_is_answered_in_json_rpc(field):
    for junk in (None, True, 1.5, 2**70, "", "\ud83d", [], [None], {}, {"": {"": []}}):
        body = message("tools/call", name="t")
        (body if field in body else body["params"])[field] = junk
        _, answer = await tool().post(body)
        assert answer["jsonrpc"] == "2.0"
        assert len(answer.keys() & {"result", "error"}) == 1


async def test_what_a_web_page_could_post_without_cors_is_refused():
    server = tool()
    status, _ = await server.post(message("tools/call", name="t"), {"content-type": "text/plain"})
    assert (status, server.events) == (415, [])


@pytest.mark.parametrize(
    "body",
    [
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "t"}},
        {"jsonrpc": "2.0", "id": 1, "result": {}},
        [{"jsonrpc": "2.0", "method": "notifications/cancelled"}],
    ],
)
async def test_notifications_and_responses_are_accepted_and_run_nothing(body):
    server = tool()
    assert (await server.post(body), server.events) == ((202, None), [])


@pytest.mark.parametrize(
    "asked, agreed",
    [(version, version) for version in ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")]
    + [("1999-01-01", "2025-11-25"), (NEWEST, "2025-11-25")],
)
async def test_the_handshake_agrees_on_a_version(asked, agreed):
    assert (await tool().ask("initialize", protocolVersion=asked))["protocolVersion"] == agreed


async def test_an_unknown_version_is_told_the_known_ones():
    status, answer = await tool().post(message("tools/list"), {"mcp-protocol-version": "2099"})
    assert (status, answer["error"]["code"]) == (400, -32022)
    assert NEWEST in answer["error"]["data"]["supported"]


async def test_a_batch_is_answered_only_in_the_version_that_has_batches():
    batch = [message("tools/call", name="t"), 5, {"jsonrpc": "2.0", "method": "x"}]
    _, (called, refused) = await tool().post(batch)
    assert called["result"]["content"][0]["text"] == "done"
    assert refused["error"]["code"] == -32600
    assert (await tool().post(batch, {"mcp-protocol-version": "2025-06-18"}))[0] == 400


async def test_arguments_reach_the_function_as_they_were_written():
    server = tool()
    await server.post(CALL % b'"arguments": {"price": 0.10000000000000000001}')
    [event] = server.events
    assert b"0.10000000000000000001" in event.value.data
    assert event.metadata["mcptoolargs"] == {"price": "0.10000000000000000001"}
    # Where the .NET worker looks: under the name of the trigger's parameter.
    assert event.metadata["context"] == json.loads(event.value.data)


def encoded(text):
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


HEADERS = {  # changes to good headers and params; the error's code
    "all agree": ({}, {}, None),
    "an encoded name": ({"mcp-name": encoded("t")}, {}, None),
    "an encoded argument": ({"mcp-param-zone": encoded("é")}, {"arguments": {"zone": "é"}}, None),
    "a true argument": ({"mcp-param-zone": "true"}, {"arguments": {"zone": True}}, None),
    "no _meta": ({}, {"_meta": None}, -32602),
    "another method": ({"mcp-method": "tools/list"}, {}, -32020),
    "another name": ({"mcp-name": "harmless"}, {}, -32020),
    "bad base64": ({"mcp-name": "=?base64?é?="}, {}, -32020),
    "an argument with no header": ({}, {"arguments": {"zone": "eu"}}, -32020),
    "a header with no argument": ({"mcp-param-zone": "eu"}, {}, -32020),
}


@pytest.mark.parametrize("headers, params, code", HEADERS.values(), ids=list(HEADERS))
async def test_the_newest_versions_headers_must_agree_with_the_body(headers, params, code):
    schema = {"type": "object", "properties": {"zone": {"x-mcp-header": "Zone"}}}
    server = tool(useWorkerInputSchema=True, inputSchema=json.dumps(schema))
    good = {"mcp-protocol-version": NEWEST, "mcp-method": "tools/call", "mcp-name": "t"}
    body = message("tools/call", **{"name": "t", "_meta": META} | params)
    status, answer = await server.post(body, good | headers)
    assert answer.get("error", {}).get("code") == code
    assert (status, len(server.events)) == ((400, 0) if code else (200, 1))


async def test_the_newest_version_has_no_handshake():
    headers = {"mcp-protocol-version": NEWEST, "mcp-method": "initialize"}
    status, answer = await tool().post(message("initialize", _meta=META), headers)
    assert (status, answer["error"]["code"]) == (404, -32601)
