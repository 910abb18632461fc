"""The short way for a small request that has arrived whole.

aiohttp parses it, but would then spend twice as long on a task, a request and a response object.
Here it is sent on, and answered, from the callbacks that read it and its answer, while aiohttp's
own task sleeps, or has yet to be made. The request stays at the front of that task's queue, so
anything unusual (no instance, a refusal, a streamed answer) just wakes the task, and `Proxy.handle`
takes it from there.
"""

import time
from typing import Any, Protocol

from aiohttp import HttpVersion11, web
from aiohttp.http import RawRequestMessage

from funcyard_core.wire.stream import FIRST_PART_BYTES
from funcyard_frontend.bodies import Upload
from funcyard_frontend.exchange import Exchange
from funcyard_frontend.refusal import Refusal, client_gone, too_large
from funcyard_frontend.responses import BODILESS, start_of_head


class Opener(Protocol):
    closing: bool

    def open(self, head: RawRequestMessage, peer: str) -> Exchange | None: ...


class ExpressConnection(web.RequestHandler):
    proxy: Opener
    peer = ""
    head: RawRequestMessage | None = None
    """Of the latest request to have begun."""
    exchange: Exchange | None = None
    """Under way here, or waiting for `Proxy.handle` to take it."""
    relayed: Exchange | None = None
    """Taken by `Proxy.handle`."""
    upload: Upload | None = None
    ahead = 0
    """Bytes read of requests that have not begun."""
    _in_flight = False

    def connection_made(self, transport: Any) -> None:
        """Unlike aiohttp's, this starts no task, and leaves socket options to the listener."""
        assert self._manager is not None
        self.transport = transport
        self._manager.connection_made(self, transport)
        self._keep_alive_from_now()
        self._keepalive_handle = self._loop.call_later(
            self._keepalive_timeout, self._process_keepalive
        )
        self.peer = (transport.get_extra_info("peername") or [""])[0]

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if self.upload is not None:
            self.upload.send()  # which finds the body broken off
        if not self._in_flight:
            self._abandon()
        if (exchange := self.exchange or self.relayed) is not None:
            exchange.hang_up()

    def data_received(self, data: bytes) -> None:
        waiter, self._waiter = self._waiter, None  # or aiohttp would wake its task
        super().data_received(data)
        self._waiter = waiter
        if self.upload is not None:
            self.upload.send()
        elif self._messages and self.exchange is None and self._is_asleep():
            self._begin()

    def resume_reading(self, resume_parser: bool = True) -> None:
        if self._reading_paused:  # aiohttp runs its parser at every read of a body, paused or not
            super().resume_reading(resume_parser)

    def _is_asleep(self) -> bool:
        if self._task_handler is None:
            return self.transport is not None and not self.transport.is_closing()
        return self._waiter is not None and not self._waiter.done()

    def _begin(self) -> None:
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
        if rest or not (start := start_of_head(status, tuple(response.headers), int(time.time()))):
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
        if self._is_asleep():
            if self._waiter is None:
                self._task_handler = self._loop.create_task(self.start())
            else:
                self._waiter.set_result(None)

    def _abandon(self) -> None:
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
