"""The fast path, for a small request that has arrived whole.

aiohttp parses the request, but would then spend twice as long on a task, a request object and a
response object. Here the callback that reads the request sends it on, and the callback that reads
the host's answer writes the response. Meanwhile aiohttp's own task sleeps, or has yet to be made.

The request stays at the front of that task's queue. So for anything unusual (no instance, a
refusal, a streamed answer) it is enough to wake the task, and `Proxy.handle` carries on from there.

Only this module uses aiohttp's private members. `server` imports it only on a tested version.
"""

import time
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Any

from aiohttp import HttpVersion11, hdrs, web
from aiohttp.http import RawRequestMessage
from aiohttp.http_writer import _serialize_headers

from funcyard_core.server_header import SERVER
from funcyard_core.wire.stream import FIRST_PART_BYTES
from funcyard_frontend.connection import ClientConnection, peer_of
from funcyard_frontend.exchange import Exchange
from funcyard_frontend.headers import response_headers
from funcyard_frontend.proxy import Proxy
from funcyard_frontend.refusal import Refusal, client_gone, too_large
from funcyard_frontend.responses import BODILESS

_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_parse = web.RequestHandler.data_received


class FastConnection(ClientConnection):
    _in_flight = False  # whether `exchange` has been sent to a host, and awaits its answer

    def __init__(self, proxy: Proxy, server: web.Server, **options: Any) -> None:
        super().__init__(server, **options)
        self.proxy = proxy

    def connection_made(self, transport: Any) -> None:
        """Unlike aiohttp's, this starts no task, and leaves socket options to the listener."""
        assert self._manager is not None
        self.transport = transport
        self._manager.connection_made(self, transport)
        self._keep_alive_from_now()
        self._keepalive_handle = self._loop.call_later(
            self._keepalive_timeout, self._process_keepalive
        )
        self.peer = peer_of(transport)

    def connection_lost(self, exc: BaseException | None) -> None:
        self.task = self._task_handler
        super().connection_lost(exc)
        if not self._in_flight:
            self._abandon()
        if self.exchange is not None:
            self.exchange.hang_up()

    def free_queued_requests(self) -> None:
        self._messages.clear()

    def has_more_requests(self, request_bytes: int) -> bool:
        return bool(self._messages)

    def parse(self, data: bytes) -> None:
        waiter, self._waiter = self._waiter, None  # or aiohttp would wake its task
        _parse(self, data)
        self._waiter = waiter
        if self.upload is not None:
            self.upload.send()
        elif self._messages and self.exchange is None and self._is_asleep():
            self._send_on()

    def resume_reading(self, resume_parser: bool = True) -> None:
        if self._reading_paused:  # aiohttp runs its parser at every read of a body, paused or not
            super().resume_reading(resume_parser)

    def _is_asleep(self) -> bool:
        """Whether aiohttp's task waits for a request, or is not made yet."""
        if self._task_handler is None:
            return self.transport is not None and not self.transport.is_closing()
        return self._waiter is not None and not self._waiter.done()

    def _send_on(self) -> None:
        head, payload = self._messages[0]
        if not (
            isinstance(head, RawRequestMessage)
            and (head.version == HttpVersion11 or head.should_close)
            and not (head.upgrade or self._paused)
            and payload.is_eof()
            and payload.total_bytes <= FIRST_PART_BYTES
            and (exchange := self.proxy.open(head, self.peer))
        ):
            self._wake()
            return
        self.exchange, self.head = exchange, head
        exchange.notify = self._answered
        try:
            exchange.check(head)
            if payload.total_bytes:
                exchange.body = payload.read_nowait()
                if len(exchange.body) > (limit := exchange.app.route.max_body_bytes):
                    raise too_large(limit)
            if (link := exchange.app.take()) is not None:
                self._in_flight = True
                exchange.send(link)
                return
        except Refusal as refusal:
            self._in_flight, exchange.outcome = False, refusal.with_traceback(None)
        self._wake()

    def _answered(self, exchange: Exchange) -> None:
        self._in_flight = False
        outcome, transport = exchange.outcome, self.transport
        if transport is None or transport.is_closing():
            self._abandon()
            return
        if type(outcome) is not tuple or self.proxy.closing or exchange.request.method == "HEAD":
            self._wake()
            return
        response, body, rest = outcome
        status = response.status
        if rest or not (start := _start_of_head(status, tuple(response.headers), int(time.time()))):
            self._wake()
            return
        if last := self._messages[0][0].should_close:  # type: ignore[union-attr]
            start += b"Connection: close\r\n"
        if status in BODILESS:
            transport.write(start + b"\r\n")
        else:
            transport.write(b"%bContent-Length: %d\r\n\r\n%b" % (start, len(body), body))
        self.exchange = None
        exchange.close(status)
        if last:
            transport.close()
            return
        self._messages.popleft()
        if self._parser is not None:
            self._parser.message_consumed()
        self._keep_alive_from_now()
        if self._messages:
            self._wake()
        else:
            self.ahead = 0

    def _wake(self) -> None:
        """Leave the first request in the queue to aiohttp's task."""
        if self._is_asleep():
            if self._waiter is None:
                self._task_handler = self._loop.create_task(self.start())
            else:
                self._waiter.set_result(None)

    def _abandon(self) -> None:
        """End the request of a client that has left."""
        if (exchange := self.exchange) is not None:
            self.exchange = None
            self.force_close()
            gone = client_gone()
            if exchange.link is not None:
                exchange.link.fail(exchange.request.id, gone)
            exchange.close(gone.status)

    def _process_keepalive(self) -> None:
        if self.exchange is not None:  # aiohttp takes its sleeping task for an idle client
            self._keep_alive_from_now()
        super()._process_keepalive()
        if self._task_handler is None and self._keepalive_handle is None:
            self.force_close()

    def _keep_alive_from_now(self) -> None:
        self._next_keepalive_close_time = self._loop.time() + self._keepalive_timeout


@lru_cache(maxsize=128)
def _start_of_head(status: int, fields: tuple[tuple[str, str], ...], time_s: int) -> bytes:
    """The status line and all headers but the framing. Empty if a header has a line break."""
    headers = response_headers(fields)
    headers.setdefault(hdrs.SERVER, SERVER)
    headers.setdefault(hdrs.DATE, _date(time_s))
    try:
        return _serialize_headers(f"HTTP/1.1 {status} {_PHRASES.get(status, '')}", headers)[:-2]
    except ValueError:
        return b""


@lru_cache(maxsize=1)
def _date(time_s: int) -> str:
    return formatdate(time_s, usegmt=True)
