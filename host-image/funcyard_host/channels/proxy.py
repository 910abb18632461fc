"""Requests to a worker's own HTTP server, on connections that are kept for the next."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Callable
from time import monotonic

from funcyard_core.service import spawn
from funcyard_host.channels.call import Call, CallFailed
from funcyard_host.channels.exchange import HOP_BY_HOP, Connection, Exchange, NoResponse

READY_TIMEOUT_S = 30
# Well under the 5 s of Node and uvicorn, so that a server never closes a connection as we use it.
_KEEP_ALIVE_S = 1
_LINGER_S = 0.005
_TAKES_A_BODY = ("POST", "PUT", "PATCH")


class Proxy:
    """An HTTP client for one worker's server on loopback.

    It never sends a request twice, since that could run a function twice.
    """

    def __init__(self, port: int) -> None:
        self._port = port
        self._loop = asyncio.get_running_loop()
        self._idle: deque[Connection] = deque()  # the longest idle first
        self._sweeping = False
        self._lingering: list[Callable[[], None]] = []

    def close(self) -> None:
        """Close the idle connections. The others end with their calls."""
        while self._idle:
            self._idle.pop().close()

    async def listens_soon(self, timeout_s: float = READY_TIMEOUT_S) -> bool:
        """A wake waits for this, so a try is late by a small share of the time so far at most."""
        began_s = monotonic()
        while (waited_s := monotonic() - began_s) < timeout_s:
            with contextlib.suppress(OSError):
                self._free(await self._connect())
                return True
            await asyncio.sleep(min(0.002 + waited_s / 50, 0.1))
        return False

    def request(
        self, method: str, target: str, headers: dict[str, str], body: bytes | AsyncIterator[bytes]
    ) -> Exchange:
        """`headers` have lower-case names, and are changed."""
        chunked = False
        if not isinstance(body, bytes):
            if chunked := "content-length" not in headers:
                headers["transfer-encoding"] = "chunked"
        elif body or method in _TAKES_A_BODY or "content-length" in headers:
            headers["content-length"] = str(len(body))
        if "host" not in headers:
            headers["host"] = f"127.0.0.1:{self._port}"
        fields = "\r\n".join(map(": ".join, headers.items()))
        head = f"{method} {target} HTTP/1.1\r\n{fields}\r\n\r\n".encode()
        if not head.count(b"\n") == head.count(b"\r") == len(headers) + 2:
            raise CallFailed("A header for the worker's HTTP server has a line break.")
        whole, rest = (head + body, None) if isinstance(body, bytes) else (head, body)
        exchange = Exchange(whole, rest, chunked=chunked, is_head=method == "HEAD")
        while self._idle:
            connection = self._idle.pop()
            is_fresh = monotonic() - connection.freed_s < _KEEP_ALIVE_S
            if is_fresh and not connection.transport.is_closing():
                connection.begin(exchange)
                return exchange
            connection.close()
        spawn(self._begin_when_connected(exchange))
        return exchange

    def forward(
        self, call: Call, added: dict[str, str], body: AsyncIterator[bytes] | None = None
    ) -> Exchange:
        """Send the call's request on, with the `added` headers.

        Those have lower-case names, so that each replaces any that the client sent. `body` stands
        in for the call's body when some of that has already been read.
        """
        http = call.http
        assert http is not None
        scheme, _, rest = http.url.partition("://")
        host, _, path = rest.partition("/")
        headers = {**http.headers, "x-forwarded-host": host, "x-forwarded-proto": scheme, **added}
        if not HOP_BY_HOP.isdisjoint(headers):
            for name in HOP_BY_HOP:
                headers.pop(name, None)
        sent = body or (call.body() if http.more else call.first_part)
        return self.request(http.method, f"/{path}", headers, sent)

    def linger(self, then: Callable[[], None]) -> None:
        """Call `then` within a few milliseconds. One timer serves all, since each is costly."""
        if not self._lingering:
            self._loop.call_later(_LINGER_S, self._stop_lingering)
        self._lingering.append(then)

    def _stop_lingering(self) -> None:
        due, self._lingering = self._lingering, []
        for then in due:
            then()

    async def _connect(self) -> Connection:
        connecting = self._loop.create_connection(
            lambda: Connection(self._free), "127.0.0.1", self._port
        )
        return (await connecting)[1]

    async def _begin_when_connected(self, exchange: Exchange) -> None:
        try:
            connection = await self._connect()
            if connection.transport.is_closing():
                raise ConnectionResetError
        except OSError as error:
            exchange.end(NoResponse(type(error).__name__))
            exchange.changed()
            return
        if exchange.ended:
            self._free(connection)
        else:
            connection.begin(exchange)

    def _free(self, connection: Connection) -> None:
        connection.freed_s = monotonic()
        self._idle.append(connection)
        if not self._sweeping:
            self._sweeping = True
            self._loop.call_later(_KEEP_ALIVE_S, self._sweep)

    def _sweep(self) -> None:
        while self._idle and monotonic() - self._idle[0].freed_s >= _KEEP_ALIVE_S:
            self._idle.popleft().close()
        self._sweeping = bool(self._idle)
        if self._sweeping:
            self._loop.call_later(_KEEP_ALIVE_S, self._sweep)
