"""Measuring an app's event sources, asleep or awake. Each is polled in a task of its own."""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from funcyard_bindings import registry
from funcyard_bindings.contract import BindingContext, Monitor
from funcyard_controller.context import Context, backoff_s, describe, log
from funcyard_controller.cpu_budget import CpuBudget
from funcyard_controller.driver import FunctionApp
from funcyard_controller.revisions import Release, trigger_type
from funcyard_core.errors import AppConfigError, SourceUnavailable
from funcyard_core.wire.control import FunctionInfo, clip

POLL_S = 1.25  # leaves a placeholder time to load the app within 2 s of a message
BEAT_S = POLL_S / 5  # polls keep to this beat, since a process pays for each time that it wakes
POLL_TIMEOUT_S = 20
OVERDUE_S = 2  # while a poll takes longer, the last reading is too old to scale in on
BLIND_S = 10  # a source that stays unreadable this long is left to an instance, which may reach it
MAX_WATCHED = 200


@dataclass
class Watch:
    backlog: int | None = None  # None until it is read, and while it cannot be
    target: int = 1
    error: str = ""
    blind: bool = False
    counts_running: bool = True

    def events(self, running: int) -> int:
        waiting = self.backlog or 0
        return max(waiting, running) if self.counts_running else waiting + running


class Watcher:
    def __init__(
        self, context: Context, app: FunctionApp, release: Release, changed: Callable[[], None]
    ) -> None:
        # A function that is disabled, broken or unsupported runs nowhere, so it has no demand.
        functions = release.event_functions
        self.watches = {function.name: Watch() for function in functions}
        self._changed = changed
        self._asked_s: dict[str, float] = {}  # by function, while a poll is under way
        self._name = f"{app.namespace}/{app.name}"
        for function in functions[MAX_WATCHED:]:
            error = f"Only {MAX_WATCHED} event sources are watched for one app. Split the app."
            self.watches[function.name] = Watch(error=error, blind=True)
        self._budget, self._cpu = CpuBudget(), context.cpu
        self._task = None
        if functions:
            source = registry.Extensions(
                BindingContext(
                    app=self._name,
                    instance="",
                    settings=release.settings,
                    extensions=release.info.extensions,
                    cores=context.driver.cores(release.shape) if release.shape else 1,
                    identity=lambda: context.driver.workload_identity(app, release.revision),
                    check_address=context.driver.check_address,
                )
            )
            self._task = context.spawn(self._watch_all(functions[:MAX_WATCHED], source))

    def is_overdue(self, function: str, now_s: float) -> bool:
        return now_s - self._asked_s.get(function, now_s) > OVERDUE_S

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel()

    async def _watch_all(self, functions: list[FunctionInfo], source: registry.Extensions) -> None:
        try:
            # If an import fails, opening the trigger reports it.
            with contextlib.suppress(Exception):
                await _preload(frozenset(map(trigger_type, functions)))
            async with asyncio.TaskGroup() as group:
                for function in functions:
                    group.create_task(self._watch_within_budget(function, source))
        finally:
            await _close(source.aclose())

    async def _watch_within_budget(
        self, function: FunctionInfo, source: registry.Extensions
    ) -> None:
        await self._budget.run(self._watch(function, source), self._cpu)

    async def _watch(self, function: FunctionInfo, source: registry.Extensions) -> None:
        loop = asyncio.get_running_loop()
        trigger: Monitor | None = None
        failures, read_s = 0, loop.time()
        # So that a hundred apps do not poll in the same instant for ever.
        await asyncio.sleep(random.uniform(0, POLL_S))
        try:
            while True:
                began_s = self._asked_s[function.name] = loop.time()
                try:
                    trigger = trigger or source.monitor(function.name, function.trigger)
                    async with asyncio.timeout(POLL_TIMEOUT_S):
                        reading = await trigger.read()
                    watch = Watch(
                        reading.events, reading.target, counts_running=reading.counts_running
                    )
                    failures, read_s = 0, loop.time()
                except Exception as error:
                    failures += 1
                    blind = trigger is None or loop.time() - read_s >= BLIND_S
                    watch = Watch(error=self._explain(error, failures), blind=blind)
                del self._asked_s[function.name]
                if watch != self.watches[function.name]:
                    self.watches[function.name] = watch
                    self._changed()
                pause_s = backoff_s(failures, POLL_S, 5) if failures else POLL_S
                next_s = round((began_s + pause_s) / BEAT_S) * BEAT_S
                await asyncio.sleep(max(next_s - loop.time(), POLL_S / 4))
        finally:
            if trigger is not None:
                await _close(trigger.aclose())

    def _explain(self, error: Exception, failures: int) -> str:
        if isinstance(error, SourceUnavailable | AppConfigError):
            return clip(str(error), 500)
        if isinstance(error, TimeoutError):
            return f"Its source did not answer within {POLL_TIMEOUT_S} s."
        if failures == 1:
            log.error("A trigger of %s failed: %s", self._name, type(error).__name__)
        return f"Its source could not be read ({type(error).__name__})."


_loaded: set[str] = set()


async def _preload(types: frozenset[str]) -> None:
    """A client library can take a third of a second to import."""
    if not types <= _loaded:
        await asyncio.to_thread(registry.preload, types)
        _loaded.update(types)


async def _close(closing: Awaitable[None]) -> None:
    try:
        async with asyncio.timeout(2):
            await closing
    except Exception as error:
        log.debug("A source did not close: %s", describe(error))
