"""The monitor's event loop, on which one app's slow names cannot hold up another's look-ups."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

# A look-up takes a thread until the name's DNS server answers, and cannot be cancelled.
THREADS = 128
LOOKUPS_PER_APP = 2

_turns: ContextVar[asyncio.Semaphore | None] = ContextVar("turns", default=None)


def limit_lookups() -> None:
    """Make the calling task, and the tasks that it starts, share LOOKUPS_PER_APP threads."""
    _turns.set(asyncio.Semaphore(LOOKUPS_PER_APP))


class EventLoop(asyncio.SelectorEventLoop):
    """The standard loop, which the address guard needs, with a limit on each app's look-ups."""

    def __init__(self) -> None:
        super().__init__()
        self.set_default_executor(ThreadPoolExecutor(THREADS))

    async def getaddrinfo(self, *arguments: Any, **options: Any) -> Any:
        if (turns := _turns.get()) is None:
            return await super().getaddrinfo(*arguments, **options)

        def finished(lookup: asyncio.Task[Any]) -> None:
            turns.release()
            if not lookup.cancelled():
                lookup.exception()  # or asyncio would log a failure that the caller gave up on

        await turns.acquire()
        lookup = self.create_task(super().getaddrinfo(*arguments, **options))
        lookup.add_done_callback(finished)
        return await asyncio.shield(lookup)
