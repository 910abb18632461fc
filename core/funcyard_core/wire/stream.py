"""Bodies too large for one message, on the link and the worker socket alike.

The first part of a body rides in the blob of its request or response, which then sets `more`.
Chunks follow, then End. A sender may have WINDOW_BYTES of chunks unacknowledged; the receiver
returns Credit as it consumes them. So a slow client stalls its own call and nothing else, and the
host passes these messages on without buffering.
"""

from msgspec import Struct

WINDOW_BYTES = 512 << 10
# The most that a first part or a chunk may hold.
CHUNK_BYTES = 128 << 10


class Message(Struct, array_like=True, gc=False):
    """Sent as `[tag, field, ...]`. A new field goes last and has a default."""


class Chunk(Message, tag="chunk"):
    id: int


class End(Message, tag="end"):
    id: int


class Credit(Message, tag="credit"):
    id: int
    bytes: int


class Cancel(Message, tag="cancel"):
    """The sender has given up on this call, or on the rest of its body."""

    id: int
