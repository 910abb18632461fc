"""A share of a process's CPU time, so that no tenant's input can take all of it."""

import asyncio
import math
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar

# Of one core. The controller gives this to each app's passes, and to reading each host's or
# monitor's messages. A monitor gives it to each app's polls.
SHARE = 0.1
BURST_S = 0.2  # of CPU time that may be saved up

T = TypeVar("T")


class CpuBudget:
    """A token bucket of CPU time. Its user waits until `ready_s` before it spends more."""

    def __init__(self) -> None:
        self.ready_s = -math.inf  # when what was spent is made up for

    def charge(self, cpu_s: float, now_s: float) -> None:
        self.ready_s = max(self.ready_s, now_s - BURST_S / SHARE) + cpu_s / SHARE

    @types.coroutine
    def run(self, work: Coroutine[Any, Any, T], cpu: Callable[[], float]) -> Generator[Any, Any, T]:
        """Await `work`, charging each step between two of its awaits, and pausing while in debt.

        Pausing only between polls would not do: a server can answer all of an app's at once.
        """
        now = asyncio.get_running_loop().time
        error: BaseException | None = None
        while True:
            began_s = cpu()
            try:
                awaited = work.send(None) if error is None else work.throw(error)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                self.charge(cpu() - began_s, now())
            try:
                error = None
                yield awaited
                while (owed_s := self.ready_s - now()) > 0:
                    yield from asyncio.sleep(owed_s + 0.001).__await__()
            except BaseException as thrown:  # a cancellation, which `work` must see
                error = thrown
