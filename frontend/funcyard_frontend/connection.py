"""One client's connection, on aiohttp's public interface alone. This is the plain path.

It adds what aiohttp lacks: news of a hang-up, uploads that are sent on as they are read, and a
count of the memory that the client takes. aiohttp limits each header and their number, which still
lets one unfinished request take 16 MiB.
"""

import asyncio
import gc
import select
from typing import Any, ClassVar

from aiohttp import StreamReader, web
from aiohttp.http import RawRequestMessage

from funcyard_core.wire.stream import FIRST_PART_BYTES, WINDOW_BYTES
from funcyard_frontend.bodies import READ_AHEAD_BYTES, Upload
from funcyard_frontend.exchange import Exchange

# The limit on bytes of requests that have not begun: the largest head, and the start of its body.
MAX_AHEAD_BYTES = 1 << 20
MAX_UNCOLLECTED_BYTES = 32 << 20
_IDLE_BYTES = 8 << 10
_PEER_CLOSED = getattr(select, "POLLRDHUP", 0)  # only Linux has it
_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"Connection: close\r\nContent-Length: 0\r\n\r\n"
)


class ClientConnection(web.RequestHandler):
    uncollected_bytes: ClassVar[int] = 0
    peer = ""
    head: RawRequestMessage | None = None
    """The head of the latest request to have begun."""
    body: StreamReader | None = None
    """The body of the latest request that `Proxy.handle` was given."""
    head_bytes = 0
    exchange: Exchange | None = None
    """A request on the fast path, until it is answered or `Proxy.handle` takes it over."""
    relayed: Exchange | None = None
    """The request that `Proxy.handle` is relaying."""
    upload: Upload | None = None
    ahead = 0
    """Bytes read of requests that have not begun."""
    task: asyncio.Future[Any] | None = None
    """The task of aiohttp's that calls `Proxy.handle`, once it has done so."""
    first_request_due: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.peer = peer_of(transport)
        # aiohttp times a connection out only after its first response.
        loop = asyncio.get_running_loop()
        self.first_request_due = loop.call_later(self.keepalive_timeout, self.force_close)

    def data_received(self, data: bytes) -> None:
        self.ahead += len(data)
        if self.ahead > MAX_AHEAD_BYTES and self.transport is not None:
            if self.relayed is None:
                self.transport.write(_TOO_LARGE)
            self.transport.abort()
        elif (body := self.body) is None or body.is_eof():
            self.parse(data)
        else:
            before = body.total_bytes
            self.parse(data)
            if body.total_bytes > before:  # and so not trailers, which are headers too
                self.ahead = 0

    def parse(self, data: bytes) -> None:
        super().data_received(data)
        if self.upload is not None:
            self.upload.send()

    def begin(self, head: RawRequestMessage, body: StreamReader, task: asyncio.Task[None]) -> None:
        """Take note of the request that aiohttp is about to give to `Proxy.handle`."""
        if self.first_request_due is not None:
            self.first_request_due.cancel()
        fields = sum(len(name) + len(value) + 4 for name, value in head.raw_headers)
        size = 32 + len(head.path) + fields + body.total_bytes
        taken = min(self.ahead, size) if self.has_more_requests(size) else self.ahead
        self.ahead -= taken
        self.head, self.body, self.task = head, body, task
        self.head_bytes = max(0, taken - body.total_bytes)

    def has_more_requests(self, request_bytes: int) -> bool:
        """Whether pipelined requests wait behind this one. A guess, since aiohttp does not say."""
        return self.ahead > 2 * request_bytes

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if self.first_request_due is not None:
            self.first_request_due.cancel()
        if self.upload is not None:
            self.upload.send()  # which finds the body broken off
        if self.relayed is not None:
            self.relayed.hang_up()
        if self.task is None:
            self.break_cycles()
        else:
            self.task.add_done_callback(self.break_cycles)

    def break_cycles(self, _: object = None) -> None:
        """Free the body now. It refers back to this connection, and cycles are rarely collected."""
        if self.body is not None and (error := self.body.exception()) is not None:
            error.__traceback__ = None
        self.body = self.task = None
        self.free_queued_requests()

    def free_queued_requests(self) -> None:
        """Requests that never began lie in a private queue, where only the collector finds them."""
        ClientConnection.uncollected_bytes += self.ahead
        if ClientConnection.uncollected_bytes > MAX_UNCOLLECTED_BYTES:
            ClientConnection.uncollected_bytes = 0
            asyncio.get_running_loop().call_soon(gc.collect)

    def end_if_client_left(self) -> None:
        """While reading is paused, the event loop does not see a hang-up. So ask the kernel."""
        transport = self.transport
        if self.relayed is None or transport is None:
            return
        if not (transport.is_reading() or transport.is_closing()):
            poll = select.poll()
            # A reset always shows. After a mere close, a call under way may still read its body.
            events = _PEER_CLOSED if self.relayed.turn else 0
            poll.register(transport.get_extra_info("socket").fileno(), events)
            if poll.poll(0):
                transport.abort()

    def memory_bytes(self) -> int:
        """An estimate. The parser keeps each header as bytes and as text."""
        size = _IDLE_BYTES + 2 * (self.ahead + self.head_bytes)
        if self.relayed is not None and (body := self.body) is not None:
            size += min(body.total_bytes, FIRST_PART_BYTES if body.at_eof() else READ_AHEAD_BYTES)
        if self.transport is not None and (unsent := self.transport.get_write_buffer_size()):
            size += unsent + WINDOW_BYTES
        return size


def peer_of(transport: asyncio.BaseTransport) -> str:
    return str((transport.get_extra_info("peername") or [""])[0])
