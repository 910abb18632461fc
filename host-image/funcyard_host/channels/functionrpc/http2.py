"""gRPC's framing over HTTP/2, for the server's end of one connection.

grpcio passes each message through a thread and a write of its own, which costs more than the rest
of a call, and makes a .NET worker's threads spin between messages. Here all that is sent in one
turn of the event loop leaves in one write.
"""

import asyncio
import struct
from collections import deque
from collections.abc import Callable
from typing import cast
from urllib.parse import quote

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes

from funcyard_core.wire.stream import Piece
from funcyard_core.wire.worker import MAX_FRAME_BYTES
from funcyard_host.channels.call import nothing
from funcyard_host.channels.functionrpc.data_frames import DataFrameJoiner

# gRPC's status codes, each at its number.
_CODES = (
    *("OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND"),
    *("ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION"),
    *("ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE"),
)
_PREFIX = struct.Struct(">BI")  # of each message: whether it is compressed, and its length
_HEAD = [(":status", "200"), ("content-type", "application/grpc")]
_FIRST_WINDOW_BYTES = 65535  # HTTP/2's own
# Nothing that arrives waits to be handled, so the window need hold nothing back.
_WINDOW_BYTES = 64 << 20
_SETTINGS: dict[SettingCodes | int, int] = {
    SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW_BYTES,
    SettingCodes.MAX_FRAME_SIZE: 1 << 20,
    SettingCodes.MAX_CONCURRENT_STREAMS: 10_000,  # a batch's messages may be settled all at once
}
_WRITE_BYTES = 256 << 10
_MAX_DETAIL_BYTES = 2000  # it travels in a header, and clients refuse long ones


class Rpc:
    """One gRPC call: messages in both directions, and then the server's status."""

    heard: Callable[[bytes], None] = nothing
    # Called once, when no more messages will come.
    ended: Callable[[], None] = nothing

    def __init__(self, connection: "Connection", stream_id: int, path: str) -> None:
        self.id = stream_id
        self.path = path
        self.outgoing: deque[Piece] = deque()
        self.trailers: list[tuple[str, str]] | None = None  # they follow what is outgoing
        self.unacknowledged = 0
        self._connection = connection
        self._partial: list[Piece] = []  # the start of a message
        self._missing = 0
        self._sent = asyncio.Event()

    def send(self, message: bytes) -> None:
        if self.trailers is None:
            self.outgoing += (_PREFIX.pack(0, len(message)), message)
            self._connection.flush_soon()

    async def sent(self) -> None:
        """Wait until the messages so far have been handed to the socket, or never can be."""
        if self.outgoing:
            self._sent.clear()
            await self._sent.wait()

    def finish(self, code: str = "OK", detail: str = "") -> None:
        if self.trailers is None:
            text = quote(
                detail.encode(errors="replace")[:_MAX_DETAIL_BYTES].decode(errors="ignore")
            )
            self.trailers = [("grpc-status", str(_CODES.index(code))), ("grpc-message", text)]
            self._connection.flush_soon()
            self.stop_hearing()

    def stop_hearing(self) -> None:
        ended, self.heard, self.ended, self._partial = self.ended, nothing, nothing, []
        ended()

    def drop(self) -> None:
        """The client or the connection has gone."""
        self.trailers = []
        self.outgoing.clear()
        self._sent.set()
        self.stop_hearing()

    def receive(self, data: bytes) -> None:
        if self._partial:
            self._partial.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data, self._partial = b"".join(self._partial), []
        start, size = 0, len(data)
        while start < size and self.trailers is None:
            end = text = start + _PREFIX.size
            if end <= size:
                compressed, length = _PREFIX.unpack_from(data, start)
                end += length
                if compressed:
                    self.finish("UNIMPLEMENTED", "This server takes no compressed messages.")
                    return
                if length > MAX_FRAME_BYTES:
                    self.finish("RESOURCE_EXHAUSTED", f"A message is over {MAX_FRAME_BYTES} bytes.")
                    return
            if end > size:
                self._partial, self._missing = [memoryview(data)[start:]], end - size
                return
            message, start = data[text:end], end
            if start == size:
                del data  # a large message should not be held twice while it is handled
            self.heard(message)

    def take(self, limit: int) -> bytes:
        """The next bytes to send, up to that many."""
        pieces, outgoing = [], self.outgoing
        while outgoing and limit:
            if len(piece := outgoing.popleft()) > limit:
                outgoing.appendleft(memoryview(piece)[limit:])
                piece = piece[:limit]
            pieces.append(piece)
            limit -= len(piece)
        if not outgoing:
            self._sent.set()
        return b"".join(pieces)


