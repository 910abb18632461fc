"""Calling a function for a webhook or the admin API."""

from funcyard_bindings.contract import Event, Outcome
from funcyard_host.calls import Runtime
from funcyard_host.event_call import EventCall
from funcyard_host.function import Function
from funcyard_host.logs import ERROR


class DirectInvoker:
    """The Invoker for events that no source holds. If a worker dies, the host runs none again."""

    def __init__(self, runtime: Runtime, function: Function) -> None:
        self.function = function.name
        self.stopping = runtime.draining
        self._runtime, self._function = runtime, function

    async def run(self, event: Event) -> Outcome:
        return await EventCall(self._runtime, self._function, event).run()

    def report(self, error: str) -> None:
        name = self._function.name
        text = f"'Functions.{name}' cannot be run on this input: {error}"
        self._runtime.logs.write(ERROR, self._function.category, text, name, 0)
