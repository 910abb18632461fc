"""The admin API's drain, drain/status and resume.

A drain stops the listeners of the instance that answers, and the controller replaces that instance
if events wait. The caller's next request may so reach another instance, which is why drain/status
and resume also go to the controller: it knows every drained instance of the app.
"""

from collections.abc import Awaitable, Callable

from funcyard_core.wire.control import DrainStatus
from funcyard_host.function import Function
from funcyard_host.triggers import Triggers


async def _no_controller(resume: bool) -> DrainStatus | None:
    return None


class DrainMode:
    def __init__(self, functions: list[Function], triggers: Triggers) -> None:
        self.ask_controller: Callable[[bool], Awaitable[DrainStatus | None]] = _no_controller
        self._functions = functions
        self._triggers = triggers

    def own_status(self) -> DrainStatus | None:
        """None unless this instance is drained."""
        if not self._triggers.paused:
            return None
        active = sum(function.active for function in self._functions)
        state = "InProgress" if active or self._triggers.tasks else "Completed"
        return DrainStatus(state=state, outstanding_invocations=active)

    async def status(self) -> DrainStatus:
        if (own := self.own_status()) and own.state == "InProgress":
            return own
        if status := await self.ask_controller(False) or own:
            return status
        active = sum(function.active for function in self._functions)
        return DrainStatus(state="Disabled", outstanding_invocations=active)

    async def resume(self) -> None:
        self._triggers.listen()
        await self.ask_controller(True)
