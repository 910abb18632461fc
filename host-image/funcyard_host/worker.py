"""One language worker: started, loaded, given calls, and restarted without troubling the rest."""

import asyncio
import logging
import signal
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any, NoReturn, Protocol

from funcyard_core.errors import AppConfigError
from funcyard_core.service import spawn
from funcyard_core.wire import worker as wire
from funcyard_core.wire.channel import PROTOCOL_ERROR, Channel
from funcyard_core.wire.stream import Cancel, End
from funcyard_host.channels.base import AppContext, HearsHangUps, WorkerChannel
from funcyard_host.channels.select import select_connector
from funcyard_host.options import Options
from funcyard_host.slot import Slot

log = logging.getLogger("funcyard.host")

START_TIMEOUT_S = 120
LOAD_TIMEOUT_S = 600  # it may be installing dependencies
CANCEL_GRACE_S = 2
STOP_GRACE_S = 5
# A dying process closes its socket before it has an exit status: well before, under a CPU limit.
_DYING_S = 2
# This many crashes within the window restart at once; more of them back off.
FREE_CRASHES = 3
CRASH_WINDOW_S = 60
MAX_BACK_OFF_S = 30
# A process reads these as it starts, so a placeholder's worker cannot take them later.
_STARTUP_SETTINGS = (
    *("LD_", "OPENSSL_CONF", "SSL_CERT_", "PYTHONPATH", "PYTHONHASH"),
    *("NODE_OPTIONS", "NODE_EXTRA_", "NODE_PATH", "NODE_ICU", "NODE_DEBUG", "NODE_USE_", "UV_"),
)


class Running(Protocol):
    """A call, as its worker sees it."""

    sent_s: float

    def hear(self, message: Any, blob: bytes) -> None: ...
    def fail(self, error: str, stack: str = "", *, ours: bool = False) -> None: ...


class Repeatable(ABC):
    """A call for an event that its source still holds, so that running it again is safe."""

    @abstractmethod
    def lost(self, error: str, *, suspect: bool, alone: bool) -> None:
        """The worker ended under it. `suspect`: it may be the cause. `alone`: nothing else ran."""


@dataclass(frozen=True)
class Work:
    """The app, as its workers need it."""

    context: AppContext
    load: wire.Load
    timeout_s: float | None
    on_log: Callable[[wire.Log], None]


class _Down(Exception):
    """Why a run of the worker ended."""


