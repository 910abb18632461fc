"""A call by any trigger but HTTP."""

import asyncio
from time import monotonic
from typing import Any

from funcyard_core.sources.base import Event
from funcyard_core.values import Value
from funcyard_core.wire import worker as wire
from funcyard_host import expressions
from funcyard_host.calls import Call, Runtime
from funcyard_host.function import Function
from funcyard_host.logs import INFORMATION
from funcyard_host.metadata import TIMER
from funcyard_host.worker import Worker


class EventCall(Call):
    """A call by any trigger but HTTP. `done` resolves to whether it succeeded."""

    def __init__(self, runtime: Runtime, function: Function, event: Event) -> None:
        super().__init__(runtime, function)
        self.done: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._value = event.value
        self._metadata = event.metadata
        self._trace: dict[str, str] = {}
        if function.spec.kind == TIMER:
            self.success_level = INFORMATION
        elif fields := expressions.payload_fields(event.value):
            self._metadata = dict(event.metadata)
            expressions.merge(self._metadata, fields)

    def metadata(self) -> dict[str, Any]:
        return self._metadata

    def trace_headers(self) -> dict[str, str]:
        return self._trace

    def send_to(self, worker: Worker) -> None:
        function = self.function
        invocation, blob = self.invocation([(function.spec.trigger["name"], self._value)])
        invocation.metadata = self._metadata
        self.sent_s = monotonic()
        worker.begin(self, wire.Invoke(self.id, function.name, invocation), blob)

    def succeeded(self, result: wire.Result, outputs: dict[str, Value], body: bytes) -> None:
        self.account()
        self._finish(True)

    def failed(self, error: str, *, ours: bool) -> None:
        self._finish(False)

    def _finish(self, success: bool) -> None:
        if not self.done.done():
            self.done.set_result(success)


async def run_event(runtime: Runtime, function: Function, event: Event) -> bool:
    call = EventCall(runtime, function, event)
    call.begin()
    return await call.done
