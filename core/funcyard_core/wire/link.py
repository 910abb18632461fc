"""The link: one connection from a FrontEnd to a host, carrying all their requests."""

from typing import Annotated

import msgspec

from funcyard_core.wire.stream import WINDOW_BYTES, Cancel, Chunk, Credit, End, Message

SILENCE_S = 15
# Names and values together, each way. Even fully escaped they fit a frame, beside a first part.
MAX_HEADER_BYTES = 64 << 10
MAX_FRAME_BYTES = 2 * WINDOW_BYTES


class Greeting(Message, tag="greeting"):
    """Each side opens with its secret from the Endpoint: pod addresses are reused."""

    secret: str


class Request(Message, tag="request"):
    id: int
    method: str
    origin: str  # scheme and authority, as the client wrote them
    target: str  # path and query, still percent-encoded
    headers: dict[str, str]  # lower-case names; repeats joined
    more: bool


class Response(Message, tag="response"):
    id: int
    status: Annotated[int, msgspec.Meta(ge=200, le=999)]
    headers: list[tuple[str, str]]
    more: bool = False


class Refused(Message, tag="refused"):
    """The request never started, so another instance may take it."""

    id: int


class Accepting(Message, tag="accepting"):
    accepting: bool
    leaving: bool = False  # the FrontEnd closes the link once its requests are answered


to_host = msgspec.json.Decoder(Greeting | Request | Chunk | End | Credit | Cancel)
to_frontend = msgspec.json.Decoder(
    Greeting | Accepting | Response | Refused | Chunk | End | Credit | Cancel
)
