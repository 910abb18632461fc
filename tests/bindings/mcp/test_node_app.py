"""A Node app that has only MCP functions, is anonymous, and sleeps between calls."""

import json

import pytest

from tests.stacks.projects import node_app
from tests.support.mcp import connect, text_of

SOURCE = """
    const f = require("@azure/functions");
    const { app, arg, input, promptArg } = f;

    app.mcpTool("search", {
      toolName: "search",
      description: "Finds things",
      toolProperties: { query: arg.string().describe("What to find"),
                        exact: arg.boolean().describe("No guessing").optional() },
      handler: (given, context) => ({ given: given.arguments, metadata: context.triggerMetadata }),
    });
    app.mcpTool("rich", {
      toolName: "rich",
      toolProperties: [],
      handler: () => new f.McpToolResponse({
        content: [
          new f.McpTextContent("cut " + "😀".slice(0, 1)),
          new f.McpImageContent({ data: Buffer.from([255]), mimeType: "image/png" }),
          new f.McpAudioContent({ data: Buffer.from([1]), mimeType: "audio/wav" }),
          new f.McpResourceLinkContent({ uri: "file://a", name: "a" }),
          new f.McpResourceContent({ resource: { uri: "file://b", text: "b" } }),
        ],
        structuredContent: { count: 5 },
      }),
    });
    app.mcpTool("silent", { toolName: "silent", toolProperties: [], handler: () => {} });
    app.mcpTool("crash", { toolName: "crash", toolProperties: [], handler: () => process.exit(1) });

    // The .NET and Java libraries declare an input like these for each parameter.
    const properties = ["a.b", "A.B", "absent"].map(
      (propertyName) => input.generic({ type: "mcpToolProperty", propertyName }));
    app.mcpTool("properties", {
      toolName: "properties",
      toolProperties: [],
      extraInputs: properties,
      handler: (_, context) => properties.map((each) => context.extraInputs.get(each)),
    });
    const tone = input.generic({ type: "mcpPromptArgument", argumentName: "tone" });
    app.mcpPrompt("greet", {
      promptName: "greet",
      promptArguments: { who: promptArg.describe("Whom to greet").isRequired() },
      extraInputs: [tone],
      handler: (given, context) =>
        `Greet ${given.arguments.who} ${context.extraInputs.get(tone) ?? "plainly"}`,
    });
    app.mcpResource("user", {
      uri: "users://{id}/profile",
      resourceName: "user",
      mimeType: "application/json",
      handler: (given, context) => ({ uri: given.uri, id: context.triggerMetadata.id }),
    });
"""
ANONYMOUS = {"mcp": {"system": {"webhookAuthorizationLevel": "Anonymous"}}}


@pytest.fixture(scope="module")
def run(start_app):
    files = node_app({"index.js": SOURCE, "host.json": {"version": "2.0", "extensions": ANONYMOUS}})
    spec = {"runtime": {"stack": "node"}, "scale": {"idleSeconds": 1}}
    return start_app(files, spec=spec, keys={"host.master": "master-key"})


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_every_kind_of_content_reaches_the_client(run, mode):
    async with connect(run, mode=mode) as client:
        rich = await client.call_tool("rich")
        assert (await client.call_tool("silent")).content == []
    text, image, audio, link, embedded = rich.content
    assert (text.text, image.data, audio.data) == ("cut \ufffd", "/w==", "AQ==")
    assert (link.uri, embedded.resource.text) == ("file://a", "b")
    assert rich.structured_content == {"count": 5}


async def test_trigger_metadata_has_the_arguments_as_text(run):
    arguments = {"query": "cats", "exact": True, "pages": [1, 2], "none": None}
    async with connect(run, mode="legacy") as client:
        seen = json.loads(text_of(await client.call_tool("search", arguments)))
    metadata = seen["metadata"]
    assert seen["given"] == metadata["mcptoolcontext"]["arguments"] == arguments
    texts = {"query": "cats", "exact": "True", "pages": "[1,2]", "none": ""}
    assert metadata["mcptoolargs"] == texts
    assert metadata["mcpsessionid"] == metadata["mcptoolcontext"]["sessionid"]


async def test_inputs_give_one_argument_each(run):
    async with connect(run) as client:
        given = await client.call_tool("properties", {"a.b": "{low}", "A.B": "high"})
        assert json.loads(text_of(given)) == ["{low}", "high", ""]
        for arguments, text in [({"tone": "warmly"}, "warmly"), ({}, "plainly")]:
            [said] = (await client.get_prompt("greet", {"who": "Ada"} | arguments)).messages
            assert said.content.text == f"Greet Ada {text}"


async def test_a_template_gives_its_parameters(run):
    async with connect(run) as client:
        [profile] = (await client.read_resource("users://ada/profile")).contents
    assert profile.mime_type == "application/json"
    assert json.loads(profile.text) == {"uri": "users://ada/profile", "id": "ada"}


async def test_a_session_outlasts_the_apps_sleep_and_its_next_call_wakes_it(run):
    async def session_id():
        seen = json.loads(text_of(await client.call_tool("search", {"query": "q"})))
        return seen["metadata"]["mcpsessionid"]

    async with connect(run, mode="legacy") as client:
        before = await session_id()
        run.wait(lambda: not run.instances(), "the app to sleep", interval_s=0.2)
        assert await session_id() == before


async def test_a_tool_that_kills_its_worker_fails_and_the_next_call_works(run):
    async with connect(run) as client:
        assert (await client.call_tool("crash")).is_error
        assert text_of(await client.call_tool("search", {"query": "again"}))
