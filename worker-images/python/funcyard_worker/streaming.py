"""Functions that use azurefunctions-extensions-http-fastapi.

On Azure the extension runs a web server in the worker. Its requests and responses are Starlette's,
which speak ASGI, so here they sit on the call's chunks instead and no port is opened.
"""

import asyncio
import contextvars
import sys
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any
from urllib.parse import unquote, urlsplit

from funcyard_worker.bodies import FIRST_PART_BYTES, Download, Send
from funcyard_worker.call import Call
from funcyard_worker.function import STREAMING_EXTENSION
from funcyard_worker.pool import Pool

_exchange: contextvars.ContextVar["_Exchange"] = contextvars.ContextVar("funcyard_exchange")


def make_request(message: Sequence[Any], first_part: bytes) -> Any:
    return _exchange.get().request(message, first_part)


class _Exchange:
    """One call's request and response as ASGI sees them: a scope, `receive` and `send`."""

    def __init__(self, call: Call, download: Download, send: Send, finish: Send) -> None:
        self._finish = finish
        self.scope: dict[str, Any] = {}
        self.outputs: tuple[Any, bytes, Any] = ((), b"", ())  # spans, values and files
        self._call = call
        self._download = download
        self._send = send
        self._first_part: bytes | None = None
        self._more = call.upload is not None
        self._head: tuple[Any, ...] | None = None
        self.streamed = False

    def request(self, message: Sequence[Any], first_part: bytes) -> Any:
        url = urlsplit(message[4])
        client = message[5].get("x-forwarded-for", "").split(",")[0].strip()
        self._first_part = first_part
        self.scope = {
            "type": "http",
            # Before 2.4, a streamed response calls `receive` itself and would swallow the body.
            "asgi": {"version": "3.0", "spec_version": "2.4"},
            "http_version": "1.1",
            "method": message[3],
            "scheme": url.scheme,
            "path": unquote(url.path),
            "raw_path": url.path.encode(),
            "root_path": "",
            "query_string": url.query.encode(),
            "headers": [(name.encode(), value.encode()) for name, value in message[5].items()],
            "client": (client, 0) if client else None,
            "server": None,
            "path_params": message[7],
            "state": {},
        }
        return sys.modules[STREAMING_EXTENSION].Request(self.scope, self.receive)

    async def receive(self) -> dict[str, Any]:
        if self._first_part is not None:
            body, self._first_part = self._first_part, None
        elif self._more and self._call.upload:
            body = await self._call.upload.read()
            self._more = bool(body)
        else:
            await asyncio.Future()  # a client that hangs up cancels the call
        return {"type": "http.request", "body": body, "more_body": self._more}

    async def send(self, event: dict[str, Any]) -> None:
        if event["type"] == "http.response.start":
            headers = [(_text(name), _text(value)) for name, value in event.get("headers", ())]
            self._head = ("result", self._call.id, self.outputs[0], int(event["status"]), headers)
            if self.streamed:  # the client should not wait for the first event to see the status
                self._start()
            return
        body = bytes(event.get("body", b""))
        if self._head and not event.get("more_body") and len(body) <= FIRST_PART_BYTES:
            self._finish((*self._head, False, self.outputs[2]), self.outputs[1] + body)
            return
        self._start()
        await self._download.write(body)
        if event.get("more_body"):
            await asyncio.sleep(0)  # a generator that never awaits must not hold up the loop
        else:
            self._finish(("end", self._call.id), b"")

    def _start(self) -> None:
        if self._head:
            self._send((*self._head, True, self.outputs[2]), self.outputs[1])
            self._head = None


def _text(data: bytes) -> str:
    return data.decode("latin-1")


async def run(call: Call, pool: Pool, send: Send, finish: Send) -> None:
    """Run a streaming call. `finish` sends its last message; background tasks run after that."""
    from fastapi.encoders import jsonable_encoder

    extension, function = sys.modules[STREAMING_EXTENSION], call.function
    call.download = Download(call.id, send)
    exchange = _Exchange(call, call.download, send, finish)
    _exchange.set(exchange)
    arguments = function.arguments(call)
    if function.is_async:
        response = await function.code(**arguments)
    else:
        response = await _in_thread(call, pool, arguments)
    exchange.outputs = function.results(call, response, arguments)[:3]
    if not isinstance(response, extension.Response):
        response = extension.JSONResponse(jsonable_encoder(response))
    exchange.streamed = isinstance(response, extension.StreamingResponse)
    try:
        await response(exchange.scope, exchange.receive, exchange.send)
    finally:
        # Run the generator's own clean-up now, and not whenever it is collected.
        if close := getattr(getattr(response, "body_iterator", None), "aclose", None):
            await close()


async def _in_thread(call: Call, pool: Pool, arguments: dict[str, Any]) -> Any:
    job: Future[Any] = Future()
    context = contextvars.copy_context()

    def work() -> None:
        call.job = None
        if job.set_running_or_notify_cancel():
            try:
                job.set_result(context.run(call.function.code, **arguments))
            except StopIteration as error:  # which a future refuses to carry
                job.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                job.set_exception(error)

    call.job, running = work, asyncio.wrap_future(job)
    pool.waiting.append(call)
    pool.wake()
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        # A thread cannot be cancelled. Wait for it, or the host would think that it had stopped.
        if not job.cancel():
            await asyncio.wait([running])
        raise