class Connection(asyncio.Protocol):
    """`serve` is given each new call, and sets its `heard` and `ended`."""

    def __init__(self, serve: Callable[[Rpc], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._serve = serve
        self._h2 = H2Connection(H2Configuration(client_side=False))
        self._joiner = DataFrameJoiner()
        self._rpcs: dict[int, Rpc] = {}
        self._will_flush = False
        self._paused = False
        self._closing = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._h2.initiate_connection()
        self._h2.update_settings(_SETTINGS)
        self._h2.increment_flow_control_window(_WINDOW_BYTES - _FIRST_WINDOW_BYTES)
        self._flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)
        self._drop_all()

    def close_when_idle(self) -> None:
        self._closing = True
        self.flush_soon()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self.flush_soon()

    def data_received(self, data: bytes) -> None:
        try:
            happened = self._h2.receive_data(self._joiner.join(data))
        except ProtocolError:
            self._give_up()
            return
        for event in happened:
            if type(event) is events.DataReceived and (rpc := self._rpcs.get(event.stream_id)):
                rpc.unacknowledged += event.flow_controlled_length
                rpc.receive(event.data)
                if rpc.unacknowledged > _WINDOW_BYTES // 8:
                    self.flush_soon()
            else:
                self._handle(event)
                self.flush_soon()
        if not happened:
            self.flush_soon()  # h2 answers a frame of a closed stream without any event

    def _handle(self, event: events.Event) -> None:
        match event:
            case events.RequestReceived(stream_id=stream_id):
                path = dict(event.headers).get(b":path", b"").decode(errors="replace")
                try:
                    self._h2.send_headers(stream_id, _HEAD)
                except ProtocolError:
                    return  # a later frame of the same read has ended the call
                self._rpcs[stream_id] = Rpc(self, stream_id, path)
                self._serve(self._rpcs[stream_id])
            case events.DataReceived(stream_id=stream_id):
                self._h2.acknowledge_received_data(event.flow_controlled_length, stream_id)
            case events.StreamEnded(stream_id=stream_id) if stream_id in self._rpcs:
                self._rpcs[stream_id].stop_hearing()
            case events.StreamReset(stream_id=stream_id) if stream_id in self._rpcs:
                self._forget(self._rpcs[stream_id])
            case events.ConnectionTerminated():
                self._give_up()

    def flush_soon(self) -> None:
        if not self._will_flush:
            self._will_flush = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._will_flush = False
        if self._transport.is_closing():
            return
        for rpc in list(self._rpcs.values()):
            if rpc.unacknowledged > _WINDOW_BYTES // 8:
                self._acknowledge(rpc)
            self._send_messages(rpc)
            if rpc.trailers and not rpc.outgoing:
                self._h2.send_headers(rpc.id, rpc.trailers, end_stream=True)
                if self._h2.streams[rpc.id].open:  # the client has not finished, and need not
                    self._h2.reset_stream(rpc.id, ErrorCodes.NO_ERROR)
                self._forget(rpc)
        self._write()
        if self._closing and not self._rpcs:
            self._transport.close()

    def _send_messages(self, rpc: Rpc) -> None:
        h2, unwritten = self._h2, 0
        while rpc.outgoing and not self._paused:
            if (window := h2.local_flow_control_window(rpc.id)) <= 0:
                return
            data = rpc.take(min(window, h2.max_outbound_frame_size))
            h2.send_data(rpc.id, data)
            if (unwritten := unwritten + len(data)) > _WRITE_BYTES:
                self._write()  # which may pause it
                unwritten = 0

    def _write(self) -> None:
        if (data := self._h2.data_to_send()) and not self._transport.is_closing():
            self._transport.write(data)

    def _acknowledge(self, rpc: Rpc) -> None:
        self._h2.acknowledge_received_data(rpc.unacknowledged, rpc.id)
        rpc.unacknowledged = 0

    def _forget(self, rpc: Rpc) -> None:
        del self._rpcs[rpc.id]
        self._acknowledge(rpc)
        rpc.drop()

    def _give_up(self) -> None:
        self._write()
        self._transport.close()
        self._drop_all()

    def _drop_all(self) -> None:
        rpcs, self._rpcs = self._rpcs, {}
        for rpc in rpcs.values():
            rpc.drop()
