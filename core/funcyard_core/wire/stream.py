"""Bodies too large for one message, on the link and the worker socket alike.

The first part of a body rides in the blob of its request or response, which then sets `more`.
Chunks follow, then End. A sender may have WINDOW_BYTES of chunks unacknowledged; the receiver
returns Credit for each CREDIT_BYTES that it has consumed, or sooner. So a slow client stalls its
own call and nothing else, and the host passes these messages on without buffering. Where one chunk
ends and the next begins means nothing, so chunks may be split on their way.
"""

from msgspec import Struct

WINDOW_BYTES = 1 << 20
CREDIT_BYTES = WINDOW_BYTES // 2
FIRST_PART_BYTES = 256 << 10

Piece = bytes | memoryview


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
    """The sender has given up on this call, or on the rest of its body.

    From a FrontEnd it says that the client has left. If the request had come whole and no
    response has begun, the function runs on and the host still answers.
    """

    id: int
