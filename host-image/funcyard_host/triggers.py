"""Everything but HTTP that starts a function: listeners, timer ticks and manual runs."""

import asyncio
import logging
from collections.abc import Callable

import msgspec

from funcyard_core.service import spawn
from funcyard_core.sources.base import Event, Trigger
from funcyard_core.values import Value
from funcyard_core.wire.control import Tick, TickState
from funcyard_host.calls import Runtime
from funcyard_host.event_call import run_event
from funcyard_host.function import Function
from funcyard_host.metadata import TIMER

log = logging.getLogger("funcyard.host")

_RELISTEN_S = 5
_MANUAL_TICK = {"Schedule": {"AdjustForDST": True}, "ScheduleStatus": None, "IsPastDue": False}


class _Listener:
    def __init__(self, triggers: "Triggers", function: Function) -> None:
        self.stopping = triggers.stopping
        self._triggers = triggers
        self._function = function

    async def run(self, event: Event) -> bool:
        return await run_event(self._triggers.runtime, self._function, event)

    def report(self, error: str) -> None:
        errors, name = self._triggers.errors, self._function.name
        if error == errors.get(name, ""):
            return
        fields = {"fields": {"function": name}}
        if error:
            errors[name] = error
            log.warning("%s cannot listen: %s", name, error, extra=fields)
        else:
            del errors[name]
            log.info("%s is listening again", name, extra=fields)
        self._triggers.changed()


class Triggers:
    def __init__(
        self, runtime: Runtime, functions: list[Function], changed: Callable[[], None]
    ) -> None:
        self.runtime = runtime
        self.changed = changed
        self.errors: dict[str, str] = {}
        self.ticks: dict[str, TickState] = {}
        self.stopping = asyncio.Event()
        self.stopping.set()
        self.paused = False
        """Whether the admin API has stopped the listeners of an instance that is not leaving."""
        self.tasks: set[asyncio.Task[object]] = set()
        self._functions = {function.name: function for function in functions}

    def listen(self) -> None:
        if not self.stopping.is_set() or self.runtime.draining.is_set():
            return
        self.stopping = asyncio.Event()
        for function in self._functions.values():
            if function.trigger is not None and not function.error:
                self._track(spawn(self._listen(function.trigger, _Listener(self, function))))
        self.paused = False
        self.changed()

    def pause(self) -> None:
        """Stop listening until `listen` is called again. Events already taken are finished."""
        self.stopping.set()
        self.paused = True
        self.changed()

    def run_once(self, function: Function, value: Value) -> asyncio.Task[object]:
        return self._track(spawn(run_event(self.runtime, function, Event(value, {}))))

    def run_manually(self, function: Function, given: object) -> None:
        """Start a function as the admin API asks. `given` is the request's `input`."""
        if function.spec.kind == TIMER:
            value = Value("json", msgspec.json.encode(_MANUAL_TICK))
        elif given is None or isinstance(given, str):
            value = Value("string", (given or "").encode())
        else:
            value = Value("string", msgspec.json.encode(given))
        self.run_once(function, value)

    def tick(self, tick: Tick) -> None:
        function, last = self._functions.get(tick.function), self.ticks.get(tick.function)
        if function is None or (last is not None and tick.scheduled_s <= last.scheduled_s):
            return
        state = self.ticks[tick.function] = TickState(scheduled_s=tick.scheduled_s, running=True)

        def ended(_: object) -> None:
            if self.ticks[tick.function] is state:
                self.ticks[tick.function] = msgspec.structs.replace(state, running=False)
                self.changed()

        payload = Value("json", msgspec.json.encode(tick.payload))
        self.run_once(function, payload).add_done_callback(ended)
        self.changed()

    def _track(self, task: asyncio.Task[object]) -> asyncio.Task[object]:
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    async def _listen(self, trigger: Trigger, listener: _Listener) -> None:
        while not listener.stopping.is_set():
            try:
                await trigger.listen(listener)
            except Exception as error:
                # A fault of ours must not leave a queue unread behind a healthy status.
                listener.report(f"Its listener failed with {type(error).__name__}.")
                log.debug("The listener's failure", exc_info=error)
                await asyncio.sleep(_RELISTEN_S)
