"""What channels share that translate `wire.worker` messages into a worker's own protocol."""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Coroutine
from typing import Any, TypeVar

from funcyard_core.errors import AppConfigError
from funcyard_core.service import spawn
from funcyard_core.values import Value
from funcyard_core.wire import worker as wire
from funcyard_core.wire.channel import Receiver
from funcyard_core.wire.stream import WINDOW_BYTES, Cancel, Chunk, Credit, End
from funcyard_host import expressions
from funcyard_host.http.session import Headers
from funcyard_host.slot import Slot

# The release of Azure's host whose behaviour these channels follow.
HOST_VERSION = "4.1037.0"

T = TypeVar("T")
_NO_INVOCATION = wire.Invocation()


class CallFailed(Exception):
    """Its arguments are those of `wire.Failed`: an error and maybe a stack."""


class Call:
    """One call, as a coroutine sees it."""

    def __init__(
        self, message: wire.Invoke | wire.InvokeHttp, blob: bytes, prefix: str, reply: Receiver
    ) -> None:
        self.id = message.id
        self.function = message.function
        self.invocation_id = f"{prefix}{message.id:012x}"
        self.invocation = message.invocation or _NO_INVOCATION
        self.http = message if isinstance(message, wire.InvokeHttp) else None
        self.inputs, self.first_part = wire.unpack(self.invocation.inputs, blob)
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
        if isinstance(message, Cancel) and not self.cancelled.done():
            self.cancelled.set_result(None)

    async def body(self) -> AsyncIterator[bytes]:
        yield self.first_part
        while (
            self.http and self.http.more and not isinstance(part := await self._upload.get(), End)
        ):
            if isinstance(part, Cancel):
                raise CallFailed("The client hung up before it had sent the whole body.")
            yield part
            self._reply(Credit(self.id, len(part)), b"")

    async def whole_body(self) -> bytes:
        return b"".join([part async for part in self.body()])

    def metadata(self, body: bytes) -> dict[str, Any]:
        if self.http is None:
            return self.invocation.metadata
        http = self.http
        return expressions.http_metadata(body, http.query, http.params, http.headers)

    def succeed(
        self,
        outputs: dict[str, Value],
        status: int = 0,
        headers: Headers | None = None,
        body: bytes = b"",
        *,
        more: bool = False,
    ) -> None:
        slots, blob = wire.pack(outputs.items())
        self._reply(wire.Result(self.id, slots, status, headers or [], more), blob + body)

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


class Adapter:
    """A WorkerChannel whose worker speaks something else. Subclasses say what."""

    def __init__(self, slot: Slot, receive: Receiver) -> None:
        self.closed: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.slot = slot
        self.prefix = ""
        self._receive = receive
        self._calls: dict[int, Call] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def load(self, load: wire.Load) -> wire.Loaded:
        raise NotImplementedError

    async def run(self, call: Call) -> None:
        """Return once the call has had its last message, or raise CallFailed."""
        raise NotImplementedError

    async def release(self) -> None:
        raise NotImplementedError

    def ask_to_exit(self) -> None:
        if self.slot.pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.slot.pid, signal.SIGTERM)

    def send(self, message: wire.ToWorker, blob: bytes = b"") -> None:
        if self.closed.done():
            return
        if isinstance(message, wire.Load):
            self.prefix = message.invocation_prefix
            self.spawn(self._load(message))
        elif isinstance(message, wire.Invoke | wire.InvokeHttp):
            self._calls[message.id] = Call(message, blob, self.prefix, self.reply)
            self.spawn(self._run(self._calls[message.id]))
        elif (call := self._calls.get(message.id)) is not None:
            call.hear(message, blob)

    def reply(self, message: Any, blob: bytes = b"") -> None:
        if not self.closed.done():
            self._receive(message, blob)

    def abort(self, reason: str) -> None:
        if not self.closed.done():
            self.ask_to_exit()
            self.close(reason)

    def close(self, reason: str) -> None:
        if not self.closed.done():
            self.closed.set_result(reason)
            for task in self._tasks:
                task.cancel()
            spawn(self.release())

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Start a task that ends with the channel."""
        task = spawn(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _load(self, load: wire.Load) -> None:
        try:
            self.reply(await self.load(load))
        except AppConfigError as error:
            self.reply(wire.Loaded([], str(error), "ImportError"))
        except Exception as error:
            self.close(f"loading raised {type(error).__name__}")
            raise

    async def _run(self, call: Call) -> None:
        try:
            await self.run(call)
        except (CallFailed, AppConfigError) as error:
            self.reply(wire.Failed(call.id, *error.args))
        except Exception as error:
            self.reply(wire.Failed(call.id, f"The host raised {type(error).__name__}."))
            raise
        finally:
            del self._calls[call.id]
