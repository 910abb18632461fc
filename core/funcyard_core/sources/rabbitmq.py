"""The `rabbitMQTrigger` binding and the `rabbitMQ` output."""

import asyncio
import contextlib
import copy
import logging
import re
from collections.abc import AsyncIterator
from typing import Any

import aio_pika
import aiormq
import msgspec
from aiormq.abc import AbstractChannel, DeliveredMessage
from aiormq.connection import TransportFactory
from pamqp.commands import Basic
from yarl import URL

from funcyard_core.config import is_true, missing_setting
from funcyard_core.errors import AppConfigError, SourceUnavailable
from funcyard_core.sources import network
from funcyard_core.sources.base import Binding, Event, Expand, Listener, SourceContext
from funcyard_core.sources.listening import MAX_ATTEMPTS, Running, log, pause
from funcyard_core.sources.options import HostOptions, connection_string, lease_s, required, shared
from funcyard_core.sources.payloads import is_binary, items, payload
from funcyard_core.values import Value

# It logs every failed dial with a traceback. We report each cause once, in the app's status.
logging.getLogger("aiormq").setLevel(logging.CRITICAL)

_FAILURES = "x-ms-rabbitmq-requeuecount"
_PERSISTENT = 2
_CONFIRM_S = 30
_DIFFERENCE = re.compile(r"inequivalent arg '([\w-]+)'.* current is (?:the value )?'([^']*)'")
_CAUSES: dict[type[BaseException], str] = {
    aiormq.ProbableAuthenticationError: "it refused the user name or password",
    aiormq.AuthenticationError: "it refused the user name or password",
    aiormq.InvalidFrameError: "it does not speak AMQP, or has no such virtual host for the user",
    aiormq.ChannelAccessRefused: "the user lacks a permission on it",
    aiormq.ChannelNotFoundEntity: "the queue does not exist; declare it first",
    aiormq.PublishError: "the queue does not exist; declare it first",
    aiormq.DeliveryError: "it did not accept a message; the queue may be full",
}
_PROPERTIES = {name.title().replace("_", ""): name for name in Basic.Properties.__slots__} | {
    "Type": "message_type"
}


