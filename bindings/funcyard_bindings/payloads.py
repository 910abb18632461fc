"""Between the bytes that a source holds and the values that a function sees."""

import json
import re
from typing import Any

import msgspec
import pyjson5

from funcyard_bindings.contract import Binding
from funcyard_core.config import MAX_DEPTH
from funcyard_core.values import Value

_array = msgspec.json.Decoder(list[msgspec.Raw])
_any_json = msgspec.json.Decoder(msgspec.Raw)
_OPENS_JSON = re.compile(rb"\s*[\[{]")
# An escaped backslash or a whole pair, or else half a pair, as when JavaScript has cut an emoji.
_SURROGATES = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
_NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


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


def lenient_json(data: bytes) -> Any:
    """A value as Azure's Json.NET reads it, or None.

    That takes what strict JSON does not: single quotes, comments, bare keys and NaN.
    """
    text = data.decode("utf-8-sig", errors="replace")
    text = _SURROGATES.sub(lambda match: match[1] or "\ufffd", text)
    try:
        return pyjson5.decode(text, maxdepth=MAX_DEPTH)
    except pyjson5.Json5Exception:
        return None


def items(value: Value) -> list[bytes]:
    """An output's messages: one for each element of an array, or of a text that holds one."""
    data = value.data
    if value.kind == "bytes" or (value.kind == "string" and not _OPENS_JSON.match(data)):
        return [data]
    try:
        _any_json.decode(data)
        if data.lstrip()[:1] == b"[":
            elements = [bytes(element) for element in _array.decode(data)]
        else:
            elements = [data if value.kind == "string" else data.strip()]
        return [unquoted(element) for element in elements if element != b"null"]
    except _NOT_JSON:
        return _lenient_items(data)


def _lenient_items(data: bytes) -> list[bytes]:
    """Azure sends such text as proper JSON, which is what its consumers then expect."""
    if (document := lenient_json(data)) is None:
        return [data]
    return [
        (item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)).encode()
        for item in (document if isinstance(document, list) else [document])
        if item is not None
    ]


def unquoted(document: bytes) -> bytes:
    """A JSON string's text. Any other JSON stays as the function wrote it."""
    if document.startswith(b'"'):
        return msgspec.json.decode(document, type=str).encode()
    return document
