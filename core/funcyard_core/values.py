"""What a binding hands to a function, or takes from it."""

import os
from typing import Literal

from msgspec import Struct

Kind = Literal["string", "json", "bytes"]


class Value(Struct, frozen=True, gc=False):
    """A large value lies in the file at `path`, and its `data` is empty. See `spool`."""

    kind: Kind
    data: bytes  # UTF-8 unless the kind is bytes
    path: str = ""

    @property
    def size(self) -> int:
        return os.path.getsize(self.path) if self.path else len(self.data)

    def loaded(self) -> "Value":
        """The same value in memory. This reads a file, so call it on a thread."""
        if not self.path:
            return self
        with open(self.path, "rb") as file:
            return Value(self.kind, file.read())
