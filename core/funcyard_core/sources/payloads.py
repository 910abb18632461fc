"""Between the bytes that a source holds and the values that a function sees."""

from typing import Any

import msgspec

from funcyard_core.sources.base import Binding
from funcyard_core.values import Value

_array = msgspec.json.Decoder(list[msgspec.Raw])


def text_of(data: bytes) -> str | None:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


def is_binary(binding: Binding) -> bool:
    return str(binding.get("datatype", "")).lower() in ("binary", "stream")


def payload(data: bytes, binary: bool) -> Value:
    """Text unless the function asks for bytes, or text would damage them."""
    return Value("bytes" if binary or text_of(data) is None else "string", data)


def json_value(document: Any) -> Value:
    return Value("json", msgspec.json.encode(document))


def items(value: Value) -> list[bytes]:
    """An output's messages: one for each element of an array, or of a text that holds one."""
    if value.kind == "bytes":
        return [value.data]
    try:
        elements = [bytes(element) for element in _array.decode(value.data)]
    except (msgspec.DecodeError, RecursionError):
        if value.kind == "string":
            return [value.data]
        elements = [value.data.strip()]
    return [unquoted(element) for element in elements if element != b"null"]


def unquoted(document: bytes) -> bytes:
    """A JSON string's text. Any other JSON stays as the function wrote it."""
    if document.startswith(b'"'):
        return msgspec.json.decode(document, type=str).encode()
    return document
