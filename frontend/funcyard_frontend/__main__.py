"""Runs a FrontEnd, as its environment describes it."""

import asyncio
import logging
import os
import socket
from pathlib import Path

import uvloop
from aiohttp import web
from aiohttp.http import HttpProcessingError

from funcyard_core import service
from funcyard_core.server_header import hide_server_software
from funcyard_core.tracing import start_tracing
from funcyard_core.wire.link import MAX_HEADER_BYTES
from funcyard_frontend.bodies import CLIENT_TIMEOUT_S, READ_AHEAD_BYTES
from funcyard_frontend.headers import RequestHeaders
from funcyard_frontend.link import RESPONSE_TIMEOUT_S
from funcyard_frontend.metrics import FrontEndMetrics
from funcyard_frontend.proxy import Proxy
from funcyard_frontend.routing import Routing
from funcyard_frontend.server import Server

log = logging.getLogger("funcyard.frontend")

# Longer than the 60 s of common load balancers. It also bounds the time to send headers.
_KEEP_ALIVE_S = 75
_BACKLOG = 4096
# libuv accepts one connection a turn from each descriptor, and a busy FrontEnd's turns are long.
# So each listening socket gets this many.
_DESCRIPTORS = 8


def _listening_sockets(address: str) -> list[socket.socket]:
    if inherited := os.environ.get("FUNCYARD_LISTEN_FD"):
        sockets = [socket.socket(fileno=int(fd)) for fd in inherited.split(",")]
    else:
        port = int(os.environ.get("FUNCYARD_PORT", "8080"))
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        sockets = [socket.create_server((address, port), family=family)]
    for listener in sockets:  # connections inherit these
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # the kernel drops a client that stops reading
            listener.setsockopt(socket.SOL_TCP, socket.TCP_USER_TIMEOUT, CLIENT_TIMEOUT_S * 1000)
    return sockets


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs each malformed request and quotes it, keys and all."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


async def serve(proxy: Proxy, sockets: list[socket.socket]) -> web.ServerRunner:
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    hide_server_software()
    server = Server(
        proxy,
        access_log=None,
        auto_decompress=False,
        keepalive_timeout=_KEEP_ALIVE_S,
        max_field_size=MAX_HEADER_BYTES,
        max_line_size=MAX_HEADER_BYTES // 4,
        read_bufsize=READ_AHEAD_BYTES // 4,
    )
    runner = web.ServerRunner(server, shutdown_timeout=1)
    await runner.setup()
    for listener in sockets:
        for copy in (listener, *(listener.dup() for _ in range(_DESCRIPTORS - 1))):
            await web.SockSite(runner, copy, backlog=_BACKLOG).start()
    return runner


async def _drain(proxy: Proxy, runner: web.ServerRunner, delay_s: float) -> None:
    proxy.closing = True
    await asyncio.sleep(
        delay_s
    )  # connections keep coming until every node knows that this pod is leaving
    for site in runner.sites:
        await site.stop()
    # aiohttp's own shutdown stops reading at once, which would break uploads.
    loop = asyncio.get_running_loop()
    deadline_s = loop.time() + RESPONSE_TIMEOUT_S
    while proxy.requests and loop.time() < deadline_s:
        await asyncio.sleep(0.05)
    await runner.cleanup()


async def main() -> None:
    service.configure_logging()
    stop = service.stop_signal()
    get = os.environ.get
    name, address = socket.gethostname(), get("FUNCYARD_ADDRESS", "0.0.0.0")
    routing = Routing(hold_s=float(get("FUNCYARD_HOLD_SECONDS") or 120))
    headers = RequestHeaders(
        get("FUNCYARD_TRUSTED_PROXIES", "").replace(",", " ").split(),
        trust_identity=get("FUNCYARD_TRUST_IDENTITY_HEADERS") == "true",
    )
    proxy = Proxy(routing, headers, start_tracing("funcyard-frontend", name))
    token_file = Path(os.environ["FUNCYARD_TOKEN_FILE"])
    following = service.spawn(routing.follow(os.environ["FUNCYARD_CONTROLLER"], token_file, name))
    following.add_done_callback(lambda _: stop.set())
    runner = await serve(proxy, _listening_sockets(address))
    await service.serve_diagnostics(
        address,
        int(get("FUNCYARD_METRICS_PORT", "9090")),
        routing.known.is_set,
        FrontEndMetrics(routing, proxy),
    )
    service.tune_process()
    await stop.wait()
    log.debug("Draining %d requests", proxy.requests)
    await _drain(proxy, runner, float(get("FUNCYARD_SHUTDOWN_DELAY_SECONDS") or 0))


if __name__ == "__main__":
    uvloop.run(main())
