"""What every listening trigger does, whatever its source."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from funcyard_bindings.contract import Invoker
from funcyard_core.errors import SourceUnavailable
from funcyard_core.service import spawn

log = logging.getLogger("funcyard.sources")

LONGEST_RETRY_S = 2.0
# An instance that is leaving must not wait long for a source that is gone.
LEAVING_PATIENCE_S = 5
# How long the app's status shows a failure that concerned one event.
WARNING_S = 60


async def pause(seconds: float | None, *events: asyncio.Event) -> None:
    """Wait that long, or until one of the events is set."""
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


class Running:
    """The events that one trigger has taken and not yet settled."""

    def __init__(self, invoker: Invoker, beside: "Running | None" = None) -> None:
        self.invoker = invoker
        self._peers: list[Running] = beside._peers if beside is not None else []
        self._peers.append(self)
        self._tasks: set[asyncio.Task[None]] = set()
        self._fell = asyncio.Event()
        self._awaited = 0
        self._error = self._warning = ""
        self._warning_ends: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if len(self._tasks) <= self._awaited:
            self._fell.set()

    async def at_most(self, count: int) -> None:
        self._awaited = count
        while len(self._tasks) > count:
            self._fell.clear()
            await self._fell.wait()

    def report(self, error: str) -> None:
        """Say why the source cannot be read or, with "", that it can again."""
        if error != self._error:
            self._error = error
            self._show(error)

    def warn(self, warning: str) -> None:
        """Say that a renewal or settlement failed. The next good poll does not take this back."""
        if self._warning_ends is not None:
            self._warning_ends.cancel()
        self._warning_ends = asyncio.get_running_loop().call_later(WARNING_S, self._end_warning)
        if warning != self._warning:
            self._warning = warning
            self._show(warning)

    def _end_warning(self) -> None:
        self._warning = ""
        self._show("")

    def _show(self, latest: str) -> None:
        # A trigger may have several loops, and is well only when all of them are.
        others = (peer._error or peer._warning for peer in self._peers)
        self.invoker.report(latest or next(filter(None, others), ""))

    async def repeat(
        self, step: Callable[[], Awaitable[None]], unfinished: Callable[[], bool] = bool
    ) -> None:
        """Take steps, through any failure, until told to stop and no longer `unfinished`.

        Then wait for what they started.
        """
        stopping, delay_s = self.invoker.stopping, 0.1
        try:
            while not stopping.is_set() or unfinished():
                try:
                    await step()
                    self.report("")
                    delay_s = 0.1
                    continue
                except SourceUnavailable as error:
                    self.report(str(error))
                except Exception as error:
                    log.exception("A trigger failed, and will go on listening")
                    self.report(f"The trigger failed with {type(error).__name__}; see the log.")
                cut_short_by = asyncio.Event() if stopping.is_set() else stopping
                await pause(delay_s * random.uniform(0.8, 1.2), cut_short_by)
                delay_s = min(delay_s * 2, LONGEST_RETRY_S)
            await self.at_most(0)
        finally:
            for task in self._tasks:
                task.cancel()

    async def settle(self, action: Callable[[], Awaitable[object]], patience_s: float) -> None:
        """Record an event's outcome, through an outage. Failing that, the event will run again."""
        start_s = time.monotonic()
        while True:
            try:
                await action()
                return
            except SourceUnavailable as error:
                self.report(str(error))
                leaving = self.invoker.stopping.is_set()
                if time.monotonic() - start_s >= (LEAVING_PATIENCE_S if leaving else patience_s):
                    self.warn(f"An event could not be settled, and will run again. {error}")
                    return
            await asyncio.sleep(0.5)
