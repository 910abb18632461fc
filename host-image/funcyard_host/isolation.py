"""Finding the event that kills a worker, so that the events beside it are not blamed.

When a worker dies under several events, nothing says which of them did it. Events that fail
together are also delivered again together, so counting a failure for each would send them all to
poison. So the sources are told nothing. Each of those events becomes a suspect, and runs again in
this instance while its lease is still held:

1. One worker is reserved. It gets no new events, and finishes those that it has.
2. The suspects run on it one at a time. Other events go to the other workers, or wait.
3. A suspect under which the worker dies again has failed. It is remembered, so that its later
   attempts are suspects from the start and interrupt nothing else.

HTTP requests and timers are not held back, as their callers and clocks cannot wait.
"""

import asyncio
from collections import deque
from collections.abc import Hashable
from typing import Protocol

from funcyard_host.worker import Worker

# A culprit is forgotten after this long, since its attempts may have ended on another instance.
_REMEMBERED_S = 600


class Waiting(Protocol):
    """An event's call that has yet to be given a worker."""

    def start_on(self, worker: Worker) -> None: ...


class Isolation:
    """The queues of events that wait while suspects are tried, and the worker reserved for that."""

    def __init__(self, workers: list[Worker]) -> None:
        self.active = False
        """While this is false, an event goes straight to its worker."""
        self.culprits: set[Hashable] = set()
        """Events that have lately killed a worker with no other event on it."""
        self._workers = workers
        self._suspects: deque[Waiting] = deque()
        self._others: deque[Waiting] = deque()
        self._alone: Waiting | None = None  # the suspect that is running
        self._reserved: Worker | None = None

    def enqueue(self, call: Waiting, *, suspect: bool) -> None:
        (self._suspects if suspect else self._others).append(call)
        self.active = True
        self.advance()

    def remember(self, culprit: Hashable) -> None:
        self.culprits.add(culprit)
        asyncio.get_running_loop().call_later(_REMEMBERED_S, self.culprits.discard, culprit)

    def ended(self, call: Waiting) -> None:
        """An event has left its worker, which may make room for a suspect."""
        if call is self._alone:
            self._alone = None
        # Later, so that all the suspects of one crash are known before other events start.
        asyncio.get_running_loop().call_soon(self.advance)

    def advance(self) -> None:
        """Start whatever may start now."""
        if self._alone is None:
            self._reserved = None
            if self._suspects:
                worker = min(self._workers, key=lambda each: (each.events, not each.available))
                self._reserved = worker
                if worker.available and not worker.events:
                    self._alone = self._suspects.popleft()
                    self._alone.start_on(worker)
        free = [each for each in self._workers if each.available and each is not self._reserved]
        while self._others and free:
            self._others.popleft().start_on(min(free, key=lambda each: each.load))
        self.active = bool(self._reserved or self._others)
