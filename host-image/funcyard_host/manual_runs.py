"""Running a function that is not HTTP on the admin API's request."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from funcyard_bindings.batches import batch, takes_batches
from funcyard_bindings.contract import Event, RunsManually
from funcyard_bindings.payloads import is_binary, json_value, payload
from funcyard_core.errors import AppConfigError, SourceUnavailable
from funcyard_host.calls import Runtime
from funcyard_host.direct_invoker import DirectInvoker
from funcyard_host.function import Function
from funcyard_host.metadata import TIMER, WARMUP


async def run_manually(
    runtime: Runtime,
    function: Function,
    given: object,
    schedule_status: Callable[[str], Awaitable[Any]],
) -> None:
    invoker, spec = DirectInvoker(runtime, function), function.spec
    if spec.kind == TIMER:
        status = await schedule_status(function.name)
        tick = {"Schedule": {"AdjustForDST": True}, "ScheduleStatus": status, "IsPastDue": False}
        await invoker.run(Event(json_value(tick), {}))
        return
    text = (given or "") if isinstance(given, str | None) else msgspec.json.encode(given).decode()
    if spec.kind != WARMUP:
        try:
            # A trigger of its own, since a disabled function has none.
            async with contextlib.aclosing(function.open_trigger()) as trigger:
                if isinstance(trigger, RunsManually):
                    await trigger.run_manually(invoker, text)
                    return
        except (AppConfigError, SourceUnavailable, ValueError) as error:
            invoker.report(str(error))
            return
    event = Event(payload(text.encode(), is_binary(spec.trigger)), {})
    # Text may be a JSON array, and so a batch by itself. Bytes cannot.
    is_one_of_a_batch = takes_batches(spec.trigger) and is_binary(spec.trigger)
    await invoker.run(batch([event]) if is_one_of_a_batch else event)
