"""Turning what a function returned into the protocol's result.

A plain return value becomes one block of text. With `useResultSchema`, the language's library has
wrapped the value in an envelope: `{type, content, structuredContent}`, the last two being JSON as
text. What an envelope holds is checked, and then passed on with all its fields.
"""

import base64
import re
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, field

from funcyard_bindings.mcp.definitions import Json, Prompt, Resource, Tool
from funcyard_bindings.mcp.jsonrpc import NOT_JSON
from funcyard_bindings.payloads import lenient_json
from funcyard_core.values import Value

T = TypeVar("T")

# An envelope's text holds this. The search spares most JSON resources from being parsed.
_CONTENT_KEY = re.compile(rb'"[cC]ontent"\s*:\s*"\s*\{')


class BadResult(Exception):
    """A return value that is not what its trigger expects. The text says what is wrong with it."""


class _Envelope(Struct):
    content: str
    type: str = ""
    structuredcontent: str | None = None


class _Contents(Struct):
    uri: str
    text: str | None = None
    blob: str | None = None

    def __post_init__(self) -> None:
        if self.text is None and self.blob is None:
            raise ValueError("A resource needs `text` or `blob`")


class _Text(Struct, tag="text"):
    text: str


class _Image(Struct, tag="image", rename="camel"):
    data: str
    mime_type: str


class _Audio(_Image, tag="audio"):
    pass


class _Link(Struct, tag="resource_link"):
    uri: str
    name: str


class _Embedded(Struct, tag="resource"):
    resource: _Contents


_Block = _Text | _Image | _Audio | _Link | _Embedded


class _ToolResult(Struct, rename="camel"):
    content: list[_Block] = []
    is_error: bool | None = None
    meta: Json | None = field(default=None, name="_meta")


class _PromptMessage(Struct):
    role: Literal["user", "assistant"]
    content: _Block


class _PromptResult(Struct):
    messages: list[_PromptMessage] = []
    description: str | None = None
    meta: Json | None = field(default=None, name="_meta")


def tool_result(tool: Tool, returned: Value | None) -> Json:
    # Python's library turns None into an empty text, even where it promised an envelope.
    if returned is None or (tool.uses_result_schema and not returned.data):
        return {"content": []}
    if not tool.uses_result_schema:
        return {"content": [text_block(_text(returned))]}
    kind, content, structured = _open(returned)
    if kind == "call_tool_result":
        result = content
    else:
        result = {"content": content if kind == "multi_content_result" else [content]}
        # Python's library puts a returned text here as it is, JSON or not.
        if structured and (document := _strict_json(structured)) is not None:
            result["structuredContent"] = document
    _checked(result, _ToolResult)
    return {"content": []} | _without_nulls(result)


def prompt_result(prompt: Prompt, returned: Value | None) -> Json:
    if returned is None:
        return {"messages": []}
    if not prompt.uses_result_schema:
        return {"messages": [{"role": "user", "content": text_block(_text(returned))}]}
    kind, content, _ = _open(returned)
    if kind not in ("get_prompt_result", "prompt_messages"):
        raise BadResult("Its `type` must be get_prompt_result or prompt_messages")
    result = content if kind == "get_prompt_result" else {"messages": content}
    _checked(result, _PromptResult)
    return {"messages": []} | _without_nulls(result)


def resource_result(resource: Resource, uri: str, returned: Value | None) -> Json:
    if returned is None:
        return {"contents": []}
    contents = _without_nulls({"uri": uri, "mimeType": resource.mime_type})
    if returned.kind == "bytes":
        contents["blob"] = base64.b64encode(returned.data).decode()
    else:
        contents = _wrapped_contents(returned, contents) or contents | {"text": _text(returned)}
    return {"contents": [contents]}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _wrapped_contents(returned: Value, defaults: Json) -> Json | None:
    """A resource may return an envelope without `useResultSchema`. None for any other text."""
    if not _CONTENT_KEY.search(returned.data):
        return None
    try:
        given = _checked(_open(returned)[1], Json)
        contents = _without_nulls(given) | {k: v for k, v in defaults.items() if not given.get(k)}
        _checked(contents, _Contents)
    except BadResult:
        return None
    return contents


def _open(returned: Value) -> tuple[str, Any, str | None]:
    """An envelope's type, its parsed content, and its structured content as text."""
    fields = _checked(_parsed(returned.data), Json)
    # .NET writes these names with a capital.
    envelope = _checked({name.lower(): value for name, value in fields.items()}, _Envelope)
    return envelope.type.lower(), _parsed(envelope.content), envelope.structuredcontent


def _parsed(text: bytes | str) -> Any:
    """The lenient reader takes half an emoji, as JavaScript cuts them, and Python's NaN."""
    if (document := _strict_json(text)) is None:
        document = lenient_json(text.encode() if isinstance(text, str) else text)
    if document is None:
        raise BadResult("It is not JSON, or its `content` is not")
    return document


def _strict_json(text: bytes | str) -> Any:
    try:
        return msgspec.json.decode(text)
    except NOT_JSON:
        return None


def _checked(document: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise BadResult(str(error)) from None


def _without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _text(returned: Value) -> str:
    return returned.data.decode(errors="replace")
