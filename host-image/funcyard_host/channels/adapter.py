"""The base of the channels that translate `wire.worker` into another protocol."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Coroutine
from typing import Any

from funcyard_core.errors import AppConfigError, CannotRun
from funcyard_core.reasons import Reason
from funcyard_core.service import spawn
from funcyard_core.wire import worker as wire
from funcyard_core.wire.channel import Receiver
from funcyard_core.wire.stream import Cancel
from funcyard_host.channels.base import AppContext
from funcyard_host.channels.call import Call
from funcyard_host.launcher import Launcher

# The release of Azure's host whose behaviour these channels follow.
HOST_VERSION = "4.1037.0"
_INVOKES = (wire.Invoke, wire.InvokeHttp)


class Adapter:
    """A WorkerChannel to a worker with a protocol of its own: FunctionRpc, or a handler's HTTP.

    It gives each Load to the subclass's `load`, and each call to its `begin`. A task costs as much
    as the rest of a small call, so only a step that must wait gets one.
    """

    def __init__(self, launcher: Launcher, receive: Receiver, app: AppContext) -> None:
        self.closed: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.launcher = launcher
        self.prefix = ""
        self.calls: dict[int, Call] = {}
        # Only in this mode does Azure's host mark the traces that it starts as sampled.
        self.samples = str(app.host_json.get("telemetrymode")).lower() == "opentelemetry"
        self._receive = receive
        self._tasks: set[asyncio.Task[None]] = set()

    async def load(self, load: wire.Load) -> wire.Loaded:
        raise NotImplementedError

    def begin(self, call: Call) -> None:
        """Start the call, and see that it ends. To raise fails it."""
        raise NotImplementedError

    def cancel(self, call: Call) -> None:
        call.cancelled = True
        call.changed()

    async def release(self) -> None:
        raise NotImplementedError

    def ask_to_exit(self) -> None:
        if self.launcher.pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.launcher.pid, signal.SIGTERM)

    def send(self, message: wire.ToWorker, blob: bytes = b"") -> None:
        if self.closed.done():
            return
        if isinstance(message, _INVOKES):
            call = Call(message, blob, self.prefix, self.reply, self.calls)
            try:
                self.begin(call)
            except Exception as error:
                call.fail(error)
        elif isinstance(message, wire.Load):
            self.prefix = message.invocation_prefix
            self.spawn(self._load(message))
        elif isinstance(message, wire.Ping):
            self.reply(wire.Pong())
        elif not isinstance(message, wire.Arguments) and (known := self.calls.get(message.id)):
            known.hear(message, blob)
            if isinstance(message, Cancel) and not known.cancelled:
                self.cancel(known)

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
            for call in list(self.calls.values()):
                call.close()
            spawn(self.release())

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Start a task that ends with the channel."""
        task = spawn(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def go_on(self, call: Call, step: Coroutine[Any, Any, None]) -> None:
        """Run a step of the call that must wait. If it raises, the call fails."""
        self.spawn(_failing(call, step))

    async def _load(self, load: wire.Load) -> None:
        try:
            self.reply(await self.load(load))
        except AppConfigError as error:
            reason = Reason.CANNOT_RUN if isinstance(error, CannotRun) else Reason.IMPORT_ERROR
            self.reply(wire.Loaded([], str(error), reason))
        except Exception as error:
            self.close(f"loading raised {type(error).__name__}")
            raise


async def _failing(call: Call, step: Coroutine[Any, Any, None]) -> None:
    try:
        await step
    except Exception as error:
        call.fail(error)
