"""The monitor's event loop, which holds the libraries that read an app's sources to its share."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

from funcyard_core.cpu_budget import CpuBudget

# A look-up takes a thread until the name's DNS server answers, and cannot be cancelled.
THREADS = 128
LOOKUPS_PER_APP = 2

T = TypeVar("T")


class AppShare:
    """What one app may take of the monitor: CPU time, and threads for looking up names."""

    def __init__(self, cpu: Callable[[], float]) -> None:
        self.lookups = asyncio.Semaphore(LOOKUPS_PER_APP)
        self._budget = CpuBudget()
        self._cpu = cpu

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work` within this share. On an EventLoop, so do the tasks that it starts."""
        _share.set(self)
        return await self._budget.run(work, self._cpu)


_share: ContextVar[AppShare | None] = ContextVar("share", default=None)


class EventLoop(asyncio.SelectorEventLoop):
    """The standard loop, which the address guard needs, with each app held to its AppShare."""

    def __init__(self) -> None:
        super().__init__()
        self.set_default_executor(ThreadPoolExecutor(THREADS))

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        if (share := _share.get()) is None:
            return super().create_task(coro, **options)
        task = super().create_task(share.run(coro), **options)
        # If the task is cancelled before its first step, nothing else would end the coroutine.
        task.add_done_callback(lambda _: coro.close())
        return task

    async def getaddrinfo(self, *arguments: Any, **options: Any) -> Any:
        if (share := _share.get()) is None:
            return await super().getaddrinfo(*arguments, **options)

        def finished(lookup: asyncio.Task[Any]) -> None:
            share.lookups.release()
            if not lookup.cancelled():
                lookup.exception()  # or asyncio would log a failure that the caller gave up on

        await share.lookups.acquire()
        lookup = self.create_task(super().getaddrinfo(*arguments, **options))
        lookup.add_done_callback(finished)
        return await asyncio.shield(lookup)
