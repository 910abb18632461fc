"""From a request to a call: CORS, routing, keys and the limits of host.json."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial

from funcyard_core.config import Settings, is_true
from funcyard_core.service import spawn
from funcyard_core.wire.control import Assign
from funcyard_core.wire.link import Refused, Request
from funcyard_host.calls import Runtime
from funcyard_host.function import Function
from funcyard_host.host_json import HostJson
from funcyard_host.http import responses
from funcyard_host.http.auth import accepted_keys, has_key
from funcyard_host.http.call import HttpCall
from funcyard_host.http.endpoint import Endpoint
from funcyard_host.http.hang_ups import tell_hang_ups
from funcyard_host.http.host_headers import HeaderPolicy, HostHeaders, with_host_headers
from funcyard_host.http.query import parse_query
from funcyard_host.http.router import Router, split_path
from funcyard_host.http.session import Session
from funcyard_host.http.template import Segment, parse_template
from funcyard_host.http.webhooks import WEBHOOK_ROUTE, Webhooks
from funcyard_host.http.whole_body import BodyRoom, NotCollected, WholeBody

Admin = Callable[[Request, list[str], bytes, HostJson], Awaitable[responses.Response]]

# Of the instance's memory. The rest is for the workers, and for copies and parsed JSON.
_BODIES_SHARE = 1 / 16
_RETRY_SOON = [("Retry-After", "1")]
_HOME_PAGE: responses.Response = (200, responses.TEXT, b"This function app is up and running.\n")


class Dispatcher:
    def __init__(
        self,
        runtime: Runtime,
        functions: list[Function],
        host: HostJson,
        assign: Assign,
        admin: Admin,
        webhooks: Webhooks,
        memory_bytes: int,
    ) -> None:
        """`memory_bytes` is the whole instance's."""
        self.outstanding = 0
        self.hang_up = partial(tell_hang_ups, runtime.pool)
        self._pool = runtime.pool
        self._host = host
        self._admin = admin
        self._webhooks = webhooks
        self._enforce_keys = assign.enforce_keys
        self._waiting: deque[HttpCall] = deque()
        self._running = 0
        self._room = BodyRoom(int(memory_bytes * _BODIES_SHARE))
        self._headers = None
        if host.custom_headers or host.hsts or assign.cors_origins:
            self._headers = HeaderPolicy(host, assign)
        no_home_page = is_true(Settings(assign.settings).get("AzureWebJobsDisableHomepage"))
        self._home_page = (204, [], b"") if no_home_page else _HOME_PAGE
        queued = host.max_concurrent_requests is not None
        finished = self._make_room if queued else self._finished
        self._endpoints = [
            (route, Endpoint(runtime, function, finished, queued=queued))
            for function in functions
            if (route := function.spec.route)
        ]
        # The host's own routes, which have no endpoint, go first. So no catch-all route can stand
        # in for them.
        own = [f"admin/{area}/{{*rest}}" for area in ("host", "functions", "warmup")]
        routes: list[tuple[list[Segment], frozenset[str], Endpoint | None]] = [
            (parse_template(text), frozenset(), None) for text in [*own, WEBHOOK_ROUTE]
        ]
        routes += [(route.segments, route.methods, endpoint) for route, endpoint in self._endpoints]
        self._router = Router(routes)
        self.set_keys(assign.keys)

    def set_keys(self, keys: dict[str, str]) -> None:
        self._webhooks.keys = keys
        self._master = accepted_keys(keys, "admin")
        self._host_keys = accepted_keys(keys, "function") | accepted_keys(keys, "system")
        for route, endpoint in self._endpoints:
            if self._enforce_keys and route.auth_level != "anonymous":
                endpoint.keys = accepted_keys(keys, route.auth_level, endpoint.function.name)

    def handle(self, session: Session, request: Request, body: bytes) -> None:
        added = None
        if (policy := self._headers) is not None:
            if policy.cors and (preflight := policy.cors.preflight(request)) is not None:
                session.respond(request.id, 204, preflight)
                return
            added = policy.headers(request)
        path, _, text = request.target.partition("?")
        query = parse_query(text) if text else {}
        if (found := self._router.find(request.method, path)) is None:
            status, own, page = self._home_page if path == "/" else (404, [], b"")
            session.respond(request.id, status, with_host_headers(own, added), page)
            return
        endpoint, params = found
        if status := self._refusal(endpoint, request, path, query):
            own = _RETRY_SOON if status == 429 else []
            session.respond(request.id, status, with_host_headers(own, added))
        elif endpoint is None:
            self.outstanding += 1
            whole = None
            if request.more and not _is_ping(path):  # which needs no key, and reads no body
                whole = WholeBody(self._room, session, request.id, body)
            spawn(self._call_host(session, request, query, body, whole, added))
        elif not self._pool.available and not request.more:
            session.send(Refused(request.id))
        else:
            self.outstanding += 1
            call = HttpCall(endpoint, session, request, body, query, params, added)
            if not request.more:
                if endpoint.direct:
                    call.begin()
                    return
            elif endpoint.needs_whole_body:
                spawn(
                    self._start_when_whole(call, WholeBody(self._room, session, request.id, body))
                )
                return
            else:
                call.expect_body()
            self._start(call)

    def _refusal(
        self, endpoint: Endpoint | None, request: Request, path: str, query: dict[str, str]
    ) -> int:
        if endpoint is None:
            if self._enforce_keys and (webhook := _webhook_path(path)):
                return 0 if self._webhooks.admits(webhook[0], request, query) else 401
            if not self._enforce_keys or _is_ping(path) or has_key(request, query, self._master):
                return 0
            return 403 if has_key(request, query, self._host_keys) else 401
        if endpoint.keys is not None and not has_key(request, query, endpoint.keys):
            return 401
        if endpoint.function.spec.disabled and not has_key(request, query, self._master):
            return 404
        limit = self._host.max_outstanding_requests
        return 429 if limit is not None and self.outstanding >= limit else 0

    def _start(self, call: HttpCall) -> None:
        call.follow()
        if self._host.max_concurrent_requests is None:
            call.begin()
        else:
            self._waiting.append(call)
            self._start_waiting()

    async def _start_when_whole(self, call: HttpCall, whole: WholeBody) -> None:
        call.body = b""  # the first part is in the file too
        try:
            call.take_whole_body(await whole.read(), whole)
        except NotCollected as error:
            whole.close()
            self.outstanding -= 1
            status, headers, text = _no_room(error)
            headers = with_host_headers(headers, call.added_headers)
            call.session.respond(call.request.id, status, headers, text)
        else:
            self._start(call)

    async def _call_host(
        self,
        session: Session,
        request: Request,
        query: dict[str, str],
        body: bytes,
        whole: WholeBody | None,
        added: HostHeaders | None,
    ) -> None:
        """Answer a request to the admin API or to a webhook."""
        status, headers, answer = 500, list[tuple[str, str]](), b""
        path = request.target.partition("?")[0]
        try:
            body = body if whole is None else await whole.read()
            answering: Awaitable[responses.Response]
            if webhook := _webhook_path(path):
                answering = self._webhooks.handle(request, webhook, query, body)
            else:
                answering = self._admin(request, split_path(path)[1:], body, self._host)
            status, headers, answer = await answering
        except NotCollected as error:
            status, headers, answer = _no_room(error)
        finally:
            if whole is not None:
                whole.close()
            self.outstanding -= 1
            session.respond(request.id, status, with_host_headers(headers, added), answer)

    def _finished(self) -> None:
        self.outstanding -= 1

    def _make_room(self) -> None:
        self.outstanding -= 1
        self._running -= 1
        asyncio.get_running_loop().call_soon(self._start_waiting)

    def _start_waiting(self) -> None:
        while self._waiting and self._running < (self._host.max_concurrent_requests or 0):
            self._running += 1
            self._waiting.popleft().begin()


def _webhook_path(path: str) -> list[str]:
    """For one of the host's own routes: the segments from a webhook's name on, if it has one."""
    segments = split_path(path)
    return segments[2:] if segments[0].lower() == "runtime" else []


def _is_ping(path: str) -> bool:
    return split_path(path.lower())[1:] == ["host", "ping"]


def _no_room(error: NotCollected) -> responses.Response:
    return 429, responses.TEXT + _RETRY_SOON, f"{error}\n".encode()
