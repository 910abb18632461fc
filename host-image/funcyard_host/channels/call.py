"""One call inside an Adapter: its inputs, its request body, and the ways to answer it."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Awaitable
from typing import Any, TypeVar

from funcyard_core import spool
from funcyard_core.values import Value
from funcyard_core.wire import worker as wire
from funcyard_core.wire.channel import Receiver
from funcyard_core.wire.stream import WINDOW_BYTES, Cancel, Chunk, Credit, End
from funcyard_host import expressions
from funcyard_host.aspnet.query import parse_query
from funcyard_host.aspnet.responses import Headers

T = TypeVar("T")
_NO_INVOCATION = wire.Invocation()
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


class CallFailed(Exception):
    """Fails a call. Its arguments are those of `wire.Failed`: an error and maybe a stack."""


class Call:
    """An Invoke or InvokeHttp, and the messages that follow it, in a form that a task can await."""

    hung_up = False  # whether the call was cancelled because its client left
    responding = False
    _new_trace: dict[str, str] = {}
    _files: spool.Files | None = None

    def __init__(
        self, message: wire.Invoke | wire.InvokeHttp, blob: bytes, prefix: str, reply: Receiver
    ) -> None:
        self.id = message.id
        self.function = message.function
        self.invocation_id = f"{prefix}{message.id:012x}"
        self.invocation = invocation = message.invocation or _NO_INVOCATION
        self.http = message if isinstance(message, wire.InvokeHttp) else None
        self.inputs, self.first_part = wire.unpack(invocation.inputs, blob, invocation.files)
        self.trigger_metadata = invocation.metadata
        """An event's metadata: JSON values, and a Value for each typed collection."""
        if invocation.typed_metadata:
            typed, self.first_part = wire.unpack(invocation.typed_metadata, self.first_part)
            self.trigger_metadata = invocation.metadata | typed
        self.cancelled: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._reply = reply
        self._upload: asyncio.Queue[bytes | End | Cancel] = asyncio.Queue()
        self._window = WINDOW_BYTES
        self._credited = asyncio.Event()

    def hear(self, message: Chunk | End | Credit | Cancel, blob: bytes) -> None:
        if isinstance(message, Credit):
            self._window += message.bytes
            self._credited.set()
            return
        self._upload.put_nowait(bytes(blob) if isinstance(message, Chunk) else message)
        if isinstance(message, Cancel):
            self.cancel()

    def cancel(self) -> None:
        if not self.cancelled.done():
            self.cancelled.set_result(None)

    def new_file(self) -> str:
        """The path of an empty file that lasts until `close`."""
        self._files = self._files or spool.Files()
        return self._files.new_path()

    def close(self) -> None:
        if self._files is not None:
            self._files.close()

    async def body(self) -> AsyncIterator[bytes]:
        """The request's body as it arrives. It can be read once."""
        yield self.first_part
        while (
            self.http and self.http.more and not isinstance(part := await self._upload.get(), End)
        ):
            if isinstance(part, Cancel):
                raise CallFailed("The client hung up before it had sent the whole body.")
            yield part
            self._reply(Credit(self.id, len(part)), b"")

    async def whole_body(self) -> Value:
        if self.http is None or not self.http.more:
            return Value("bytes", self.first_part)
        return await self.gather(self.body())

    async def gather(self, parts: AsyncIterator[bytes]) -> Value:
        """The parts as one value. A large one goes to a file, so that many calls fit in memory."""
        start = bytearray()
        async for part in parts:
            start += part
            if len(start) > spool.LARGE_BYTES:
                break
        else:
            return Value("bytes", bytes(start))
        with open(path := self.new_file(), "wb") as file:
            await asyncio.to_thread(file.write, start)
            async for part in parts:
                await asyncio.to_thread(file.write, part)
        return Value("bytes", b"", path)

    def metadata(self, body: bytes) -> dict[str, Any]:
        """The trigger's metadata, with those of the payload's fields whose names it lacks."""
        if (http := self.http) is None:
            return self.trigger_metadata
        query = parse_query(http.url.partition("?")[2], last_wins=True)
        return expressions.http_metadata(body, query, http.params, http.headers)

    def binding_data(self, body: bytes, trigger: dict[str, Any]) -> dict[str, Any]:
        """The metadata with all of the payload's fields, which replace its own, as on Azure."""
        metadata = self.metadata(body)
        payload = self.inputs.get(wire.PAYLOAD) or self.inputs.get(trigger["name"])
        if payload is None or str(trigger["type"]).lower() == "timertrigger":
            return metadata
        return expressions.binding_data(metadata, payload)

    def trace_headers(self, *, sample: bool) -> dict[str, str]:
        """The trace that the call is part of. If there is none, `sample` starts one."""
        invocation, headers = self.invocation, self.http.headers if self.http else {}
        parent = invocation.traceparent or headers.get("traceparent", "")
        if not _TRACEPARENT.match(parent):
            if sample and not self._new_trace:
                self._new_trace = {"traceparent": new_traceparent(sampled=True)}
            return self._new_trace
        state = invocation.tracestate or headers.get("tracestate")
        return {"traceparent": parent} | ({"tracestate": state} if state else {})

    def succeed(
        self,
        outputs: dict[str, Value],
        status: int = 0,
        headers: Headers | None = None,
        body: bytes = b"",
        *,
        more: bool = False,
    ) -> None:
        self.responding = True
        spans, blob = wire.pack(outputs.items())
        files = wire.pack_files(outputs.items())
        self._reply(wire.Result(self.id, spans, status, headers or [], more, files), blob + body)

    async def stream(self, parts: AsyncIterable[bytes]) -> None:
        """Send the body of a result that had `more`. The caller then calls `end`."""
        async for part in parts:
            start = 0
            while start < len(part):
                while self._window <= 0:
                    self._credited.clear()
                    await self._credited.wait()
                piece = part[start : start + self._window]
                start += len(piece)
                self._window -= len(piece)
                self._reply(Chunk(self.id), piece)

    def end(self) -> None:
        self._reply(End(self.id), b"")


def new_traceparent(*, sampled: bool) -> str:
    return f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-{'01' if sampled else '00'}"


def is_binary(http: wire.InvokeHttp) -> bool:
    """Whether Azure would pass this request's body as bytes rather than as text."""
    media_type = http.headers.get("content-type", "").lower()
    return media_type.startswith(("application/octet-stream", "multipart/"))


async def unless(interruption: asyncio.Future[Any], work: Awaitable[T]) -> T:
    """The work's result. If the interruption comes first, the work is cancelled."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task, interruption], return_when=asyncio.FIRST_COMPLETED)
    finally:
        task.cancel()
    if not task.done():
        raise CallFailed("The call was cancelled.")
    return task.result()
