"""Running a function that is not HTTP on the admin API's request."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from funcyard_core.errors import AppConfigError, SourceUnavailable
from funcyard_core.sources.base import Event, RunsManually
from funcyard_core.sources.payloads import is_binary, json_value, payload
from funcyard_host.calls import Runtime
from funcyard_host.event_call import EventCall
from funcyard_host.function import Function
from funcyard_host.logs import ERROR
from funcyard_host.metadata import TIMER, WARMUP


class _ManualListener:
    """Runs one event that no source holds, so nothing tries it again."""

    def __init__(self, runtime: Runtime, function: Function) -> None:
        self.stopping = asyncio.Event()
        self._runtime, self._function = runtime, function

    async def run(self, event: Event) -> bool:
        return await EventCall(self._runtime, self._function, event).run()

    def report(self, error: str) -> None:
        name = self._function.name
        text = f"'Functions.{name}' cannot be run on this input: {error}"
        self._runtime.logs.write(ERROR, self._function.category, text, name, 0)


async def run_manually(
    runtime: Runtime,
    function: Function,
    given: object,
    schedule_status: Callable[[str], Awaitable[Any]],
) -> None:
    listener, spec = _ManualListener(runtime, function), function.spec
    if spec.kind == TIMER:
        status = await schedule_status(function.name)
        tick = {"Schedule": {"AdjustForDST": True}, "ScheduleStatus": status, "IsPastDue": False}
        await listener.run(Event(json_value(tick), {}))
        return
    text = (given or "") if isinstance(given, str | None) else msgspec.json.encode(given).decode()
    if spec.kind != WARMUP:
        try:
            # A trigger of its own, since a disabled function has none.
            async with contextlib.aclosing(function.open_trigger()) as trigger:
                if isinstance(trigger, RunsManually):
                    await trigger.run_manually(listener, text)
                    return
        except (AppConfigError, SourceUnavailable, ValueError) as error:
            listener.report(str(error))
            return
    await listener.run(Event(payload(text.encode(), is_binary(spec.trigger)), {}))
