"""What a host asks of the controller, and the answers that it waits for."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Any

from funcyard_core.errors import SourceUnavailable
from funcyard_core.wire import control

_KEY_TIMEOUT_S = 15
_TIMEOUT_S = 2


class Questions:
    def __init__(self, send: Callable[[control.Message], None]) -> None:
        self._send = send
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    def answered(self, answer: control.Answer) -> None:
        if (waiting := self._waiting.get(answer.id)) and not waiting.done():
            waiting.set_result(answer)

    async def change_key(self, name: str, value: str | None) -> None:
        question = control.ChangeKey(id=next(self._ids), name=name, value=value)
        answer: control.KeyChanged | None = await self._ask(question, _KEY_TIMEOUT_S)
        if error := answer.error if answer else "the controller does not answer. Try again.":
            raise SourceUnavailable(error)

    async def schedule_status(self, function: str) -> dict[str, str] | None:
        """None if the timer does not have `useMonitor`, or the controller is away."""
        question = control.AskTimer(id=next(self._ids), function=function)
        answer: control.TimerAnswer | None = await self._ask(question, _TIMEOUT_S)
        return answer.schedule_status if answer else None

    async def drain_status(self, resume: bool) -> control.DrainStatus | None:
        """None if no instance of the app is drained, or the controller is away."""
        question = control.AskDrain(id=next(self._ids), resume=resume)
        answer: control.DrainAnswer | None = await self._ask(question, _TIMEOUT_S)
        return answer.status if answer else None

    async def _ask(self, question: control.Question, timeout_s: float) -> Any:
        waiting = self._waiting[question.id] = asyncio.get_running_loop().create_future()
        self._send(question)
        try:
            return await asyncio.wait_for(waiting, timeout_s)
        except TimeoutError:
            return None
        finally:
            del self._waiting[question.id]
