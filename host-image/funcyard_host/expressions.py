"""Binding expressions: the `{name}` in a binding, filled for each call from trigger metadata."""

import math
import re
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from funcyard_bindings.payloads import lenient_json
from funcyard_core.errors import AppConfigError
from funcyard_core.values import Value

_EXPRESSION = re.compile(r"\{\{|\}\}|\{([A-Za-z_$][\w.$-]*)(?::([^{}]*))?\}")
_DATE_TOKEN = re.compile(r"'[^']*'|\\.|y+|M+|d+|H+|h+|m+|s+|f+|t+|z+|K")
_OPENS_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
_DEFAULT_DATE = "yyyy-MM-ddTHH-mm-ssK"
_STANDARD_DATES = {
    "o": "yyyy-MM-ddTHH:mm:ss.fffffffK",
    "O": "yyyy-MM-ddTHH:mm:ss.fffffffK",
    "s": "yyyy-MM-ddTHH:mm:ss",
    "u": "yyyy-MM-dd HH:mm:ssK",
    "d": "MM/dd/yyyy",
}
_NAMED_PARTS = {"MMM": "%b", "MMMM": "%B", "ddd": "%a", "dddd": "%A", "tt": "%p", "yy": "%y"}


def has_expression(text: str) -> bool:
    return any(match[1] for match in _EXPRESSION.finditer(text))


def merge(metadata: dict[str, Any], fields: Mapping[str, Any]) -> None:
    """Overwrite names in any case, keeping the spelling that was there first."""
    spelling = {name.lower(): name for name in metadata}
    for name, value in fields.items():
        metadata[spelling.setdefault(name.lower(), name)] = value


def payload_fields(value: Value) -> dict[str, Any]:
    """The fields that a payload adds to the metadata, if it is a JSON object."""
    if value.kind not in ("string", "json") or not _OPENS_OBJECT.match(value.data):
        return {}
    try:
        # Arrays are left out: Azure makes no field of one, and parsing takes ten times its size.
        fields = {
            name: msgspec.json.decode(text)
            for name, text in msgspec.json.decode(value.data, type=dict[str, msgspec.Raw]).items()
            if memoryview(text)[0] != ord("[")
        }
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        fields = lenient_json(value.data) or {}
    return {
        name: field if isinstance(field, dict) else _text(field)
        for name, field in fields.items()
        if field is not None and not isinstance(field, list)
    }


def binding_data(metadata: Mapping[str, Any], payload: Value) -> dict[str, Any]:
    """What an event's expressions are filled from. `{id}` is the payload's, if that has one."""
    data = dict(metadata)
    merge(data, payload_fields(payload))
    return data


def trigger_metadata(metadata: dict[str, Any], payload: Value) -> dict[str, Any]:
    """What a worker is given. The trigger's own names win, as message objects are built on them."""
    if not (fields := payload_fields(payload)):
        return metadata
    taken = {name.lower() for name in metadata}
    data = dict(metadata)
    merge(data, {name: field for name, field in fields.items() if name.lower() not in taken})
    return data


def http_metadata(
    body: bytes, query: dict[str, str], params: dict[str, str], headers: dict[str, str]
) -> dict[str, Any]:
    metadata = payload_fields(Value("string", body)) if body else {}
    if query:
        merge(metadata, {name: value for name, value in query.items() if name.lower() != "code"})
    if params:
        merge(metadata, params)
    taken = set(map(str.lower, metadata))
    if "query" not in taken:
        metadata["Query"] = query
    if "headers" not in taken:
        metadata["Headers"] = headers
    return metadata


def expand(text: str, metadata: Mapping[str, Any], function: str) -> str:
    def fill(match: re.Match[str]) -> str:
        name, form = match[1], match[2]
        if name is None:
            return match[0][0]
        value = _look_up(metadata, name)
        if value is None:
            value = _built_in(name.lower(), function)
        if value is None:
            raise AppConfigError(
                f"The binding expression {{{name}}} has no value in this call. It must name a "
                "route parameter, a field of the JSON payload, or trigger metadata."
            )
        return _format_date(value, form) if isinstance(value, datetime) else _text(value)

    return _EXPRESSION.sub(fill, text)


def _look_up(value: Any, path: str) -> Any:
    for part in path.lower().split("."):
        if not isinstance(value, Mapping):
            return None
        value = next((item for name, item in value.items() if name.lower() == part), None)
    return value


def _built_in(name: str, function: str) -> object:
    if name in ("rand-guid", "sys.randguid"):
        return uuid.uuid4()
    if name in ("datetime", "sys.utcnow"):
        return datetime.now(UTC)
    return function if name == "sys.methodname" else None


def _text(value: object) -> str:
    if isinstance(value, Value):  # a batch's typed metadata
        value = value.items()
    if isinstance(value, float) and math.isfinite(value):
        return repr(value).removesuffix(".0").upper()  # as .NET writes it: 1 and 1E-07
    return msgspec.json.encode(value).decode() if isinstance(value, dict | list) else str(value)


def _format_date(time: datetime, form: str | None) -> str:
    """A UTC time in a .NET format."""
    numbers = {
        "y": time.year,
        "M": time.month,
        "d": time.day,
        "H": time.hour,
        "h": (time.hour + 11) % 12 + 1,
        "m": time.minute,
        "s": time.second,
    }

    def fill(match: re.Match[str]) -> str:
        token = match[0]
        if token in _NAMED_PARTS:
            return time.strftime(_NAMED_PARTS[token])
        if token[0] in numbers:
            return f"{numbers[token[0]]:0{len(token)}}"
        if token[0] == "f":
            return f"{time.microsecond:06}0"[: len(token)]
        fixed = {"K": "Z", "t": time.strftime("%p")[0], "z": "+0", "zz": "+00", "zzz": "+00:00"}
        return fixed.get(token, token[1:].removesuffix("'"))

    form = form or _DEFAULT_DATE
    return _DATE_TOKEN.sub(fill, _STANDARD_DATES.get(form, form))
