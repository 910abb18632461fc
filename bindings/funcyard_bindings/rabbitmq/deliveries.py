"""The messages that one listener has from the broker, and the channels that they came on.

One channel, the current one, takes new messages. When a job on it grows long, the channel starts to
hold its messages (see `subscription`), and a new one takes over the rest of `prefetchCount`.

A lost channel's messages go back to the queue while their jobs run on. If such a message is
delivered here again, it is given to its job, and does not run a second time.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from funcyard_bindings.delivery.running import LONGEST_RETRY_S, WARNING_S, Running, pause
from funcyard_bindings.options import DEFAULT_LEASE_S
from funcyard_bindings.rabbitmq.broker import Broker
from funcyard_bindings.rabbitmq.message import Message
from funcyard_bindings.rabbitmq.subscription import Outcome, Subscription
from funcyard_core.errors import SourceUnavailable

# RabbitMQ 4's quorum queues drop a message that comes back to them more than 20 times, for any
# reason. One that has come back this often is replaced by a copy, which starts at 0.
MOST_RETURNS = 10


@dataclass(eq=False)
class Job:
    """A message, from its delivery until it is settled."""

    subscription: Subscription
    message: Message
    finished: bool = False
    redelivered: asyncio.Event | None = None  # made when its channel is lost


class Deliveries:
    def __init__(
        self,
        broker: Broker,
        queue: str,
        prefetch: int,
        lease_s: int,
        running: Running,
        start: Callable[[Job], None],
    ) -> None:
        self._broker, self._queue, self._prefetch = broker, queue, prefetch
        self._lease_s, self._running, self._start = lease_s, running, start
        self._stopping = running.invoker.stopping
        self._jobs: dict[Subscription, dict[int, Job]] = {}  # by delivery tag, oldest first
        self._current: Subscription | None = None
        self._orphans: dict[Hashable, list[Job]] = {}  # of lost channels, by message
        self._oldest: Job | None = None  # on the current channel, at the last check
        self._check_s, self._last_loss_s = 0.0, -math.inf
        self._changed = asyncio.Event()
        self._subscribing = asyncio.Lock()

    def unsettled(self) -> bool:
        return bool(self._orphans) or any(self._jobs.values())

    async def step(self) -> None:
        """Bring the channels in line with the jobs, and wait for the next reason to."""
        self._changed.clear()
        stopping = self._stopping.is_set()
        if time.monotonic() >= self._check_s:
            # Two checks come within a minute, the shortest consumer_timeout that RabbitMQ supports.
            self._check_s = time.monotonic() + min(self._lease_s, DEFAULT_LEASE_S) / 3
            await self._hold_long_jobs()
        await self._close_unused()
        await self._subscribe()
        self._running.report("")
        wait_s = self._check_s - time.monotonic()
        await pause(wait_s, self._changed, *([] if stopping else [self._stopping]))

    async def settle(self, job: Job, outcome: Outcome) -> None:
        job.finished = True
        while job.subscription.loss is None or await self.still_ours(job):
            subscription = job.subscription
            if subscription.holding or outcome is Outcome.HANDED_BACK:
                # Or the place that this frees would be filled on a channel that should empty.
                with contextlib.suppress(SourceUnavailable):  # the next step reports it
                    await self._subscribe()
                if job.subscription is not subscription:
                    continue
            with contextlib.suppress(SourceUnavailable):  # the channel is lost: see the loop
                await subscription.settle(job.message.tag, outcome)
                return

    async def still_ours(self, job: Job) -> bool:
        """If its channel is lost, wait a lease for the message to be delivered here again."""
        while job.subscription.loss is not None and job.redelivered is not None:
            await pause(self._lease_s, job.redelivered, self._stopping)
            if not job.redelivered.is_set():
                self._running.warn(
                    f"A message could not be settled, and may run again. {job.subscription.loss}"
                )
                return False
            job.redelivered.clear()
        return True

    def forget(self, job: Job) -> None:
        subscription = job.subscription
        self._jobs.get(subscription, {}).pop(job.message.tag, None)
        if subscription.loss is not None:
            self._take_orphan(job.message, job)
        if subscription is not self._current or self._stopping.is_set():
            self._changed.set()

    async def close(self) -> None:
        for subscription in list(self._jobs):
            try:
                await subscription.close()
                if subscription.loss is not None:
                    raise subscription.loss
            except SourceUnavailable as error:
                self._running.warn(f"The last messages may run again. {error}")

    def _delivered(self, subscription: Subscription, message: Message) -> None:
        job = None
        if self._orphans and message.redelivered and message.returns < MOST_RETURNS:
            job = self._take_orphan(message)
        if job is not None and job.redelivered is not None:
            job.subscription, job.message = subscription, message
            job.redelivered.set()
        else:
            job = Job(subscription, message)
            self._start(job)
        self._jobs[subscription][message.tag] = job

    def _take_orphan(self, message: Message, job: Job | None = None) -> Job | None:
        """That job, or the first of those with such a message."""
        identity = message.identity()
        alike = self._orphans.get(identity, [])
        if (job := job or next(iter(alike), None)) in alike:
            alike.remove(job)
            if not alike:
                del self._orphans[identity]
        return job

    def _lost(self, subscription: Subscription) -> None:
        jobs = self._jobs.get(subscription, {})
        for job in jobs.values():
            job.redelivered = job.redelivered or asyncio.Event()
            job.redelivered.clear()
            self._orphans.setdefault(job.message.identity(), []).append(job)
        jobs.clear()
        if subscription is self._current:
            self._current = None
        self._changed.set()

    async def _hold_long_jobs(self) -> None:
        """A job is long if it was already there at the last check."""
        async with self._subscribing:
            current = self._current
            oldest = next(iter(self._jobs[current].values()), None) if current else None
            if oldest is not None and oldest is self._oldest:
                self._current = None
            self._oldest = oldest
            for subscription in list(self._jobs):
                if subscription is not self._current:
                    with contextlib.suppress(SourceUnavailable):  # reported as the channel's loss
                        await subscription.hold()

    async def _close_unused(self) -> None:
        """Raises the loss of a channel, so that it shows in the log and the status."""
        loss = None
        for subscription, jobs in list(self._jobs.items()):
            if subscription.loss or (subscription.holding and not (jobs or subscription.consuming)):
                del self._jobs[subscription]
                loss = (subscription.capacity and subscription.loss) or loss
                await subscription.close()
        if loss:
            last_loss_s, self._last_loss_s = self._last_loss_s, time.monotonic()
            if self._last_loss_s - last_loss_s < WARNING_S:
                self._running.warn(f"It keeps losing its channel, so messages may repeat. {loss}")
                await pause(min(LONGEST_RETRY_S, self._lease_s / 20), self._stopping)
            raise loss

    async def _subscribe(self) -> None:
        """Give the current channel the room that long jobs leave, and stop the others."""
        async with self._subscribing:
            held = (jobs for each, jobs in self._jobs.items() if each is not self._current)
            room = self._prefetch - sum(not job.finished for jobs in held for job in jobs.values())
            if room > 0 and not self._stopping.is_set():
                current = self._current or await self._open()
                if room > current.capacity:
                    await current.consume(room - current.capacity)
            # The old consumer stays until there is a new one: a queue may be deleted with its last.
            stopping = self._stopping.is_set()
            for each in list(self._jobs):
                if not each.loss and (stopping or self._current not in (None, each)):
                    await each.cancel()

    async def _open(self) -> Subscription:
        async with self._broker.using(self._queue):
            channel = await self._broker.new_channel()
        self._current = Subscription(
            self._broker, self._queue, channel, self._delivered, self._lost
        )
        self._jobs[self._current] = {}
        return self._current
