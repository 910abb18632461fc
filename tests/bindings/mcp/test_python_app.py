"""A Python app's MCP functions, called by the `mcp` client with key checks on."""

import base64
import json

import pytest
from azure.storage.blob import BlobServiceClient
from mcp import MCPError

from tests.support.local import funcyard, user_environment
from tests.support.mcp import JSON, PATH, connect, message, text_of

SOURCE = '''
    import dataclasses, json, os
    import azure.functions as func

    app = func.FunctionApp()
    NOTE = {"path": "mcp-notes/{mcptoolargs.title}.txt", "connection": "AzureWebJobsStorage"}

    @app.mcp_tool(metadata='{"ui": {"resourceUri": "ui://sum"}}')
    @app.mcp_tool_property(arg_name="numbers", description="5% or 10% more", as_array=True)
    def total(numbers: list[int], start: float = 0) -> str:
        """Add numbers."""
        return sum(numbers, start)

    @app.mcp_tool_trigger(arg_name="context", tool_name="Context")
    def context(context):
        return context

    @app.mcp_tool()
    async def echo(text: str):
        return text

    @func.mcp_content
    @dataclasses.dataclass
    class Weather:
        city: str
        degrees: int

    @app.mcp_tool()
    def weather(city: str) -> Weather:
        return Weather(city, 21) if city else None

    @app.mcp_tool()
    @app.blob_output(arg_name="note", **NOTE)
    def save(note: func.Out[str], title: str, text: str):
        note.set(text)
        return "saved"

    @app.mcp_tool()
    @app.blob_input(arg_name="note", **NOTE)
    def load(note: func.InputStream, title: str):
        return note.read().decode()

    @app.mcp_tool()
    def fail():
        raise RuntimeError("the customer's card is 4111")

    @app.mcp_resource_trigger(arg_name="context", uri="file://logo.png", resource_name="logo",
                              title="Logo", mime_type="image/png", size=2)
    def logo(context):
        return b"\\x89\\xff"

    @app.mcp_resource_trigger(arg_name="context", uri="notes://all/{title}", resource_name="note")
    @app.blob_input(arg_name="note", path="mcp-notes/{title}.txt", connection="AzureWebJobsStorage")
    def note(context, note: func.InputStream):
        return note.read().decode()

    @app.mcp_prompt_trigger(arg_name="context", prompt_name="review", title="Review",
                            prompt_arguments=[func.PromptArgument("code", required=True)],
                            icons='[{"src": "https://example.com/a.png"}]')
    def review(context: func.PromptInvocationContext):
        return f"Review {context.arguments['code']}"

    @app.mcp_tool_trigger(arg_name="context", tool_name="TOTAL")
    def twin(context): ...

    @app.mcp_tool_trigger(arg_name="context", tool_name="malformed", tool_properties="[{")
    def malformed(context): ...

    @app.mcp_tool()
    def switched_off(): ...
'''
OPTIONS = {"serverName": "Notes", "serverVersion": "2.1", "instructions": "Be brief."}
MODES = {"auto": "2026-07-28", "legacy": "2025-11-25"}


@pytest.fixture(scope="module")
def run(start_app, storage):
    files = {
        "function_app.py": SOURCE,
        "host.json": {"version": "2.0", "extensions": {"mcp": OPTIONS}},
    }
    settings = {
        "AzureWebJobsStorage": storage.connection_string,
        "AzureWebJobs.switched_off.Disabled": "true",
    }
    run = start_app(files, settings=settings, keys={"host.master": "master-key"})
    run.key = run.wait(lambda: run.keys().get("host.systemKey.mcp_extension"), "the system key")
    run.wait(lambda: ping(run, run.key) == 200, "the host to have the key")
    return run


def ping(run, key):
    return run.post(f"{PATH}?code={key}", json.dumps(message("ping")), headers=JSON).status


def client_of(run, mode="auto", **headers):
    return connect(run, headers={"x-functions-key": run.key} | headers, mode=mode)


@pytest.mark.parametrize("mode", MODES)
async def test_the_server_describes_itself_and_the_functions_that_can_run(run, mode):
    async with client_of(run, mode) as client:
        assert client.protocol_version == MODES[mode]
        assert (client.server_info.name, client.server_info.version) == ("Notes", "2.1")
        assert client.instructions == "Be brief."
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        [resource] = (await client.list_resources()).resources
        [template] = (await client.list_resource_templates()).resource_templates
        [prompt] = (await client.list_prompts()).prompts
    assert set(tools) == {"Context", "echo", "fail", "load", "save", "total", "weather"}
    assert tools["total"].description == "Add numbers."
    assert tools["total"].meta == {"ui": {"resourceUri": "ui://sum"}}
    assert tools["total"].input_schema == {
        "type": "object",
        "properties": {
            "numbers": {
                "type": "array",
                "items": {"type": "integer"},
                "description": "5% or 10% more",
            },
            "start": {"type": "number", "description": ""},
        },
        "required": ["numbers"],
    }
    assert (resource.uri, resource.title, resource.size) == ("file://logo.png", "Logo", 2)
    assert (template.uri_template, template.name) == ("notes://all/{title}", "note")
    assert [(each.name, each.required) for each in prompt.arguments] == [("code", True)]
    assert [icon.src for icon in prompt.icons] == ["https://example.com/a.png"]


