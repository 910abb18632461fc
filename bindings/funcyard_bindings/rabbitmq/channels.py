"""The channels on which one listener consumes, and the messages that it has from each.

One channel, the current one, takes new messages. When a call on it grows long, the channel starts
to hold its messages (see `subscription`), and a new one takes over the rest of `prefetchCount`.

A lost channel's messages go back to the queue while their calls run on. Such a delivery is an
*orphan*. If its message comes here again, the orphan takes it over, so it is not run a second time.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from funcyard_bindings.delivery.policy import FIRST, Attempts
from funcyard_bindings.delivery.running import LONGEST_RETRY_S, WARNING_S, Running, pause
from funcyard_bindings.rabbitmq.broker import Broker
from funcyard_bindings.rabbitmq.message import Message
from funcyard_bindings.rabbitmq.subscription import Settlement, Subscription
from funcyard_core.errors import SourceUnavailable

# RabbitMQ 4's quorum queues drop a message that comes back to them more than 20 times, for any
# reason. One that has come back this often is replaced by a copy, which starts at 0.
MOST_RETURNS = 10
_QUIET_S = 0.2  # with no delivery for this long, none is taken to be on its way


@dataclass(eq=False, slots=True)
class Delivery:
    """A message, from its delivery until it is settled."""

    subscription: Subscription
    message: Message
    attempts: Attempts = FIRST
    finished: bool = False
    abandoned: bool = False  # its channel was lost, and the message did not come here again
    redelivered: asyncio.Event | None = None  # made when its channel is lost

    def __str__(self) -> str:
        return f"with the delivery tag {self.message.tag}"


class Channels:
    """One listener's channels. `arrived` is called with each message that is new to it."""

    def __init__(
        self,
        broker: Broker,
        queue: str,
        prefetch: int,
        lease_s: int,
        running: Running,
        arrived: Callable[[Delivery], None],
    ) -> None:
        self._broker, self._queue, self._prefetch = broker, queue, prefetch
        self._lease_s, self._running, self._arrived = lease_s, running, arrived
        self._stopping = running.invoker.stopping
        self._deliveries: dict[Subscription, dict[int, Delivery]] = {}  # by delivery tag
        self._current: Subscription | None = None
        self._orphans: dict[Hashable, list[Delivery]] = {}  # of lost channels, by message
        self._last_loss_s = -math.inf
        self._room = prefetch  # the most for the current channel; 0 while paused
        self._finished = False
        self._changed = asyncio.Event()
        self._subscribing, self._pausing = asyncio.Lock(), asyncio.Lock()
        self._recently_active = False  # whether a message has come or been settled; see `pause`

    async def keep_subscribed(self) -> None:
        """Open, cancel and close channels as the deliveries require, until `stop_upkeep`."""
        await self._running.repeat(self._step, lambda: not self._finished)

    def stop_upkeep(self) -> None:
        self._finished = True
        self._changed.set()

    async def pause(self) -> None:
        """Take no more messages. On return all that were sent have come, and all acks have gone.

        A quorum queue marks what is on its way to a cancelled consumer as redelivered, which would
        count as a loss. So settlements wait, and the consumer is cancelled once nothing comes.
        """
        async with self._pausing:
            while self._recently_active and self._has_free_place():
                self._recently_active = False
                await asyncio.sleep(_QUIET_S)
            self._room = 0
            await self._subscribe()
        self._changed.set()
        await self.flush()

    def resume(self, room: int) -> None:
        """Let the current channel have that many messages, if the prefetch allows."""
        if room != self._room:
            self._room = room
            self._changed.set()

    async def flush(self) -> None:
        for subscription in list(self._deliveries):
            with contextlib.suppress(SourceUnavailable):  # reported as the channel's loss
                await subscription.flush()

    async def hold(self, long: Sequence[Delivery]) -> None:
        """Put these deliveries, and the others on their channels, beyond `consumer_timeout`."""
        async with self._subscribing:
            for subscription in {delivery.subscription for delivery in long}:
                if subscription is self._current:
                    self._current = None
                    self._changed.set()
                if subscription in self._deliveries:
                    with contextlib.suppress(SourceUnavailable):  # reported as the channel's loss
                        await subscription.hold()

    async def settle(self, delivery: Delivery, how: Settlement) -> None:
        if self._pausing.locked():
            async with self._pausing:
                pass
        delivery.finished = self._recently_active = True
        while delivery.subscription.loss is None or await self.still_ours(delivery):
            subscription = delivery.subscription
            if subscription.holding or how is Settlement.REQUEUE:
                # Cancel this channel's consumer first, or the broker would fill the freed place.
                with contextlib.suppress(SourceUnavailable):  # the next step reports it
                    await self._subscribe()
                if delivery.subscription is not subscription:
                    continue
            with contextlib.suppress(SourceUnavailable):  # the channel is lost; try its successor
                await subscription.settle(delivery.message.tag, how)
                return

    async def still_ours(self, delivery: Delivery) -> bool:
        """Whether it can be settled. If its channel is lost, wait a lease for it to come again."""
        while delivery.subscription.loss is not None and delivery.redelivered is not None:
            await pause(self._lease_s, delivery.redelivered, self._stopping)
            if not delivery.redelivered.is_set():
                delivery.abandoned = True
                loss = delivery.subscription.loss
                self._running.warn(f"A message could not be settled, and may run again. {loss}")
                return False
            delivery.redelivered.clear()
        return True

    def forget(self, delivery: Delivery) -> None:
        subscription = delivery.subscription
        self._deliveries.get(subscription, {}).pop(delivery.message.tag, None)
        if subscription.loss is not None:
            self._take_orphan(delivery.message, delivery)
        if subscription is not self._current or self._stopping.is_set():
            self._changed.set()

    async def close(self) -> None:
        for subscription in list(self._deliveries):
            try:
                await subscription.close()
                if subscription.loss is not None:
                    raise subscription.loss
            except SourceUnavailable as error:
                self._running.warn(f"The last messages may run again. {error}")

    def _delivered(self, subscription: Subscription, message: Message) -> None:
        delivery, self._recently_active = None, True
        if self._orphans and message.redelivered and message.returns < MOST_RETURNS:
            delivery = self._take_orphan(message)
        if delivery is not None and delivery.redelivered is not None:
            delivery.subscription, delivery.message = subscription, message
            delivery.redelivered.set()
        else:
            delivery = Delivery(subscription, message)
            self._arrived(delivery)
        self._deliveries[subscription][message.tag] = delivery

    def _take_orphan(self, message: Message, delivery: Delivery | None = None) -> Delivery | None:
        """Remove and return that orphan or, with none given, the first with such a message."""
        identity = message.identity()
        alike = self._orphans.get(identity, [])
        if (delivery := delivery or next(iter(alike), None)) in alike:
            alike.remove(delivery)
            if not alike:
                del self._orphans[identity]
        return delivery

    def _lost(self, subscription: Subscription) -> None:
        deliveries = self._deliveries.get(subscription, {})
        for delivery in deliveries.values():
            delivery.redelivered = delivery.redelivered or asyncio.Event()
            delivery.redelivered.clear()
            self._orphans.setdefault(delivery.message.identity(), []).append(delivery)
        deliveries.clear()
        if subscription is self._current:
            self._current = None
        self._changed.set()

    def _has_free_place(self) -> bool:
        """Whether the broker may send another message on the current channel."""
        current = self._current
        return current is not None and self._unfinished(current) < current.capacity

    def _unfinished(self, subscription: Subscription) -> int:
        return sum(not delivery.finished for delivery in self._deliveries[subscription].values())

    async def _step(self) -> None:
        self._changed.clear()
        stopping = self._stopping.is_set()
        await self._close_unused()
        await self._subscribe()
        self._running.report("")
        if not self._finished:
            await pause(None, self._changed, *([] if stopping else [self._stopping]))

    async def _close_unused(self) -> None:
        """Close lost and emptied channels. A loss is raised, to show in the log and the status."""
        loss = None
        for subscription, deliveries in list(self._deliveries.items()):
            used = subscription is self._current or deliveries or subscription.consuming
            if subscription.loss or not used:
                del self._deliveries[subscription]
                loss = (subscription.capacity and subscription.loss) or loss
                await subscription.close()
        if loss:
            last_loss_s, self._last_loss_s = self._last_loss_s, time.monotonic()
            if self._last_loss_s - last_loss_s < WARNING_S:
                self._running.warn(f"It keeps losing its channel, so messages may repeat. {loss}")
                await pause(min(LONGEST_RETRY_S, self._lease_s / 20), self._stopping)
            raise loss

    async def _subscribe(self) -> None:
        """Give the current channel the room that the others leave, and cancel their consumers."""
        async with self._subscribing:
            if not self._room:
                self._current = None  # its deliveries count against the next channel's room
            others = (each for each in self._deliveries if each is not self._current)
            room = min(self._prefetch - sum(map(self._unfinished, others)), self._room)
            if room > 0 and not self._stopping.is_set():
                current = self._current or await self._open()
                if room > current.capacity:
                    await current.consume(room - current.capacity)
            # The old consumer stays until there is a new one: a queue may be deleted with its last.
            takes_none = not self._room or self._stopping.is_set()
            for each in list(self._deliveries):
                if not each.loss and (takes_none or self._current not in (None, each)):
                    await each.cancel()

    async def _open(self) -> Subscription:
        async with self._broker.using(self._queue):
            channel = await self._broker.new_channel()
        self._current = Subscription(
            self._broker, self._queue, channel, self._delivered, self._lost
        )
        self._deliveries[self._current] = {}
        return self._current