class Worker:
    def __init__(self, index: int, options: Options, changed: Callable[[], None]) -> None:
        self.slot = Slot(options.run_directory / f"worker-{index}")
        self.name = self.slot.name
        self.calls: dict[int, Running] = {}  # oldest first
        self.load = 0
        self.restarts = 0
        self.error = ""  # set while it keeps crashing
        self.function_errors: dict[str, str] = {}  # by function: why its latest load left it out
        self.channel: WorkerChannel | None = None
        self._loop = asyncio.get_running_loop()
        self.started = asyncio.Event()
        self.first_loaded: asyncio.Future[wire.Loaded] = self._loop.create_future()
        self._options = options
        self._changed = changed
        self._work: asyncio.Future[Work] = self._loop.create_future()
        self._loaded: asyncio.Future[wire.Loaded] = self._loop.create_future()
        self._serving = False
        self._idle: asyncio.Future[None] | None = None  # while stopping: the last call has ended
        self._overdue: set[int] = set()
        # Events that have timed out, until a Pong shows that no other call was blocking them.
        self._unjudged: list[Running] = []
        self._pings = 0  # unanswered
        self._condemned = ""  # why it is being restarted on purpose
        self._timer: asyncio.TimerHandle | None = None
        self._timeout_s: float | None = None
        self._on_log: Callable[[wire.Log], None] = lambda _: None

    @property
    def available(self) -> bool:
        # While a call is overdue the worker may be about to be restarted.
        return self._serving and not self._overdue

    @property
    def events(self) -> int:
        """How many of its calls are Repeatable."""
        return sum(isinstance(call, Repeatable) for call in (*self.calls.values(), *self._unjudged))

    def assign(self, work: Work) -> None:
        self._timeout_s, self._on_log = work.timeout_s, work.on_log
        self._work.set_result(work)

    def begin(self, call: Running, message: wire.Invoke | wire.InvokeHttp, blob: bytes) -> None:
        self.calls[message.id] = call
        self.load += 1
        self.send(message, blob)
        if self._timer is None and self._timeout_s is not None:
            self._timer = self._loop.call_later(self._timeout_s, self._expire, self._timeout_s)

    def send(self, message: wire.ToWorker, blob: bytes = b"") -> None:
        if self.channel is not None:
            self.channel.send(message, blob)

    def hung_up(self, call_id: int) -> None:
        """The call's client has left. Only some stacks can tell the function so."""
        if isinstance(self.channel, HearsHangUps):
            self.channel.hung_up(call_id)

    def restart(self, reason: str) -> None:
        """This does not count as a crash."""
        if self.channel is not None:
            self._condemned = reason
            self.channel.abort(reason)

    async def stop(self) -> None:
        """Cancel what still runs, ask the process to exit, and leave it time for its last hooks."""
        self._serving = False
        if self.calls:
            self._idle = self._loop.create_future()
            for call_id in self.calls:
                self.send(Cancel(call_id))
            ends: list[asyncio.Future[Any]] = [self._idle, self.slot.exited]
            await asyncio.wait(ends, timeout=CANCEL_GRACE_S, return_when=asyncio.FIRST_COMPLETED)
        if self.channel is not None:
            self.channel.abort("the instance is stopping")
            if self.slot.pid is not None:
                await asyncio.wait([self.slot.exited], timeout=STOP_GRACE_S)
        self.slot.kill()

    async def supervise(self) -> NoReturn:
        crashes: deque[float] = deque(maxlen=FREE_CRASHES + 8)
        while True:
            try:
                await self._run()
            except AppConfigError as error:
                self._give_up(wire.Loaded([], str(error), "BadConfiguration"))
                reason = str(error)
            except _Down as down:
                reason = str(down)
            except Exception as error:  # such as a full disk: it must not end the supervision
                log.exception("%s could not be started", self.name)
                reason = f"could not be started ({type(error).__name__})"
            reason = await self._clean_up(reason)
            self.restarts += 1
            if self._condemned:
                self._condemned = ""
                continue
            log.warning("%s %s; restarting it", self.name, reason)
            crashes.append(now_s := monotonic())
            if (
                excess := sum(now_s - at_s < CRASH_WINDOW_S for at_s in crashes) - FREE_CRASHES
            ) > 0:
                self.error = f"{self.name} keeps crashing: it {reason}. Its logs may say why."
                self._give_up(wire.Loaded([], self.error, "WorkerFailed"))
                self._changed()
                await asyncio.sleep(min(0.25 * 2**excess, MAX_BACK_OFF_S))

    def _give_up(self, loaded: wire.Loaded) -> None:
        if self._work.done() and not self.first_loaded.done():
            self.first_loaded.set_result(loaded)

    async def _run(self) -> None:
        options, slot = self._options, self.slot
        if not options.in_process:
            await slot.attached()
        connector = select_connector(options.stack, slot, in_process=options.in_process)
        if connector.needs_app:
            self.started.set()
            await asyncio.shield(self._work)
        early = not self._work.done()
        context = None if early else self._work.result().context
        connecting = asyncio.ensure_future(connector.connect(slot, context, self._receive))
        try:
            await self._until(connecting, START_TIMEOUT_S, "start")
        finally:
            connecting.cancel()
        self.channel = channel = connecting.result()
        self.started.set()
        await self._until(self._work, None)
        work = self._work.result()
        startup = any(name.startswith(_STARTUP_SETTINGS) for name in work.context.environment)
        if early and startup and not options.in_process:
            self.restart("needs the app's settings from its start")
            self.restarts -= 1  # nothing went wrong
            raise _Down
        self._loaded = self._loop.create_future()
        channel.send(work.load)
        await self._until(self._loaded, LOAD_TIMEOUT_S, "load the app")
        loaded = self._loaded.result()
        self.function_errors = {each.name: each.error for each in loaded.functions if each.error}
        if not self.first_loaded.done():
            self.first_loaded.set_result(loaded)
        elif loaded.error:
            raise _Down(f"could not load the app again ({loaded.error})")
        self._serving = not loaded.error
        self._changed()
        if self.error:
            await self._until(spawn(asyncio.sleep(MAX_BACK_OFF_S)), None)
            self.error = ""
            self._changed()
        await self._until(self._loop.create_future(), None)

    async def _until(
        self, goal: asyncio.Future[Any], timeout_s: float | None, to: str = ""
    ) -> None:
        """Wait for the goal while the worker lives."""
        ends: list[asyncio.Future[Any]] = [self.slot.exited]
        if self.channel is not None:
            ends.append(self.channel.closed)
        await asyncio.wait([goal, *ends], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
        if goal.done():
            return
        if self.channel is not None and self.channel.closed.done():
            raise _Down(f"lost its connection ({self.channel.closed.result()})")
        raise _Down("exited" if self.slot.exited.done() else f"did not {to} in {timeout_s} s")

    async def _clean_up(self, reason: str) -> str:
        """End the process and fail its calls. Returns the best account of what happened."""
        self._serving = False
        self._changed()
        if (channel := self.channel) is not None:
            self.channel = None
            lost = channel.closed.done() and not channel.closed.result().startswith(PROTOCOL_ERROR)
            channel.abort(reason)
            # Only then does its exit status say more: a worker that we hang up on exits with 0.
            if lost and not self._condemned:
                await asyncio.wait([self.slot.exited], timeout=_DYING_S)
        exited = self.slot.exited.done()
        status = await self.slot.clear()
        if self._condemned:
            reason = self._condemned
        elif exited and status is not None:
            reason = _describe_exit(status)
        self._lose_calls(f"The language worker {reason} while it ran this call.")
        return reason

    def _lose_calls(self, cause: str) -> None:
        lost = [(call, self._timeout_error()) for call in self._unjudged]
        lost += [(call, cause) for call in self.calls.values()]
        # A restart that the host chose is no call's doing, unless the worker had stopped answering.
        suspect = not self._condemned or self._pings > 0
        alone = len(lost) == 1 and len(self._overdue) == len(self._unjudged)
        self.calls, self.load, self._unjudged, self._pings = {}, 0, [], 0
        self._overdue.clear()
        for call, error in lost:
            if isinstance(call, Repeatable):
                call.lost(error, suspect=suspect, alone=alone)
            else:
                call.fail(error, ours=True)

    def _receive(self, message: Any, blob: bytes) -> None:
        kind = type(message)
        if kind is wire.Log:
            self._on_log(message)
        elif kind is wire.Loaded:
            if not self._loaded.done():
                self._loaded.set_result(message)
        elif kind is wire.Hello:
            pass
        elif kind is wire.Pong:
            self._pings -= 1
            late, self._unjudged = self._unjudged, []
            for each in late:
                each.fail(self._timeout_error(), ours=True)
        elif (kind is wire.Result and not message.more) or kind is End or kind is wire.Failed:
            if (call := self.calls.pop(message.id, None)) is not None:
                self.load -= 1
                call.hear(message, blob)
                if self._idle is not None and not self.calls and not self._idle.done():
                    self._idle.set_result(None)
            elif message.id in self._overdue:
                self._overdue.remove(message.id)
                self._changed()
        elif (call := self.calls.get(message.id)) is not None:
            call.hear(message, blob)

    def _expire(self, timeout_s: float) -> None:
        """One timer serves all calls: they share a timeout, so the oldest is due first."""
        self._timer = None
        for call_id, call in list(self.calls.items()):
            if (left_s := call.sent_s + timeout_s - monotonic()) > 0:
                self._timer = self._loop.call_later(left_s + 0.01, self._expire, timeout_s)
                return
            del self.calls[call_id]
            self.load -= 1
            self._overdue.add(call_id)
            self._changed()
            self.send(Cancel(call_id))
            self._loop.call_later(CANCEL_GRACE_S, self._end_grace, call_id)
            # One call that blocks the worker's event loop makes all the others time out too.
            if isinstance(self.channel, Channel) and (self.calls or len(self._overdue) > 1):
                self._pings += 1
                self.send(wire.Ping())
                if isinstance(call, Repeatable):
                    self._unjudged.append(call)
                    continue
            call.fail(self._timeout_error(), ours=True)

    def _timeout_error(self) -> str:
        return f"The function ran past its functionTimeout of {self._timeout_s:g} s."

    def _end_grace(self, call_id: int) -> None:
        if call_id in self._overdue and not self._condemned:
            log.warning("%s still runs a call that timed out; restarting it", self.name)
            self.restart("was restarted because of another call's timeout")


def _describe_exit(status: int) -> str:
    if status == 128 + signal.SIGKILL:
        return "was killed, perhaps for using too much memory"
    if status - 128 in signal.valid_signals():
        return f"died of a signal ({signal.strsignal(status - 128)})"
    return f"exited with status {status}"
