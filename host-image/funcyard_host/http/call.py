"""A call by an HTTP request. Bodies that stream are passed through, message by message."""

from collections.abc import Callable
from time import monotonic
from typing import Any

from msgspec.structs import replace

from funcyard_core.errors import AppConfigError
from funcyard_core.values import Value
from funcyard_core.wire import link
from funcyard_core.wire import worker as wire
from funcyard_core.wire.stream import Cancel, Chunk, Credit, End
from funcyard_host import expressions
from funcyard_host.calls import Call, Runtime
from funcyard_host.function import Function
from funcyard_host.http import responses
from funcyard_host.http.session import Headers, Session
from funcyard_host.worker import Worker

_Messages = list[tuple[Any, bytes]]


class Endpoint:
    """An HTTP function, with what its requests would otherwise each work out."""

    def __init__(self, runtime: Runtime, function: Function, finished: Callable[[], None]) -> None:
        self.runtime = runtime
        self.function = function
        self.finished = finished
        self.keys: frozenset[str] | None = frozenset()  # None lets everyone in
        self.plain = not function.inputs and function.spec.retry is None
        # Expressions may name the body's fields, and a retry must send it again.
        self.needs_whole_body = function.uses_metadata or function.spec.retry is not None
        self.checked_head: tuple[int, Headers] = (204, [])


class HttpCall(Call):
    # Messages that came early: for a worker not yet chosen, or behind outputs being written.
    for_worker: _Messages | None = None
    for_frontend: _Messages | None = None
    uploaded = False
    responding = False
    abandoned = False
    over = False

    def __init__(
        self,
        endpoint: Endpoint,
        session: Session,
        request: link.Request,
        body: bytes,
        query: dict[str, str],
        params: dict[str, str],
        added_headers: Headers,
    ) -> None:
        self.runtime = endpoint.runtime
        self.function = endpoint.function
        self.endpoint = endpoint
        self.session = session
        self.request = request
        self.body = body
        self.query = query
        self.params = params
        self.added_headers = added_headers
        if request.more:
            self.for_worker = []
            session.streams[request.id] = self

    def metadata(self) -> dict[str, Any]:
        return expressions.http_metadata(self.body, self.query, self.params, self.request.headers)

    def trace_headers(self) -> dict[str, str]:
        return self.request.headers

    def can_retry(self) -> bool:
        return not (self.responding or self.abandoned or self.for_frontend is not None)

    def send_to(self, worker: Worker) -> None:
        if self.abandoned:
            self.fail("The client hung up before the function started.")
            return
        request, invocation, blob = self.request, None, self.body
        if not self.endpoint.plain:
            invocation, inputs = self.invocation([])
            blob = inputs + blob
        message = wire.InvokeHttp(
            self.id,
            self.function.name,
            request.method,
            request.origin + request.target,
            request.headers,
            self.query,
            self.params,
            request.more,
            invocation,
        )
        self.worker, self.sent_s = worker, monotonic()
        worker.begin(self, message, blob)
        if self.for_worker:
            early, self.for_worker = self.for_worker, None
            for chunk, data in early:
                self.from_frontend(chunk, data)

    def from_frontend(self, message: Any, blob: bytes) -> None:
        if type(message) is End:
            self.uploaded = True
        elif type(message) is Cancel:
            if self.uploaded and not self.responding:
                return  # as with a small request, the function runs on
            self.abandoned = True
        if self.worker is not None:
            self.worker.send(replace(message, id=self.id), blob)
        elif self.for_worker is not None:
            self.for_worker.append((message, blob))

    def hear(self, message: Any, blob: bytes) -> None:
        kind = type(message)
        if self.over:
            return
        if kind is Credit:
            self.session.send(Credit(self.request.id, message.bytes))
        elif self.for_frontend is not None:
            self.for_frontend.append((message, blob))
        elif kind is wire.Result:
            if message.more:
                self.for_frontend = []
            super().hear(message, blob)
        elif kind is Chunk and self.responding:
            self.session.send(Chunk(self.request.id), blob)
        elif kind is End and self.responding:
            self.session.send(End(self.request.id))
            self.account()
            self._end()
        elif kind is wire.Failed:
            self.fail(message.error, message.stack)
        else:
            self.fail("The worker sent a body before its response.")

    def succeeded(self, result: wire.Result, outputs: dict[str, Value], body: bytes) -> None:
        if self.over:
            return
        endpoint, status, headers = self.endpoint, result.status, result.headers
        try:
            if not status:
                bound = outputs.get(self.function.spec.http_output or "")
                value = bound or outputs.get(wire.RETURN)
                status, headers, body = responses.from_plain_value(value, bound=bound is not None)
            if (status, headers) != endpoint.checked_head:
                responses.check_head(status, headers)
                endpoint.checked_head = (status, headers)
        except AppConfigError as error:
            self.fail(str(error))
            return
        if self.added_headers:
            headers = _combined(headers, self.added_headers)
        if result.more:
            self._stream(link.Response(self.request.id, status, headers, True), body)
            return
        self.account()
        self._end()
        self.session.respond(self.request.id, status, headers, body)

    def fail(self, error: str, stack: str = "", *, ours: bool = False) -> None:
        if not self.over:
            super().fail(error, stack, ours=ours)

    def account(self, error: str = "") -> None:
        # A client that leaves a stream of events has ended it, not broken it.
        super().account("" if self.abandoned and self.responding else error)

    def failed(self, error: str, *, ours: bool) -> None:
        self._end()
        if self.worker is not None and self.id in self.worker.calls:
            self.worker.send(Cancel(self.id))
        if self.responding:
            self.session.send(Cancel(self.request.id))
        elif ours:
            headers = responses.TEXT + self.added_headers
            self.session.respond(self.request.id, 500, headers, f"{error}\n".encode())
        else:
            self.session.respond(self.request.id, 500, self.added_headers)

    def _stream(self, head: link.Response, first: bytes) -> None:
        self.responding = True
        self.session.streams[head.id] = self
        self.session.send(head, first)
        if self.session.channel.closed.done():
            self.from_frontend(Cancel(head.id), b"")
        early, self.for_frontend = self.for_frontend or [], None
        for message, blob in early:
            self.hear(message, blob)

    def _end(self) -> None:
        self.over = True
        if self.request.more or self.responding:
            self.session.streams.pop(self.request.id, None)
        self.endpoint.finished()


def _combined(own: Headers, added: Headers) -> Headers:
    """Browsers refuse a CORS header that comes twice, so the host's replaces the function's."""
    replaced = {name.lower() for name, _ in added} - {"vary"}
    return [header for header in own if header[0].lower() not in replaced] + added
