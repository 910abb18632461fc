"""Between the JSON that a function sees, as Azure's host writes it, and the SDK's entities."""

import base64
import json
import math
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

KEYS = ("PartitionKey", "RowKey")
_TYPE = "@odata.type"
_SPELLINGS = {name.lower(): name for name in (*KEYS, "ETag")}


class Row(NamedTuple):
    """An entity that is to be written."""

    properties: dict[str, Any]  # as the SDK takes them
    etag: str  # "" to insert; "*" to insert or replace; any other to replace that version

    def size_bytes(self) -> int:
        """At least what it adds to a transaction, with its URL, headers and type annotations."""
        # A character of a key is up to 12 bytes of URL.
        url = 12 * sum(len(self.properties[key]) for key in KEYS)
        names = len(json.dumps(list(self.properties))) + 32 * len(self.properties)
        return 1024 + url + names + len(json.dumps(self.properties, default=_base64))


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def checked_key(key: str) -> str:
    if re.search(r"[/\\#?\x00-\x1f\x7f-\x9f]", key):
        raise ValueError("A table's keys cannot hold /, \\, #, ? or control characters.")
    return key


def parse_object(data: bytes) -> dict[str, Any]:
    """One element of an output, without its nulls, and with Storage's spelling of its keys."""
    try:
        given = msgspec.json.decode(data, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("A table output must be a JSON object, or an array of them.") from None
    return {_SPELLINGS.get(k.lower(), k): v for k, v in given.items() if v is not None}


def to_row(given: Mapping[str, Any]) -> Row:
    """Raises ValueError for an object that cannot be stored. It must have both keys."""
    etag = str(given.get("ETag", ""))
    if not etag.isprintable():
        raise ValueError("An entity's ETag cannot hold control characters.")
    properties: dict[str, Any] = {key: checked_key(str(given[key])) for key in KEYS}
    for name, value in given.items():
        # Storage sets Timestamp itself.
        if name not in (*KEYS, "ETag", "Timestamp") and "odata." not in name:
            properties[name] = _to_property(name, value, given.get(name + _TYPE))
    return Row(properties, etag)


def _to_property(name: str, value: Any, annotation: object) -> Any:
    """A value that the SDK would store under another type is paired with the right one."""
    if isinstance(value, dict | list):
        value = msgspec.json.encode(value).decode()
    if annotation is None and type(value) is not int:
        return value
    edm_type = str(annotation or "Edm.Int64")
    try:
        match edm_type:
            case "Edm.Int64" if -(2**63) <= int(str(value)) < 2**63:
                return value, edm_type
            case "Edm.Binary":
                return base64.b64decode(value, validate=True)
            case "Edm.DateTime" if isinstance(value, str):
                return value, edm_type
            case "Edm.Boolean" | "Edm.Double" | "Edm.Guid" | "Edm.Int32" | "Edm.String":
                return value, edm_type
    except (TypeError, ValueError):
        pass
    raise ValueError(f"The entity's {name[:80]!r} cannot be stored as {edm_type[:80]!r}.")


def to_json(entity: Mapping[str, Any]) -> dict[str, Any]:
    """An entity that the SDK has read. msgspec writes its GUIDs and bytes as Storage does."""
    return {name: _from_property(value) for name, value in entity.items()}


def _from_property(value: Any) -> Any:
    if isinstance(value, tuple):  # an Int64, paired with its type
        return value[0]
    if isinstance(value, datetime):  # Storage's text has one more digit than Python's type
        return getattr(value, "tables_service_value", value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # NaN, Infinity or -Infinity
    return value
