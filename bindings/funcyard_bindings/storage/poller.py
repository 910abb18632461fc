"""A Storage queue as a source for the delivery loop. The queue and blob triggers both use it.

A message is taken under a short lease, which is renewed while it runs. The roles that Microsoft
recommends for a trigger do not permit renewal, so that right is tried before the first batch.
Without it, messages are taken under Azure's own long lease.

Storage counts every delivery, so a crash or a hand-back costs a message an attempt.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from funcyard_bindings.contract import BindingContext, Outcome
from funcyard_bindings.delivery.heartbeat import RENEWALS_A_LEASE
from funcyard_bindings.delivery.loop import deliver
from funcyard_bindings.delivery.policy import Attempts, HandBack, Rules
from funcyard_bindings.delivery.running import Running, log
from funcyard_bindings.delivery.source import PollDelay, Source
from funcyard_bindings.options import lease_s, shared
from funcyard_bindings.storage.queue_client import Message, NotPermitted, Queue

SHORTEST_POLL_S = 0.1
LONGEST_POLL_S = 1.0
AZURE_LEASE_S = 600


@dataclass(frozen=True)
class Polling:
    batch_size: int
    threshold: int  # a batch is fetched whenever no more than this many are running
    max_attempts: int
    longest_poll_s: float = LONGEST_POLL_S
    retry_delay_s: int = 0


def wake_pollers(context: BindingContext, queue: Queue) -> None:
    """Have this instance's listeners on a queue poll now, because it has just sent to it."""
    for changed in context.shared.get((queue.client.account.url, queue.name), ()):
        changed.set()


class Poller(Source[Message]):
    """A listener on one queue.

    `poison` stores a message elsewhere, before it is deleted. It is None for a queue that has no
    poison queue, such as a poison queue.
    """

    def __init__(
        self,
        context: BindingContext,
        queue: Queue,
        polling: Polling,
        running: Running,
        run: Callable[[Message], Awaitable[Outcome]],
        poison: Callable[[Message], Awaitable[None]] | None,
    ) -> None:
        self._context, self._queue, self._polling = context, queue, polling
        self._run, self._store_poison = run, poison
        self._renewable = True
        self._rights_due_s = 0.0  # when to try the right to renew again
        self._held: dict[str, Message] = {}
        self.poll_delay = PollDelay(SHORTEST_POLL_S, polling.longest_poll_s)
        super().__init__(queue.name, running, self._rules(), lease_s(context))

    async def listen(self) -> None:
        key = (self._queue.client.account.url, self._queue.name)
        listeners: set[asyncio.Event] = shared(self._context, key, set)
        listeners.add(self.changed)
        try:
            await deliver(self)
        finally:
            listeners.discard(self.changed)

    def room(self, held: int) -> int:
        return self._polling.batch_size if held <= self._polling.threshold else 0

    async def take(self, room: int) -> list[Message]:
        taken = []
        for message in await self._receive(room) if room else ():
            if held := self._held.get(message.id):
                # Its lease lapsed in an outage while it ran here. Carry on under the new one.
                held.pop_receipt = message.pop_receipt
            else:
                self._held[message.id] = message
                taken.append(message)
        return taken

    def attempts(self, message: Message) -> Attempts:
        return Attempts(message.dequeue_count - 1)

    def run(self, messages: Sequence[Message]) -> Awaitable[Outcome]:
        return self._run(messages[0])

    async def renew(self, messages: Sequence[Message]) -> None:
        for result in await asyncio.gather(*map(self._renew, messages), return_exceptions=True):
            if isinstance(result, NotPermitted):  # asking again within seconds would not help
                self.running.warn(f"A message may run twice if it outlasts its lease. {result}")
            elif result is not None:
                raise result

    async def complete(self, message: Message) -> None:
        message.settling = True
        if not await self._queue.delete(message):
            self._lost(message)

    async def retry(self, message: Message, attempts: Attempts) -> None:
        # With no poison queue the attempts never end, so they are as far apart as on Azure.
        delay_s = self._polling.retry_delay_s if self._store_poison else AZURE_LEASE_S
        await self._release(message, delay_s)

    async def hand_back(self, message: Message) -> None:
        await self._release(message, 0)

    async def poison(self, message: Message) -> None:
        assert self._store_poison is not None, "the rules name no limit without a poison queue"
        await self._store_poison(message)
        await self.running.settle(lambda: self.complete(message), 2 * self.lease_s)

    async def postpone(self, message: Message, attempts: Attempts) -> bool:
        await self._release(message, int(self.lease_s))
        return True

    def forget(self, message: Message) -> None:
        if self._held.get(message.id) is message:
            del self._held[message.id]

    def _rules(self) -> Rules:
        limit = self._polling.max_attempts if self._store_poison else None
        cost = HandBack.COSTS_AN_ATTEMPT if limit else HandBack.FREE
        return Rules(limit, cost if self._renewable else HandBack.IMPOSSIBLE)

    def _set_renewable(self, renewable: bool) -> None:
        self._renewable = renewable
        self.rules = self._rules()

    @property
    def _visibility_s(self) -> int:
        return int(self.lease_s if self._renewable else max(self.lease_s, AZURE_LEASE_S))

    async def _receive(self, count: int) -> list[Message]:
        queue = self._queue
        if (now_s := time.monotonic()) < self._rights_due_s:
            return await queue.receive(count, self._visibility_s)
        self._set_renewable(await queue.may_hide())
        messages = await queue.receive(count, self._visibility_s)
        # A wrong key is refused just as a missing right is, so warn only once `receive` has worked.
        if not self._renewable and not self._rights_due_s:
            log.warning(
                "The connection of %s may not update messages. As on Azure, one that fails returns "
                "after %d s, and one that runs for longer may run twice. To avoid both, give it "
                "the role Storage Queue Data Contributor.",
                queue.name,
                self._visibility_s,
            )
        self._rights_due_s = now_s + AZURE_LEASE_S
        return messages

    async def _renew(self, message: Message) -> None:
        # Under Azure's long lease, the renewal that will be refused is due much later.
        due_s = message.taken_s + self._visibility_s / RENEWALS_A_LEASE
        if not message.settling and time.monotonic() >= due_s:
            await self._hide(message, self._visibility_s)

    async def _release(self, message: Message, delay_s: int) -> None:
        message.settling = True
        self.forget(message)  # first, so that a poll which sees it again runs it again
        await self._hide(message, delay_s)
        self.changed.set()

    async def _hide(self, message: Message, seconds: int) -> None:
        try:
            if not await self._queue.hide(message, seconds):
                self._lost(message)
        except NotPermitted:
            self._set_renewable(False)
            raise

    def _lost(self, message: Message) -> None:
        """Log it once. It is not in the status: a function may delete or update its own message."""
        if not message.lost:
            message.lost = True
            log.warning(
                "Message %s of %s is no longer this instance's, and may run again. Its lease "
                "lapsed, it expired, or something else changed or deleted it.",
                message.id,
                self._queue.name,
            )
