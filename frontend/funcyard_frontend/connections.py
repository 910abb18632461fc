"""Clients' connections, and a bound on the memory that they take together.

aiohttp limits each header and their number, which still lets one unfinished request take 16 MiB.
And thousands of slow clients add up, though each has only a window.
"""

import asyncio
import logging
import select
from collections import Counter, defaultdict
from typing import Any

from aiohttp import StreamReader, web
from aiohttp.http import RawRequestMessage

from funcyard_core.wire.stream import FIRST_PART_BYTES, WINDOW_BYTES
from funcyard_frontend.app import App
from funcyard_frontend.bodies import READ_AHEAD_BYTES
from funcyard_frontend.fast_path import ExpressConnection
from funcyard_frontend.proxy import Proxy

log = logging.getLogger("funcyard.frontend")

MAX_CLIENT_BYTES = 384 << 20
# Of requests that have not begun: room for the largest head, and what is read of its body.
MAX_AHEAD_BYTES = 1 << 20
_IDLE_BYTES = 8 << 10
_REVIEW_S = 0.5
_PEER_CLOSED = getattr(select, "POLLRDHUP", 0)  # only Linux has it
_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"Connection: close\r\nContent-Length: 0\r\n\r\n"
)


class Connection(ExpressConnection):
    body: StreamReader | None = None
    head_bytes = 0

    def data_received(self, data: bytes) -> None:
        self.ahead += len(data)
        if self.ahead > MAX_AHEAD_BYTES and self.transport is not None:
            if not self._request_in_progress:
                self.transport.write(_TOO_LARGE)
            self.transport.abort()
        elif (body := self.body) is None or body.is_eof():
            super().data_received(data)
        else:
            before = body.total_bytes
            super().data_received(data)
            if body.total_bytes > before:  # and so not trailers, which are headers too
                self.ahead = 0

    def connection_lost(self, exc: BaseException | None) -> None:
        task = self._task_handler
        super().connection_lost(exc)
        if task is None:
            self._let_go()
        else:
            task.add_done_callback(self._let_go)

    def _let_go(self, _: object = None) -> None:
        """Bodies refer back to us and to their errors, and cycles are collected only rarely."""
        if self.body is not None and (error := self.body.exception()) is not None:
            error.__traceback__ = None
        self.body = None
        self._messages.clear()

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

    def weight(self) -> int:
        """Roughly its memory. The parser keeps each header as bytes and as text."""
        size = _IDLE_BYTES + 2 * (self.ahead + self.head_bytes)
        if self._request_in_progress and (body := self.body) is not None:
            size += min(body.total_bytes, FIRST_PART_BYTES if body.at_eof() else READ_AHEAD_BYTES)
        if self.transport is not None and (unsent := self.transport.get_write_buffer_size()):
            size += unsent + WINDOW_BYTES
        return size


def _begin(
    head: RawRequestMessage, body: StreamReader, connection: Any, writer: Any, task: Any
) -> web.BaseRequest:
    taken = connection.ahead
    if connection._messages:  # pipelined requests account for the rest
        fields = sum(len(name) + len(value) + 4 for name, value in head.raw_headers)
        taken = min(taken, 32 + len(head.path) + fields + body.total_bytes)
    connection.ahead -= taken
    connection.head, connection.body = head, body
    connection.head_bytes = max(0, taken - body.total_bytes)
    return web.BaseRequest(head, body, connection, writer, task, connection._loop)


class Server(web.Server):
    def __init__(self, proxy: Proxy, **options: Any) -> None:
        super().__init__(proxy.handle, request_factory=_begin)
        self._proxy, self._options = proxy, options
        self._review()

    def __call__(self) -> Connection:
        connection = Connection(self, loop=asyncio.get_running_loop(), **self._options)
        connection.proxy = self._proxy
        return connection

    def _review(self) -> None:
        asyncio.get_running_loop().call_later(_REVIEW_S, self._review)
        weights = {each: each.weight() for each in self.connections if isinstance(each, Connection)}
        for connection in weights:
            connection.end_if_client_left()
        if (excess := sum(weights.values()) - MAX_CLIENT_BYTES) > 0:
            self._shed(weights, excess)

    def _shed(self, weights: dict[Connection, int], excess: int) -> None:
        """Hang up on the heaviest clients of the app whose clients take the most."""
        clients: defaultdict[App | None, list[Connection]] = defaultdict(list)
        totals: Counter[App | None] = Counter()
        for connection in sorted(weights, key=weights.__getitem__):
            head = connection.head
            app = self._proxy.find_app(head.headers.get("Host", "")) if head else None
            clients[app].append(connection)
            totals[app] += weights[connection]
        count = 0
        while excess > 0:
            app = max(totals, key=totals.__getitem__)
            connection = clients[app].pop()
            totals[app] -= weights[connection]
            excess -= weights[connection]
            count += 1
            if connection.transport is not None:
                connection.transport.abort()
        log.warning("Clients take over %d MiB; hung up on %d", MAX_CLIENT_BYTES >> 20, count)
