"""Reading MCP trigger bindings and return values, in the forms that each language writes."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funcyard_bindings.mcp.uri_template import UriTemplate
from funcyard_core.errors import AppConfigError
from tests.support.mcp import OneFunction, extensions, trigger


def tool(**properties):
    return trigger("Tool", **{"toolName": "t"} | properties)


def resource(uri="file://a", **properties):
    return trigger("Resource", uri=uri, resourceName="r", **properties)


def prompt(**properties):
    return trigger("Prompt", promptName="p", **properties)


BAD = [
    (tool(toolName=" "), "has no toolName"),
    (tool(toolProperties="{}"), "toolProperties cannot be read: Expected `array`"),
    (tool(toolProperties=[]), "toolProperties cannot be read: it is not text"),
    (tool(toolProperties="[" * 100_000), "toolProperties cannot be read"),
    (tool(toolProperties='[{"propertyName": "a", "isArray": "no"}]'), r"\$\[0\]\.isArray"),
    (tool(metadata="[1]"), "metadata cannot be read"),
    (tool(metadata='{"a":' * 65 + "1" + "}" * 65), "nests deeper than 64"),
    (tool(useWorkerInputSchema=True), "has no inputSchema"),
    (tool(useWorkerInputSchema=True, inputSchema="null"), "has no inputSchema"),
    (tool(useWorkerInputSchema=True, inputSchema='{"type": "array"}'), "inputSchema cannot"),
    (tool(outputSchema='{"type": "object", "required": 1}'), "outputSchema cannot be read"),
    (prompt(promptArguments='[{"required": true}]'), "missing required field `name`"),
    (prompt(icons='["a.png"]'), "icons cannot be read"),
    (resource(size="big"), "size must be a whole number"),
    (resource("readme.md"), "has no scheme"),
    (resource("a://{b"), "unmatched brace"),
    (resource("a://{b}{c}"), "nothing between them"),
    (resource("a://{b}/{B}"), "two parameters with one name"),
    (resource("a://b{?query}"), "Write a plain"),
]


@pytest.mark.parametrize("binding, error", BAD, ids=[error for _, error in BAD])
def test_a_bad_definition_is_refused_with_its_cause(binding, error):
    with pytest.raises(AppConfigError, match=error):
        extensions().trigger("f", binding)


def test_only_two_of_one_kind_that_a_client_cannot_tell_apart_clash():
    app = extensions()
    for function, binding in enumerate([tool(toolName="p"), prompt(), resource("a://{x}")]):
        app.trigger(f"f{function}", binding)
    app.trigger("f1", prompt())  # as a manual run opens it again
    with pytest.raises(AppConfigError, match="uri is also that of the function 'f2'"):
        app.trigger("f3", resource("A://{y}"))


@pytest.mark.parametrize(
    "system, anonymous",
    [
        ({"webhookauthorizationlevel": "anonymous"}, True),
        ({"webhookauthorizationlevel": "function"}, False),
        ("Anonymous", False),
        ({}, False),
    ],
)
def test_only_the_anonymous_level_turns_the_key_off(system, anonymous):
    invokers = {OneFunction(tool()): "mcptooltrigger"}
    assert extensions(system=system).webhooks(invokers)["mcp"].anonymous is anonymous


async def test_what_dotnet_and_java_write_is_listed():
    written = [
        {"PropertyName": "size", "PropertyType": "string", "EnumValues": ["S"], "IsRequired": True},
        {"propertyName": "untyped", "description": None, "dataType": ""},
    ]
    output = {"type": "object", "$defs": {"Kept": {}}}
    binding = tool(toolProperties=json.dumps(written), outputSchema=json.dumps(output), metadata="")
    [listed] = (await OneFunction(binding).ask("tools/list"))["tools"]
    properties = {
        "size": {"type": "string", "enum": ["S"], "description": ""},
        "untyped": {"description": ""},
    }
    schema = {"type": "object", "properties": properties, "required": ["size"]}
    assert listed == {"name": "t", "inputSchema": schema, "outputSchema": output}
    listed = await OneFunction(resource("file://a%20b%20c", size=-1, title="")).ask(
        "resources/list"
    )
    assert listed == {"resources": [{"uri": "file://a%20b%20c", "name": "r"}]}


def envelope(type, content, **more):
    return json.dumps({"Type": type, "Content": json.dumps(content), **more})


TEXT = {"type": "text", "text": "hi", "annotations": {"priority": 1}}
FAILED = {
    "content": [{"type": "text", "text": "The function 'only' failed. The app's log says why."}],
    "isError": True,
}
WHOLE = {"content": [TEXT], "isError": True, "_meta": {"a": 1}}
TOOL_RESULTS = {
    "a whole result": (envelope("call_tool_result", WHOLE), WHOLE),
    "structure": (
        envelope("text", TEXT, StructuredContent='{"a": null}'),
        {"content": [TEXT], "structuredContent": {"a": None}},
    ),
    "structure that is no JSON": (envelope("text", TEXT, structuredContent="hi"), [TEXT]),
    "structure that is no object": (envelope("text", TEXT, structuredContent="[1]"), [TEXT]),
    "no envelope": ("hi", FAILED),
    "an image with no type": (envelope("image", {"type": "image", "data": ""}), FAILED),
    "an unknown block": (envelope("multi_content_result", [{"type": "video"}]), FAILED),
}


@pytest.mark.parametrize("returned, result", TOOL_RESULTS.values(), ids=list(TOOL_RESULTS))
async def test_a_tools_envelope_is_opened_and_checked(returned, result, caplog):
    server = OneFunction(tool(useResultSchema=True), returned)
    expected = {"content": result} if isinstance(result, list) else result
    assert await server.ask("tools/call", name="T") == expected
    assert ("MCP cannot carry" in caplog.text) == (result is FAILED)


async def test_a_prompts_envelope_is_opened_and_checked():
    async def get(returned):
        return await OneFunction(prompt(useResultSchema=True), returned).ask(
            "prompts/get", name="p"
        )

    messages = [{"role": "assistant", "content": TEXT}]
    whole = {"description": "d", "messages": messages}
    assert await get(envelope("prompt_messages", messages)) == {"messages": messages}
    assert await get(envelope("get_prompt_result", whole)) == whole
    assert await get(None) == {"messages": []}
    assert (await get(envelope("prompt_messages", [{"role": "system"}])))["code"] == -32603


@pytest.mark.parametrize(
    "returned, contents",
    [
        (envelope("", {"blob": "AQ==", "uri": "", "_meta": {}}), {"blob": "AQ==", "_meta": {}}),
        ('{"content": "{not an envelope"}', None),
        (envelope("", {"colour": "red"}), None),
    ],
)
async def test_a_resources_text_stays_text_unless_it_is_an_envelope(returned, contents):
    read = await OneFunction(resource(mimeType="a/b"), returned).ask(
        "resources/read", uri="FILE://a"
    )
    expected = {"uri": "FILE://a", "mimeType": "a/b"} | (contents or {"text": returned})
    assert read == {"contents": [expected]}


def test_a_templates_parameters_stop_at_delimiters():
    template = UriTemplate("Files://{folder}/{name}.{type}?{query}")
    found = {"folder": "a%20b", "name": "c.d", "type": "e", "query": "f/g"}
    assert template.match("files://a%20b/c.d.e?f/g") == found
    assert template.match("files://a/b/c.d?e") is None


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["-", "/", "-a", "a/-"]), max_size=3), st.data())
def test_a_template_matches_as_the_plain_pattern_would(separators, data):
    template = "x:{p}" + "".join(f"{text}{{p{i}}}" for i, text in enumerate(separators))
    uri = "x:" + "".join(data.draw(st.text("aa--/", max_size=4)) + t for t in [*separators, ""])
    plain = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/?#]+)", template), uri)
    assert UriTemplate(template).match(uri) == (plain and plain.groupdict())


@pytest.mark.timeout(10)
@pytest.mark.parametrize("uri", ["x:" + "-" * 60_000 + "/", "x:/" + "-" * 60_000])
def test_a_uri_that_could_be_split_in_many_ways_is_refused_quickly(uri):
    assert UriTemplate("x:{a}-{b}-{c}-{d}").match(uri) is None
