"""A channel that consumes a queue, and keeps its messages for as long as they run.

RabbitMQ closes a channel that leaves a message unacknowledged for `consumer_timeout`, 30 minutes by
default, and delivers the message again. It has no call to ask for more time. But a message that is
acknowledged in a transaction no longer counts as unacknowledged, and still returns to its queue if
the channel ends without a commit. So a channel with a long call *holds* its messages in this way.

A commit covers the whole channel. To settle one held message, all the acknowledgements are rolled
back, its own is committed, and the others are made again. The timeout applies in between, so the
four are sent in one write, and the consumer moves on to a new channel and leaves this one to its
long calls.
"""

import asyncio
import contextlib
import enum
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

import aiormq
from aiormq.abc import AbstractChannel, ChannelFrame
from pamqp.base import Frame
from pamqp.commands import Basic, Tx

from funcyard_bindings.rabbitmq.broker import Broker
from funcyard_bindings.rabbitmq.frames import ack_frame
from funcyard_bindings.rabbitmq.message import Message
from funcyard_core.errors import SourceUnavailable

# From RabbitMQ 4.3 it is the queue that keeps the time, and a consumer may set its own limit.
_ARGUMENTS: dict[str, Any] = {"x-consumer-timeout": 2**31 - 1}


async def _never(_: object) -> None:
    """The library's callback for deliveries, which it is never shown; see `frames`."""


class Settlement(enum.Enum):
    ACK = enum.auto()
    REJECT = enum.auto()  # dead-lettered, or dropped
    REQUEUE = enum.auto()


class Subscription:
    """One channel's consumers, and the settling of the messages that came on it."""

    def __init__(
        self,
        broker: Broker,
        queue: str,
        channel: AbstractChannel,
        delivered: Callable[["Subscription", Message], None],
        lost: Callable[["Subscription"], None],
    ) -> None:
        self.capacity = 0  # how many messages its consumers may have between them
        self.holding = False
        self.frame_max = channel.connection.connection_tune.frame_max
        self.loss: SourceUnavailable | None = None
        self._broker, self._queue, self._channel = broker, queue, channel
        self._delivered, self._lost = delivered, lost
        self._consumers: list[str] = []
        self._closing = False
        self._acks: list[
            bytes
        ] = []  # frames that leave together, after this turn of the event loop
        # An acknowledgement means one thing inside a transaction and another before it.
        self._lock = asyncio.Lock()
        broker.consumers[channel.number] = self._arrived
        channel.closing.add_done_callback(self._closed)
        channel.on_consumer_cancel_callbacks.add(
            lambda _: self._lose("it cancelled the consumer; the queue may have been deleted")
        )

    @property
    def consuming(self) -> bool:
        return bool(self._consumers)

    async def consume(self, count: int) -> None:
        """Take that many more at a time. A consumer's prefetch is fixed, so this adds one."""
        async with self._lock, self._using() as channel:
            await channel.basic_qos(prefetch_count=count)
            started = await channel.basic_consume(self._queue, _never, arguments=_ARGUMENTS)
            self._consumers.append(started.consumer_tag or "")
            self.capacity += count

    async def cancel(self) -> None:
        """Take no more messages."""
        async with self._lock:
            while self._consumers:
                async with self._using() as channel:
                    await channel.basic_cancel(self._consumers.pop())

    async def hold(self) -> None:
        """Put all the messages that it has now out of the reach of `consumer_timeout`."""
        async with self._lock, self._using() as channel:
            if not self.holding:
                self.holding = True
                await channel.tx_select()
            await channel.basic_ack(0, multiple=True)

    async def settle(self, tag: int, how: Settlement) -> None:
        channel = self._channel
        if how is Settlement.ACK and not (self.holding or self.loss or self._lock.locked()):
            if not self._acks:
                asyncio.get_running_loop().call_soon(self._send_acks)
            self._acks.append(ack_frame(channel.number, tag))
            return
        requeue = how is Settlement.REQUEUE
        frames: list[Frame] = [
            Basic.Ack(tag) if how is Settlement.ACK else Basic.Nack(tag, requeue=requeue)
        ]
        async with self._lock, self._using():
            if self.holding:
                frames = [Tx.Rollback(), *frames, Tx.Commit(), Basic.Ack(0, multiple=True)]
            written = ChannelFrame.marshall(channel.number, frames)
            # The channel's own task, so that it fails as soon as the channel closes.
            await channel.create_task(self._write(written, replies=2 if self.holding else 0))

    async def flush(self) -> None:
        """Return once the broker has read every settlement so far. Any request would do."""
        async with self._lock:
            if not self._closing:
                async with self._using() as channel:
                    await channel.basic_qos(prefetch_count=1)  # `consume` sets its own

    async def close(self) -> None:
        """Close the channel. The broker answers once it has read every settlement."""
        self._closing = True
        if not self._channel.is_closed:
            async with self._broker.using(self._queue):
                await self._write_acks()
                await self._channel.close()

    def _arrived(self, message: Message) -> None:
        if self.loss is None and not self._closing:
            self._delivered(self, message)

    def _send_acks(self) -> None:
        outgoing = self._channel.connection.write_queue
        if self.loss is not None or self._channel.is_closed:
            self._acks.clear()  # the channel's loss is reported, and its messages come again
        elif outgoing.full():
            asyncio.get_running_loop().call_later(0.01, self._send_acks)
        elif self._acks:
            outgoing.put_nowait(self._take_acks())

    async def _write_acks(self) -> None:
        if self._acks:
            await self._channel.connection.write_queue.put(self._take_acks())

    def _take_acks(self) -> ChannelFrame:
        acks, self._acks = self._acks, []
        return ChannelFrame(b"".join(acks), should_close=False)

    async def _write(self, frames: ChannelFrame, replies: int) -> None:
        """Send frames in one write. The library's calls would each wait for a reply first."""
        await self._channel.connection.write_queue.put(frames)
        for _ in range(replies):
            await cast(aiormq.Channel, self._channel).rpc_frames.get()

    @contextlib.asynccontextmanager
    async def _using(self) -> AsyncIterator[AbstractChannel]:
        """The channel, for a request. After any failure its state is unknown, so it is lost."""
        try:
            if self.loss is not None:
                raise self.loss
            async with self._broker.using(self._queue):
                await self._write_acks()
                yield self._channel
        except SourceUnavailable as error:
            self._lose(error)
            raise

    def _closed(self, closing: asyncio.Future[Any]) -> None:
        error = None if closing.cancelled() else closing.exception()
        if not self._closing:
            refused = isinstance(error, aiormq.AMQPChannelError)
            self._lose(error if error and refused else "the connection was lost")

    def _lose(self, why: BaseException | str) -> None:
        if self.loss is None:
            if not isinstance(why, SourceUnavailable):
                why = self._broker.unavailable(self._queue, why)
            self.loss = why
            self._lost(self)
