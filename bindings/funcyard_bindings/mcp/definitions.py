"""What a trigger binding offers to clients: a tool, a resource or a prompt.

Each is checked when the app loads. A client rejects a whole listing over one malformed entry, so a
bad definition must break its own function here, before it is ever listed.
"""

from typing import Any, ClassVar, Literal, TypeVar

import msgspec
from msgspec import Struct

from funcyard_bindings.contract import Binding
from funcyard_bindings.mcp.jsonrpc import NOT_JSON, TOO_DEEP, nests_too_deep
from funcyard_bindings.mcp.uri_template import UriTemplate
from funcyard_bindings.options import number, required
from funcyard_bindings.payloads import is_binary
from funcyard_core.config import is_true, warn
from funcyard_core.errors import AppConfigError

T = TypeVar("T")
Json = dict[str, Any]


class Definition:
    """What tools, resources and prompts have in common."""

    noun: ClassVar[str]  # as in Azure's names for trigger metadata, such as `mcptoolargs`
    key_property: ClassVar[str]  # the binding property by which clients ask for it
    key: str  # that property in a form that is equal for two that a client cannot tell apart
    listing: Json  # its entry in the protocol's list of its kind

    def __init__(self, binding: Binding) -> None:
        self.parameter = str(binding["name"])
        self.binary = is_binary(binding)
        self.uses_result_schema = is_true(binding.get("useresultschema"))
        self.required_arguments: list[str] = []


class Tool(Definition):
    noun, key_property = "tool", "toolName"

    def __init__(self, binding: Binding) -> None:
        super().__init__(binding)
        name = required(binding, "toolName")
        self.key = name.lower()
        if not is_true(binding.get("useworkerinputschema")):
            self.input_schema = _schema_of_properties(name, binding)
        elif schema := _schema(binding, "inputSchema"):
            self.input_schema = schema
        else:
            raise AppConfigError(
                f"The {binding['type']} binding sets useWorkerInputSchema, but has no inputSchema. "
                "Give it one."
            )
        self.required_arguments = self.input_schema.get("required", [])
        self.listing = _listing(
            binding,
            name=name,
            inputSchema=self.input_schema,
            outputSchema=_schema(binding, "outputSchema") or None,
        )


class Resource(Definition):
    noun, key_property = "resource", "uri"

    def __init__(self, binding: Binding) -> None:
        super().__init__(binding)
        uri = required(binding, "uri")
        self.template = UriTemplate(uri)
        self.key = self.template.shape
        self.mime_type = _text(binding, "mimeType")
        # Java's annotations cannot hold null, and write -1 for a size that was left out.
        size = number(binding, "size", -1, low=-1, high=2**53)
        where: Json = {"uri": uri, "size": size if size >= 0 else None}
        self.listing = _listing(
            binding,
            name=required(binding, "resourceName"),
            mimeType=self.mime_type,
            **({"uriTemplate": uri} if self.template.names else where),
        )


class Prompt(Definition):
    noun, key_property = "prompt", "promptName"

    def __init__(self, binding: Binding) -> None:
        super().__init__(binding)
        name = required(binding, "promptName")
        self.key = name.lower()
        arguments = _records(binding, "promptArguments", _PromptArgument, '{"name": "topic"}')
        icons = _records(binding, "icons", _Icon, '{"src": "https://example.com/icon.png"}')
        self.required_arguments = [argument.name for argument in arguments if argument.required]
        self.listing = _listing(binding, name=name, arguments=arguments, icons=icons or None)


class _ToolProperty(Struct, rename="camel"):
    property_name: str | None = None
    property_type: str | None = None
    description: str | None = None
    is_required: bool | None = None
    is_array: bool | None = None
    enum_values: list[Any] | None = None


class _PromptArgument(Struct, omit_defaults=True):
    name: str
    title: str | None = None
    description: str | None = None
    required: bool | None = None


class _Icon(Struct, rename="camel", omit_defaults=True):
    src: str
    mime_type: str | None = None
    sizes: list[str] | None = None
    theme: Literal["light", "dark"] | None = None


class _ObjectSchema(Struct):
    """The part of a JSON Schema that the protocol prescribes."""

    type: Literal["object"]
    properties: dict[str, Json | bool] = {}
    required: list[str] = []


def _listing(binding: Binding, **own: Any) -> Json:
    metadata = _json(binding, "metadata", Json, '{"team": "orders"}')
    common = {
        "title": _text(binding, "title"),
        "description": _text(binding, "description"),
        "_meta": metadata or None,
    }
    return {name: value for name, value in (own | common).items() if value is not None}


def _schema_of_properties(tool: str, binding: Binding) -> Json:
    example = '{"propertyName": "city", "propertyType": "string"}'
    properties: Json = {}
    needed: dict[str, None] = {}
    for each in _records(binding, "toolProperties", _ToolProperty, example):
        if not (name := each.property_name or "").strip():
            warn(f"The tool {tool!r} has a property with no propertyName, so it is not offered.")
            continue
        schema: Json = {"type": each.property_type} if each.property_type else {}
        if each.enum_values:
            schema["enum"] = each.enum_values
        if each.is_array:
            schema = {"type": "array", "items": schema}
        properties[name] = schema | {"description": each.description or ""}
        if each.is_required:
            needed[name] = None
    return {"type": "object", "properties": properties, "required": list(needed)}


def _schema(binding: Binding, name: str) -> Json:
    """A JSON Schema as it was written, or an empty one if the binding has none."""
    example = '{"type": "object", "properties": {}}'
    _json(binding, name, _ObjectSchema, example)
    return _json(binding, name, Json, example) or {}


def _records(binding: Binding, name: str, kind: type[Struct], example: str) -> list[Any]:
    """A list of `kind`. Azure reads the names of their fields in any case."""
    example = f"[{example}]"
    spellings = {field.lower(): field for field in kind.__struct_encode_fields__}
    records = [
        {spellings.get(field.lower(), field): value for field, value in record.items()}
        for record in _json(binding, name, list[Json], example) or []
    ]
    try:
        return msgspec.convert(records, list[kind], strict=False)  # type: ignore[valid-type]
    except msgspec.ValidationError as error:
        raise _malformed(binding, name, error, example) from None


def _json(binding: Binding, name: str, kind: type[T], example: str) -> T | None:
    """A property that holds JSON as text. None if it is absent, blank or null."""
    text = binding.get(name.lower(), "")
    if not isinstance(text, str):
        raise _malformed(binding, name, "it is not text", example)
    if text.strip() in ("", "null"):
        return None
    try:
        document = msgspec.json.decode(text, type=kind)
    except NOT_JSON as error:
        raise _malformed(binding, name, error, example) from None
    if nests_too_deep(document):
        raise _malformed(binding, name, TOO_DEEP, example)
    return document


def _malformed(binding: Binding, name: str, cause: object, example: str) -> AppConfigError:
    return AppConfigError(
        f"The {binding['type']} binding's {name} cannot be read: {cause}. Give it JSON as text, "
        f"such as '{example}'."
    )


def _text(binding: Binding, name: str) -> str | None:
    return str(binding.get(name.lower(), "")) or None
