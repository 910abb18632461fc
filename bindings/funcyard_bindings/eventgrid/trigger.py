"""The Event Grid trigger: from a delivery's events to calls of the function."""

import asyncio
from collections.abc import Sequence

from funcyard_bindings.batches import batch, takes_batches
from funcyard_bindings.contract import Binding, Event, Invoker, Trigger
from funcyard_bindings.event_grid_protocol import GridEvent, parse_events
from funcyard_bindings.payloads import is_binary
from funcyard_core.values import Kind, Value

# For one delivery. Azure starts a call for every event at once, which can be thousands.
MAX_CONCURRENT_CALLS = 100


class EventGridTrigger(Trigger):
    """One function's trigger. It listens to nothing: the webhook calls `deliver`."""

    def __init__(self, binding: Binding) -> None:
        self._many = takes_batches(binding)
        as_text = str(binding.get("datatype", "")).lower() == "string"
        self._kind: Kind = "bytes" if is_binary(binding) else "string" if as_text else "json"

    async def deliver(self, invoker: Invoker, events: Sequence[GridEvent]) -> bool:
        """Run every event, even after one has failed. True if all of them succeeded."""
        if self._many:
            return (await invoker.run(self._batch(events))).succeeded
        waiting = iter(events)

        async def run_in_turn() -> bool:
            outcomes = [await invoker.run(self._single(event)) for event in waiting]
            return all(outcome.succeeded for outcome in outcomes)

        turns = (run_in_turn() for _ in events[:MAX_CONCURRENT_CALLS])
        return all(await asyncio.gather(*turns))

    async def run_manually(self, invoker: Invoker, text: str) -> None:
        await self.deliver(invoker, parse_events(text.encode()))

    def _single(self, event: GridEvent) -> Event:
        return Event(Value(self._kind, event.text), {"data": event.fields.get("data")})

    def _batch(self, events: Sequence[GridEvent]) -> Event:
        if self._kind == "json":
            value = Value("json", b"[%s]" % b",".join(event.text for event in events))
        else:
            value = batch([self._single(event) for event in events]).value
        # Unlike other triggers' batches, this one's metadata keeps its name: no `dataArray`.
        return Event(value, {"data": [event.fields.get("data") for event in events]})
