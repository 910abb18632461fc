"""The path of one request: find its app, wait for an instance if need be, relay the answer."""

import asyncio
from bisect import bisect_left
from time import perf_counter

from aiohttp import web

from funcyard_core.service import spawn
from funcyard_core.tracing import Tracing
from funcyard_core.wire import link as wire
from funcyard_core.wire.control import LATENCY_BUCKETS_S
from funcyard_core.wire.stream import WINDOW_BYTES
from funcyard_frontend import bodies
from funcyard_frontend.app import MAX_APP_REQUESTS, App
from funcyard_frontend.headers import RequestHeaders, drop_framing
from funcyard_frontend.refusal import Refusal, client_gone
from funcyard_frontend.routing import Routing

# What a held request costs beside its headers and body: a connection, a parser and two tasks.
_HELD_REQUEST_BYTES = 4 << 10
_MAX_REFUSALS = 10
_FIRST_ROUTES_S = 10


class Proxy:
    def __init__(self, routing: Routing, headers: RequestHeaders, tracing: Tracing | None) -> None:
        self.closing = False
        """Once set, each answer asks its client to reconnect, and so to find another FrontEnd."""
        self.requests = 0
        self.unrouted = 0
        self.find_app = routing.find
        self._routing = routing
        self._headers = headers
        self._tracing = tracing

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        began_s = perf_counter()
        peer = request.protocol.peername
        headers, scheme, host = self._headers.read(request.headers, peer[0] if peer else "")
        app = self._routing.find(host) or await self._find_late(host)
        if app is None:
            self.unrouted += 1
            return self._no_app().response()
        if (tracing := self._tracing) is not None:
            facts = {"http.request.method": request.method, "funcyard.app": app.route.app}
            span = tracing.begin(f"{request.method} {app.route.app}", headers, facts, http=True)
        self.requests += 1
        app.requests += 1
        if app.requests > app.peak:
            app.peak = app.requests
            self._routing.busy.add(app)
        try:
            response = await self._relay(request, app, f"{scheme}://{host}", headers)
        except Refusal as refusal:
            response = refusal.response()
        finally:
            self.requests -= 1
            app.requests -= 1
        status, took_s = response.status, perf_counter() - began_s
        app.statuses[status] += 1
        app.latencies[bisect_left(LATENCY_BUCKETS_S, took_s)] += 1
        app.latency_s += took_s
        if tracing is not None:
            span.set_attribute("http.response.status_code", status)
            tracing.end(span, failed=status >= 500)
        if self.closing:
            response.force_close()
        return response

    async def _relay(
        self, request: web.BaseRequest, app: App, origin: str, headers: dict[str, str]
    ) -> web.StreamResponse:
        header_bytes = len("".join(headers)) + len("".join(headers.values()))
        if header_bytes > wire.MAX_HEADER_BYTES:
            raise Refusal(431, f"The headers are over the limit of {wire.MAX_HEADER_BYTES} bytes.")
        if app.requests > MAX_APP_REQUESTS:
            raise Refusal(429, "This app has too many requests under way.", retry_after_s=1)
        target = request.raw_path
        if target[:1] != "/":
            target = _origin_form(request)
        body, more, limit = b"", False, app.route.max_body_bytes
        if request.body_exists:
            body, more = await bodies.read_start(request, limit)
        message = wire.Request(0, request.method, origin, target, headers, more)

        for _ in range(_MAX_REFUSALS):
            held = (link := app.take()) is None
            if link is None:
                size = _HELD_REQUEST_BYTES + header_bytes + len(body) + more * WINDOW_BYTES
                link = await app.hold(size)
            uploading = None
            try:
                if held and request.transport is None:
                    raise client_gone()
                pending, sent_s, load = link.start(message, body), perf_counter(), link.load
                if more and not pending.done():
                    uploading = spawn(bodies.upload(request, link, message.id, len(body), limit))
                if (answer := await pending) is not None:
                    head, first, rest = answer
                    app.service_s += ((perf_counter() - sent_s) / load - app.service_s) / 32
                    if rest is not None:
                        return await bodies.download(request, link, head, first, rest)
                    return _whole_response(request, head, first)
                if uploading is not None:
                    break  # part of the body is spent
            except UnicodeEncodeError:
                raise Refusal(400, "The URL and the headers must be UTF-8 text.") from None
            finally:
                if uploading is not None:
                    uploading.cancel()
                link.release()
                if app.held:
                    app.release_held()
            await asyncio.sleep(0)  # let the link's new state be seen
        raise Refusal(503, "No instance of this app would take the request.", retry_after_s=1)

    async def _find_late(self, host: str) -> App | None:
        """A FrontEnd that has just started does not know yet which apps there are."""
        try:
            async with asyncio.timeout(_FIRST_ROUTES_S):
                await self._routing.known.wait()
        except TimeoutError:
            return None
        return self._routing.find(host)

    def _no_app(self) -> Refusal:
        if not self._routing.known.is_set():
            return Refusal(503, "This FrontEnd has not reached the controller.", retry_after_s=1)
        return Refusal(
            404,
            "No app answers at this host name. Use <app>.<namespace>.<domain>, or one of the "
            "app's hostnames.",
        )


def _origin_form(request: web.BaseRequest) -> str:
    target = request.rel_url.raw_path_qs
    if not target.startswith("/") or request.method == "CONNECT":
        raise Refusal(400, "The request's target must be a path.")
    return target


def _whole_response(request: web.BaseRequest, head: wire.Response, body: bytes) -> web.Response:
    response = web.Response(status=head.status, headers=head.headers, body=body)
    drop_framing(response.headers)
    if not body and request.method == "HEAD" and (length := bodies.declared_length(head)):
        response.headers["Content-Length"] = str(length)
    return response
