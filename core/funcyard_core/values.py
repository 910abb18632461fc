"""What a binding hands to a function, or takes from it.

The kinds are those of Azure's TypedData. A value's `data` depends on its kind:

- `string` and `json`: UTF-8 text. `bytes`: any bytes.
- `collection_string`, `collection_sint64` and `collection_double`: a JSON array.
- `collection_bytes`: each item after its length, which is four bytes, big-endian.
- `reference` and `collection_reference`: as `collection_bytes`, with three items for each
  `Reference`.

A function gives only the first three kinds. The others are only given to it.
"""

import os
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

CollectionKind = Literal[
    "collection_string", "collection_bytes", "collection_sint64", "collection_double"
]
Kind = Literal["string", "json", "bytes", CollectionKind, "reference", "collection_reference"]

_LENGTH_BYTES = 4


class Value(Struct, frozen=True, gc=False):
    """A binding's value. A large one is in the file at `path`, with empty `data`. See `spool`."""

    kind: Kind
    data: bytes
    path: str = ""

    @property
    def size(self) -> int:
        return os.path.getsize(self.path) if self.path else len(self.data)

    @property
    def is_reference(self) -> bool:
        return self.kind in ("reference", "collection_reference")

    @property
    def is_collection(self) -> bool:
        """Whether it holds texts, bytes or numbers that `items` can give."""
        return self.kind.startswith("collection_") and not self.is_reference

    def loaded(self) -> "Value":
        """The same value in memory. This reads a file, so call it on a thread."""
        if not self.path:
            return self
        with open(self.path, "rb") as file:
            return Value(self.kind, file.read())

    def items(self) -> list[Any]:
        """The items of a collection that is in memory."""
        if self.kind == "collection_bytes":
            return _split(self.data)
        return msgspec.json.decode(self.data, type=list[Any])

    def references(self) -> list["Reference"]:
        """The one or many references that this value holds."""
        parts = iter(_split(self.data))
        return [
            Reference(source.decode(), content_type.decode(), content)
            for source, content_type, content in zip(parts, parts, parts, strict=True)
        ]


class Reference(NamedTuple):
    """What a worker needs to build a parameter of an SDK type, such as a BlobClient, by itself.

    Azure calls it ModelBindingData. Only the extension and the worker's library read `content`.
    """

    source: str  # the name under which the worker's library knows the product
    content_type: str
    content: bytes

    def value(self) -> Value:
        return Value("reference", reference_collection([self]).data)


def collection(kind: CollectionKind, items: Iterable[Any]) -> Value:
    if kind == "collection_bytes":
        return Value(kind, _join(items))
    return Value(kind, msgspec.json.encode(list(items)))


def reference_collection(references: Iterable[Reference]) -> Value:
    fields = ((r.source.encode(), r.content_type.encode(), r.content) for r in references)
    return Value("collection_reference", _join(part for three in fields for part in three))


def _join(items: Iterable[bytes]) -> bytes:
    return b"".join(part for item in items for part in (len(item).to_bytes(_LENGTH_BYTES), item))


def _split(data: bytes) -> list[bytes]:
    items, end = [], 0
    while end < len(data):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(data[end:start])
        items.append(data[start:end])
    return items
