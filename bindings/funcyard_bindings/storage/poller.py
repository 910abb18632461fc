"""Taking a Storage queue's messages in batches, for the queue trigger and the blob trigger.

A message is taken under a short lease, which is renewed while it runs. The roles that Microsoft
recommends for a trigger do not permit renewal, so that right is tried before the first batch.
Without it, messages are taken under Azure's own long lease.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from funcyard_bindings.contract import BindingContext
from funcyard_bindings.delivery.heartbeat import Heartbeat
from funcyard_bindings.delivery.running import Running, log, pause
from funcyard_bindings.options import lease_s, shared
from funcyard_bindings.storage.queue_client import Message, NotPermitted, Queue
from funcyard_core.errors import SourceUnavailable

SHORTEST_POLL_S = 0.1
LONGEST_POLL_S = 1.0
AZURE_LEASE_S = 600


class Unreadable(Exception):
    """No further attempt could make an event of this message."""


@dataclass(frozen=True)
class Polling:
    batch_size: int
    threshold: int  # a batch is fetched whenever no more than this many are running
    max_attempts: int
    longest_poll_s: float = LONGEST_POLL_S
    retry_delay_s: int = 0


def _sleepers(context: BindingContext, queue: Queue) -> set[asyncio.Event]:
    return shared(context, (queue.client.account.url, queue.name), set)


def wake_pollers(context: BindingContext, queue: Queue) -> None:
    for sent in context.shared.get((queue.client.account.url, queue.name), ()):
        sent.set()


class Poller:
    def __init__(
        self,
        context: BindingContext,
        queue: Queue,
        polling: Polling,
        running: Running,
        run: Callable[[Message], Awaitable[bool]],
        poison: Callable[[Message], Awaitable[None]] | None,
    ) -> None:
        self._context, self._queue, self._polling = context, queue, polling
        self._run, self._poison = run, poison
        self._stopping = running.invoker.stopping
        self._short_lease_s = lease_s(context)
        self._renewable = True
        self._rights_due_s = 0.0  # when to try the right to renew again
        self._running = running
        self._held: dict[str, Message] = {}
        self._sent = asyncio.Event()
        self._delay_s = SHORTEST_POLL_S

    async def listen(self) -> None:
        _sleepers(self._context, self._queue).add(self._sent)
        try:
            await self._running.repeat(self._poll)
        finally:
            _sleepers(self._context, self._queue).discard(self._sent)

    async def _poll(self) -> None:
        await self._running.at_most(self._polling.threshold)
        if self._stopping.is_set():
            return
        self._sent.clear()
        messages = await self._receive()
        self._running.report("")
        for message in messages:
            if held := self._held.get(message.id):
                # Its lease lapsed in an outage while it ran here. Carry on under the new one.
                held.pop_receipt = message.pop_receipt
            else:
                self._held[message.id] = message
                self._running.start(self._handle(message))
        if messages:
            self._delay_s = SHORTEST_POLL_S
            return
        longest_s = self._polling.longest_poll_s
        delay_s = min(self._delay_s * random.uniform(0.8, 1.2), longest_s)
        await pause(delay_s, self._sent, self._stopping)
        self._delay_s = min(self._delay_s * 2, longest_s)

    @property
    def _lease_s(self) -> int:
        return self._short_lease_s if self._renewable else max(self._short_lease_s, AZURE_LEASE_S)

    async def _receive(self) -> list[Message]:
        queue = self._queue
        if (now_s := time.monotonic()) < self._rights_due_s:
            return await queue.receive(self._polling.batch_size, self._lease_s)
        self._renewable = await queue.may_hide()
        messages = await queue.receive(self._polling.batch_size, self._lease_s)
        # Only now is the answer kept: a wrong key is refused in the same way.
        if not self._renewable and not self._rights_due_s:
            log.warning(
                "The connection of %s may not update messages. As on Azure, one that fails returns "
                "after %d s, and one that runs for longer may run twice. To avoid both, give it "
                "the role Storage Queue Data Contributor.",
                queue.name,
                self._lease_s,
            )
        self._rights_due_s = now_s + AZURE_LEASE_S
        return messages

    async def _handle(self, message: Message) -> None:
        try:
            # Being fetched used up an attempt, so a message on its last one is run even now. So
            # is one that cannot be handed back.
            leaving = self._stopping.is_set() and self._renewable
            if leaving and message.dequeue_count < self._polling.max_attempts:
                delay_s: int | None = 0
            else:
                with Heartbeat(self._lease_s, lambda: self._renew(message), self._running.warn):
                    delay_s = await self._attempt(message)
            if delay_s is None:
                await self._running.settle(lambda: self._delete(message), 2 * self._short_lease_s)
                return
        finally:
            del self._held[message.id]
        # No longer held, so that a poll which sees it again runs it again.
        try:
            await self._hide(message, delay_s)
        except SourceUnavailable as error:
            self._running.warn(f"A message's next attempt must wait until its lease ends. {error}")
        self._sent.set()

    async def _renew(self, message: Message) -> None:
        try:
            await self._hide(message, self._lease_s)
        except NotPermitted as error:  # asking again within seconds would not help
            self._running.warn(f"A message may run twice if it outlasts its lease. {error}")

    async def _hide(self, message: Message, seconds: int) -> None:
        try:
            if not await self._queue.hide(message, seconds):
                self._lost(message)
        except NotPermitted:
            self._renewable = False
            raise

    async def _delete(self, message: Message) -> None:
        if not await self._queue.delete(message):
            self._lost(message)

    def _lost(self, message: Message) -> None:
        """Not in the app's status, since a function may delete or update its own message."""
        if not message.lost:
            message.lost = True
            log.warning(
                "Message %s of %s is no longer this instance's, and may run again. Its lease "
                "lapsed, it expired, or something else changed or deleted it.",
                message.id,
                self._queue.name,
            )

    async def _attempt(self, message: Message) -> int | None:
        """Seconds until the message's next attempt, or None when it is finished with."""
        attempts_left = self._polling.max_attempts - message.dequeue_count
        try:
            if (attempts_left >= 0 or self._poison is None) and await self._run(message):
                return None
            reason = f"used its {self._polling.max_attempts} attempts"
        except Unreadable as error:
            attempts_left, reason = 0, str(error)
        except SourceUnavailable as error:
            self._running.warn(str(error))
            return self._short_lease_s
        if self._poison is None:
            return AZURE_LEASE_S  # a poison queue has none of its own; Azure waits this long too
        if attempts_left > 0:
            return self._polling.retry_delay_s
        try:
            await self._poison(message)
        except SourceUnavailable as error:
            self._running.warn(f"A message that cannot be made poison stays in its queue. {error}")
            return self._short_lease_s
        log.warning("Message %s of %s %s: it is poison now", message.id, self._queue.name, reason)
        return None
