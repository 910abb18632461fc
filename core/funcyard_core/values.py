"""What a binding hands to a function, or takes from it."""

from typing import Literal

from msgspec import Struct

Kind = Literal["string", "json", "bytes"]


class Value(Struct, frozen=True, gc=False):
    kind: Kind
    data: bytes  # UTF-8 unless the kind is bytes