@pytest.mark.parametrize("mode", MODES)
async def test_tools_resources_and_prompts_answer(run, mode):
    async with client_of(run, mode) as client:
        assert text_of(await client.call_tool("total", {"numbers": [1, 2**70]})) == str(2**70 + 1)
        weather = await client.call_tool("weather", {"city": "Zürich"})
        assert weather.structured_content == {"city": "Zürich", "degrees": 21}
        assert json.loads(text_of(weather)) == weather.structured_content
        assert (await client.call_tool("weather", {"city": ""})).content == []
        [logo] = (await client.read_resource("file://logo.png")).contents
        assert (logo.mime_type, base64.b64decode(logo.blob)) == ("image/png", b"\x89\xff")
        [said] = (await client.get_prompt("review", {"code": "x = 1"})).messages
        assert (said.role, said.content.text) == ("user", "Review x = 1")


async def test_a_function_is_told_who_calls(run):
    async with client_of(run, "legacy", authorization="Bearer abc") as client:
        first, second = [json.loads(text_of(await client.call_tool("Context"))) for _ in range(2)]
    async with client_of(run) as client:
        newer = json.loads(text_of(await client.call_tool("Context", {"a": None})))
    assert first["sessionid"] == second["sessionid"] == first["transport"]["sessionId"]
    assert first["transport"]["name"] == "http-streamable"
    assert first["transport"]["properties"]["headers"]["Authorization"] == "Bearer abc"
    assert (newer["name"], newer["arguments"]) == ("Context", {"a": None})
    assert newer["clientinfo"]["name"] == "mcp"


async def test_arguments_and_uri_parameters_fill_other_bindings(run, storage):
    async with client_of(run) as client:
        saved = await client.call_tool("save", {"title": "todo", "text": "milk"})
        assert text_of(saved) == "saved"
        assert text_of(await client.call_tool("load", {"title": "todo"})) == "milk"
        [note] = (await client.read_resource("notes://all/todo")).contents
    assert (note.uri, note.text) == ("notes://all/todo", "milk")
    with BlobServiceClient.from_connection_string(storage.connection_string) as blobs:
        assert blobs.get_blob_client("mcp-notes", "todo.txt").download_blob().readall() == b"milk"


async def test_a_large_argument_and_result_arrive_whole(run):
    text = 'é"\n' * 1_000_000
    async with client_of(run) as client:
        assert text_of(await client.call_tool("echo", {"text": text})) == text


def test_a_request_over_the_limit_is_refused(run):
    body = json.dumps(message("tools/call", name="echo", arguments={"text": "x" * (16 << 20)}))
    assert run.post(f"{PATH}?code={run.key}", body, headers=JSON).status == 413


@pytest.mark.parametrize("mode", MODES)
async def test_failures_follow_the_protocol_and_keep_the_exception_for_the_log(run, mode):
    async with client_of(run, mode) as client:
        failed = await client.call_tool("fail")
        assert failed.is_error
        assert "4111" not in failed.model_dump_json()
        for asking, code, said in [
            (lambda: client.call_tool("total", {"numbers": None}), -32602, "value for: numbers"),
            (lambda: client.call_tool("switched_off"), -32602, "Unknown tool"),
            (lambda: client.get_prompt("review"), -32602, "value for: code"),
            (lambda: client.read_resource("notes://other/a"), -32602, "Unknown resource"),
            (lambda: client.read_resource("notes://all/absent"), -32603, "'note' failed"),
        ]:
            with pytest.raises(MCPError, match=said) as raised:
                await asking()
            assert raised.value.code == code
    run.wait_for_log("4111", function="fail")


def test_only_its_system_key_and_the_master_key_are_let_in(run):
    keys = ["", "wrong", run.keys()["host.function.default"], run.key, "master-key"]
    assert [ping(run, key) for key in keys] == [401, 401, 403, 200, 200]


async def test_the_old_sse_transport_gets_a_remedy_and_its_url_takes_the_new_one(run):
    reply = run.get(f"{PATH}/sse?code={run.key}")
    assert (reply.status, reply.headers["Allow"]) == (405, "POST")
    assert "streamable HTTP" in reply.json()["error"]["message"]
    async with connect(run, f"{PATH}/sse?code={run.key}") as client:
        assert text_of(await client.call_tool("echo", {"text": "hi"})) == "hi"


def test_check_names_the_bad_definitions_and_knows_the_options(run):
    checked = funcyard("check", run.folder, "-o", "json", env=user_environment(run.home))
    [report] = json.loads(checked.stdout)
    errors = {each["name"]: each["error"] for each in report["functions"] if each["error"]}
    assert set(errors) == {"malformed", "twin"}
    assert "toolProperties cannot be read" in errors["malformed"]
    assert "toolName is also that of the function 'total'" in errors["twin"]
    assert not [warning for warning in report["warnings"] if "host.json" in warning]
