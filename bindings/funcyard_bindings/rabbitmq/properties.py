"""A message's properties, kept as their publisher encoded them so that a copy is exact."""

import base64
import functools
import struct
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

PERSISTENT = 2

# In their order on the wire, under Azure's names: the flag, and the size if that is fixed.
_PROPERTIES = [
    (name, 0x8000 >> index, {"DeliveryMode": 1, "Priority": 1, "Timestamp": 8}.get(name))
    for index, name in enumerate(
        (
            *("ContentType", "ContentEncoding", "Headers", "DeliveryMode", "Priority"),
            *("CorrelationId", "ReplyTo", "Expiration", "MessageId", "Timestamp", "Type"),
            *("UserId", "AppId", "ClusterId"),
        )
    )
]
_ABSENT = {name: 0 if size == 1 else None for name, _, size in _PROPERTIES}
# A header's value is a letter for its type, and then one of these or a size and that many bytes.
_FIXED = {
    letter.encode(): struct.Struct(f">{form}")
    for letter, form in {
        **{"t": "?", "b": "b", "B": "B", "s": "h", "u": "H", "I": "i", "i": "I", "l": "q"},
        **{"L": "q", "f": "f", "d": "d", "T": "q", "D": "Bi", "V": ""},
    }.items()
}
_DEEPEST = 32

Header = tuple[bytes, bytes]  # a name and an encoded value


class Properties(Struct, frozen=True):
    fields: dict[str, bytes]  # all but the headers, without their sizes
    headers: tuple[Header, ...]

    @classmethod
    def decode(cls, raw: bytes) -> "Properties":
        at, fields = 2, {}
        for name, fixed_size in _present(raw[:2]):
            if (size := fixed_size) is None:
                width = 4 if name == "Headers" else 1
                size, at = int.from_bytes(raw[at : at + width]), at + width
            fields[name], at = raw[at : at + size], at + size
        headers = fields.pop("Headers", None)
        return cls(fields, tuple(_table(headers)) if headers else ())

    def encode(self) -> bytes:
        fields, flags, parts = dict(self.fields), 0, []
        if self.headers:
            fields["Headers"] = b"".join(bytes([len(n)]) + n + value for n, value in self.headers)
        for name, flag, size in _PROPERTIES:
            if (field := fields.get(name)) is not None:
                flags |= flag
                width = 4 if name == "Headers" else 1
                parts.append(field if size else len(field).to_bytes(width) + field)
        return flags.to_bytes(2) + b"".join(parts)

    def count(self, header: bytes) -> int:
        """A header's value as a count: 0 unless it is a positive whole number."""
        found = next((_shown(value, 0) for name, value in self.headers if name == header), 0)
        return max(found, 0) if isinstance(found, int) else 0

    def with_count(self, header: bytes, count: int) -> "Properties":
        value = b"I" + min(count, 2**31 - 1).to_bytes(4)
        return Properties(self.fields, (*self.headers, (header, value)))

    def text(self, header: bytes) -> bytes | None:
        return next((v[5:] for name, v in self.headers if name == header and v[:1] == b"S"), None)

    def with_text(self, header: bytes, text: bytes) -> "Properties":
        value = b"S" + len(text).to_bytes(4) + text
        return Properties(self.fields, (*self.headers, (header, value)))

    def without(self, *names: str | bytes) -> "Properties":
        """A copy without these. A `str` names a property, and `bytes` name a header."""
        fields = {name: field for name, field in self.fields.items() if name not in names}
        return Properties(fields, tuple(each for each in self.headers if each[0] not in names))

    def metadata(self) -> dict[str, Any]:
        """The properties as Azure's host gives them: the .NET client's BasicProperties, in JSON."""
        shown: dict[str, Any] = _ABSENT | {"Timestamp": {"UnixTime": 0}}
        for name, field in self.fields.items():
            if name == "Timestamp":
                shown[name] = {"UnixTime": int.from_bytes(field, signed=True)}
            else:
                shown[name] = field[0] if shown[name] == 0 else field.decode(errors="replace")
        if self.headers:
            shown["Headers"] = {n.decode(errors="replace"): _shown(v, 0) for n, v in self.headers}
        shown["Persistent"] = shown["DeliveryMode"] == PERSISTENT
        return shown


@functools.lru_cache(maxsize=64)
def _present(flags: bytes) -> list[tuple[str, int | None]]:
    return [(name, size) for name, flag, size in _PROPERTIES if int.from_bytes(flags) & flag]


def _value_end(data: bytes, at: int) -> int:
    if fixed := _FIXED.get(data[at : at + 1]):
        return at + 1 + fixed.size
    return at + 5 + int.from_bytes(data[at + 1 : at + 5])


def _table(data: bytes) -> Iterator[Header]:
    at = 0
    while at < len(data):
        value_at = at + 1 + data[at]
        end = _value_end(data, value_at)
        yield data[at + 1 : value_at], data[value_at:end]
        at = end


def _array(data: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        start, at = at, _value_end(data, at)
        yield data[start:at]


def _shown(value: bytes, depth: int) -> Any:
    letter, content = value[:1], value[5:]
    if letter == b"V" or depth > _DEEPEST:
        return None
    if fixed := _FIXED.get(letter):
        *places, number = fixed.unpack_from(value, 1)
        if places:
            return number / 10 ** places[0]
        return {"UnixTime": number} if letter == b"T" else number
    if letter == b"A":
        return [_shown(item, depth + 1) for item in _array(content)]
    if letter == b"F":
        return {n.decode(errors="replace"): _shown(v, depth + 1) for n, v in _table(content)}
    # The .NET client reads a text as bytes, so on Azure it is base64 too.
    text = base64.b64encode(content).decode()
    return text if letter == b"S" else {"Bytes": text}