class Broker(TransportFactory):
    """One connection, dialled again whenever it is needed and has been lost."""

    def __init__(self, binding: Binding, context: SourceContext) -> None:
        options = HostOptions(context, "rabbitMQ")
        self.setting = str(binding.get("connectionstringsetting") or "")
        text = connection_string(context.settings, self.setting)
        if not (text := text or options.get("connectionString", "")):
            raise missing_setting(required(binding, "connectionStringSetting"))
        try:
            url = URL(str(text).strip())
            if url.scheme not in ("amqp", "amqps") or not url.host:
                raise ValueError
        except ValueError:
            raise AppConfigError(
                f"The app setting {self.setting!r} must be an address such as "
                "amqp://user:password@host:5672/vhost, with special characters percent-encoded."
            ) from None
        flag = "disableCertificateValidation"
        verify = not (is_true(binding.get(flag.lower())) or is_true(options.get(flag, False)))
        tls = network.broker_tls(context, self.setting, verify) if url.scheme == "amqps" else None
        self._endpoint = network.Endpoint(url.host, url.port or (5671 if tls else 5672), tls)
        # The query is ours alone: in the library's hands it can name files to read.
        self._url = url.with_query(heartbeat=max(lease_s(context) // 3, 2))
        self.key = (self._url, self._endpoint)
        self._context = context
        self._connection: aio_pika.Connection | None = None
        self._channel: AbstractChannel | None = None
        self._lock = asyncio.Lock()

    async def create(self, url: URL, **_: Any) -> network.Streams:
        return await network.open_streams(self._context, self._endpoint)

    @contextlib.asynccontextmanager
    async def using(self, queue: str, timeout_s: float = network.REPLY_S) -> AsyncIterator[None]:
        """Turns whatever the library raises into SourceUnavailable, with the original as cause."""
        timeout = asyncio.timeout(timeout_s)
        try:
            async with timeout:
                yield
        except (Exception, asyncio.CancelledError) as error:
            # The library turns cancellations into errors and errors into cancellations.
            task = asyncio.current_task()
            if task is not None and task.cancelling():
                raise asyncio.CancelledError from None
            cause = _CAUSES.get(type(error)) or network.cause(error)
            if timeout.expired():
                cause = network.cause(TimeoutError())
                await self.aclose()
            raise SourceUnavailable(
                f"The RabbitMQ queue {queue!r} at the connection {self.setting!r} "
                f"cannot be used: {cause}."
            ) from (error if isinstance(error, aiormq.AMQPChannelError) else None)

    async def new_channel(self) -> AbstractChannel:
        async with self._lock:
            return await self._open_channel()

    async def channel(self) -> AbstractChannel:
        """The one for publishing and asking. The broker closes it whenever it refuses either."""
        if self._channel is None or self._channel.is_closed:
            async with self._lock:
                if self._channel is None or self._channel.is_closed:
                    self._channel = await self._open_channel()
        return self._channel

    async def _open_channel(self) -> AbstractChannel:
        if self._connection is None or not self._connection.connected.is_set():
            await self.aclose()
            self._connection = aio_pika.Connection(self._url)
            self._connection.kwargs["transport_factory"] = self
            await self._connection.connect()
        channel = await self._connection.channel(publisher_confirms=True, on_return_raises=True)
        return await channel.get_underlay_channel()

    async def publish(self, queue: str, body: bytes, properties: Basic.Properties) -> None:
        async def connect() -> AbstractChannel:
            async with self.using(queue):
                return await self.channel()

        channel = await network.patiently(connect)
        async with self.using(queue, _CONFIRM_S):
            await channel.basic_publish(
                body, routing_key=queue, properties=properties, mandatory=True
            )

    async def declare(self, queue: str, **how: Any) -> int:
        """On a channel of its own, for a refusal would fail all that shares one."""
        async with self.using(queue):
            channel = await self.new_channel()
            declared = await channel.queue_declare(queue, **how)
            await channel.close()
            return declared.message_count or 0

    async def aclose(self) -> None:
        connection, self._connection, self._channel = self._connection, None, None
        if connection is not None:
            with contextlib.suppress(Exception):
                await asyncio.wait_for(connection.close(), 2)


class RabbitTrigger:
    counts_running = False  # AMQP tells only how many messages are ready

    def __init__(self, function: str, binding: Binding, context: SourceContext) -> None:
        self._broker = Broker(binding, context)
        self._queue = required(binding, "queueName")
        self._binding, self._context = binding, context
        self.target = HostOptions(context, "rabbitMQ").number("prefetchCount", 30, 1, 65535)

    async def backlog(self) -> int:
        async def ready() -> int:
            async with self._broker.using(self._queue, network.CONNECT_S):
                channel = await self._broker.channel()
                return (await channel.queue_declare(self._queue, passive=True)).message_count or 0

        return await network.measure(ready)

    async def listen(self, listener: Listener) -> None:
        # Its own connection, since a host may listen anew while an earlier listener drains.
        async with contextlib.aclosing(Broker(self._binding, self._context)) as broker:
            await _Consumer(broker, self._binding, self._context, self.target).listen(listener)

    async def aclose(self) -> None:
        await self._broker.aclose()


class _Consumer:
    def __init__(
        self, broker: Broker, binding: Binding, context: SourceContext, prefetch: int
    ) -> None:
        self._broker, self._prefetch = broker, prefetch
        self._queue = required(binding, "queueName")
        self._binary = is_binary(binding)
        self._lease_s = lease_s(context)

    async def listen(self, listener: Listener) -> None:
        running = Running(listener)
        await running.repeat(lambda: self._consume(running))

    async def _consume(self, running: Running) -> None:
        stopping, ended = running.listener.stopping, asyncio.Event()

        async def delivered(message: DeliveredMessage) -> None:
            # A task of our own: the library cancels its tasks when the connection is lost.
            running.start(self._handle(running, message))

        async with self._broker.using(self._queue):
            channel = await self._broker.new_channel()
            channel.closing.add_done_callback(lambda done: _ended(done, ended))
            channel.on_consumer_cancel_callbacks.add(lambda _: ended.set())
            await channel.basic_qos(prefetch_count=self._prefetch)
            consumer = await channel.basic_consume(self._queue, delivered)
        running.report("")
        await pause(None, stopping, ended)
        with contextlib.suppress(SourceUnavailable):
            if not ended.is_set():
                async with self._broker.using(self._queue):
                    await channel.basic_cancel(consumer.consumer_tag or "")
                await running.at_most(0)
            # This follows the acknowledgements, so once it is answered they have arrived.
            async with self._broker.using(self._queue):
                await channel.close()
        if not stopping.is_set():
            await pause(0.1, stopping)

    async def _handle(self, running: Running, message: DeliveredMessage) -> None:
        listener, channel, tag = running.listener, message.channel, message.delivery_tag or 0
        if listener.stopping.is_set():
            outcome = "return"
        elif await listener.run(self._event(message)):
            outcome = "done"
        elif channel.is_closed:
            return
        else:
            try:
                outcome = await self._failed(message)
                running.report("")
            except SourceUnavailable as error:
                running.report(f"A failed message stays in its queue. {error}")
                await pause(self._lease_s, listener.stopping)
                outcome = "return"
        # If this fails, the channel is gone and the broker has taken the message back.
        with contextlib.suppress(aiormq.AMQPError, aiormq.ChannelInvalidStateError):
            if outcome == "done":
                await channel.basic_ack(tag, wait=False)
            else:
                await channel.basic_reject(tag, requeue=outcome == "return", wait=False)

    def _event(self, message: DeliveredMessage) -> Event:
        properties = message.header.properties
        value = payload(message.body, self._binary)
        given = ((name, getattr(properties, slot)) for name, slot in _PROPERTIES.items())
        metadata = {
            "ConsumerTag": message.consumer_tag,
            "DeliveryTag": message.delivery_tag,
            "Redelivered": message.redelivered,
            "Exchange": message.exchange,
            "RoutingKey": message.routing_key,
            "BasicProperties": msgspec.to_builtins({k: v for k, v in given if v not in (None, "")}),
        }
        if value.kind == "string":
            metadata["Body"] = message.body.decode()
        return Event(value, metadata)

    async def _failed(self, message: DeliveredMessage) -> str:
        """A classic queue counts no attempts, so the count travels in a copy of the message."""
        properties = copy.copy(message.header.properties)
        headers = dict(properties.headers or {})
        earlier = headers.get(_FAILURES)
        failures = 1 + (max(earlier, 0) if isinstance(earlier, int) else 0)
        # The broker would route by CC again, and refuses another user's id.
        headers.pop("CC", None)
        properties.user_id = None
        if failures < MAX_ATTEMPTS:
            properties.headers = headers | {_FAILURES: failures}
            await self._broker.publish(self._queue, message.body, properties)
            return "done"
        if not await self._has_dead_letter_exchange():
            poison = f"{self._queue}-poison"
            headers.pop(_FAILURES, None)  # a message that is moved back starts afresh
            properties.headers, properties.expiration = headers, None
            properties.delivery_mode = _PERSISTENT
            try:
                await self._broker.declare(poison, passive=True)
            except SourceUnavailable:
                await self._broker.declare(poison, durable=True)
            await self._broker.publish(poison, message.body, properties)
        log.warning("A message of %s used its %d attempts", self._queue, MAX_ATTEMPTS)
        # Even after a copy: a policy, which no client can see, may name a dead-letter exchange.
        return "reject"

    async def _has_dead_letter_exchange(self) -> bool:
        """AMQP cannot read a queue's arguments, but refusing a declaration names one of them."""
        how: dict[str, Any] = {"durable": True, "arguments": {}}
        for _ in range(16):
            try:
                await self._broker.declare(self._queue, **how)
                return False
            except SourceUnavailable as error:
                if (difference := _DIFFERENCE.search(str(error.__cause__))) is None:
                    return False
            name, text = difference.groups()
            if name == "x-dead-letter-exchange":
                return True
            flags = {"true": True, "false": False}
            value = int(text) if text.isdecimal() else flags.get(text, text)
            (how["arguments"] if name.startswith("x-") else how)[name] = value
        return False


def _ended(closing: asyncio.Future[Any], ended: asyncio.Event) -> None:
    if not closing.cancelled():
        closing.exception()  # or asyncio would log that nobody looked
    ended.set()


class RabbitOutput:
    def __init__(self, binding: Binding, context: SourceContext) -> None:
        # Not the trigger's connection: a broker short of memory stops reading from publishers,
        # and the acknowledgements that would free it must still get through.
        broker = Broker(binding, context)
        self._broker = shared(context, broker.key, lambda: broker)
        default = HostOptions(context, "rabbitMQ").get("queueName", "")
        self._queue = str(binding.get("queuename") or default or required(binding, "queueName"))

    async def write(self, value: Value, expand: Expand) -> None:
        queue, bodies = expand(self._queue), items(value)
        for start in range(0, len(bodies), 100):
            await asyncio.gather(
                *(
                    self._broker.publish(queue, body, Basic.Properties(delivery_mode=_PERSISTENT))
                    for body in bodies[start : start + 100]
                )
            )
