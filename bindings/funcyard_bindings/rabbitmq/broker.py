"""A connection to the broker that a binding names."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import Any

import aio_pika
import aiormq
from aiormq.abc import AbstractChannel
from aiormq.connection import TransportFactory
from pamqp.commands import Basic
from yarl import URL

from funcyard_bindings import network
from funcyard_bindings.contract import Binding, BindingContext
from funcyard_bindings.options import HostOptions, connection_string, lease_s, number, required
from funcyard_bindings.rabbitmq.frames import RawReader
from funcyard_bindings.rabbitmq.message import Message
from funcyard_core.config import is_true, missing_setting
from funcyard_core.errors import AppConfigError, SourceUnavailable

# The library logs every failed dial with a traceback. The app's status gives each cause once.
logging.getLogger("aiormq").setLevel(logging.CRITICAL)

_CONFIRM_S = 30
_NO_QUEUE = "the queue does not exist; declare it first"
_CAUSES: dict[type[BaseException], str] = {
    aiormq.ProbableAuthenticationError: "it refused the user name or password",
    aiormq.AuthenticationError: "it refused the user name or password",
    aiormq.InvalidFrameError: "it does not speak AMQP, or has no such virtual host for the user",
    aiormq.ChannelAccessRefused: "the user lacks a permission on it",
    aiormq.ChannelNotFoundEntity: _NO_QUEUE,
    aiormq.ChannelPreconditionFailed: "it closed the channel; the broker's log says why",
    aiormq.PublishError: _NO_QUEUE,
    aiormq.DeliveryError: "it did not accept a message; the queue may be full",
}


def _address(binding: Binding, context: BindingContext, setting: str) -> URL:
    settings = context.settings
    text = connection_string(settings, setting)
    if text := text or HostOptions(context, "rabbitMQ").get("connectionString", ""):
        return URL(str(text).strip())
    if setting or not binding.get("hostname"):
        raise missing_setting(required(binding, "connectionStringSetting"))
    # Version 1 of Azure's extension takes the parts. Each names a setting, or is its %value%.
    user, password = (
        str(binding.get(name) or "guest") for name in ("usernamesetting", "passwordsetting")
    )
    return URL.build(
        scheme="amqp",
        host=str(binding["hostname"]),
        port=number(binding, "port", 0, low=0) or None,
        user=settings.get(user, user),
        password=settings.get(password, password),
    )


class Broker(TransportFactory):
    """One connection, dialled again whenever it is needed and has been lost.

    With `raw`, deliveries bypass the library and go to `consumers`; see `frames`.
    """

    def __init__(self, binding: Binding, context: BindingContext, raw: bool = False) -> None:
        options = HostOptions(context, "rabbitMQ")
        setting = str(binding.get("connectionstringsetting") or "")
        self.setting = setting or str(binding.get("hostname") or "")
        try:
            url = _address(binding, context, setting)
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
        # The app's query is dropped, because the library would read the files that it names.
        self._url = url.with_query(heartbeat=max(lease_s(context) // 3, 2))
        self.key = (self._url, self._endpoint)
        self._context, self._raw = context, raw
        self.consumers: dict[int, Callable[[Message], None]] = {}  # by channel number
        self._returned: Counter[str] = Counter()
        self._connection: aio_pika.Connection | None = None
        self._channel: AbstractChannel | None = None
        self._lock = asyncio.Lock()

    async def create(self, url: URL, **_: Any) -> network.Streams:
        self.consumers = {}  # the new connection numbers its channels afresh
        reader = RawReader(self.consumers, self._returned) if self._raw else None
        return await network.open_streams(self._context, self._endpoint, reader)

    def unavailable(self, queue: str, why: BaseException | str) -> SourceUnavailable:
        cause = why if isinstance(why, str) else _CAUSES.get(type(why)) or network.cause(why)
        return SourceUnavailable(
            f"The RabbitMQ queue {queue!r} at the connection {self.setting!r} "
            f"cannot be used: {cause}."
        )

    @contextlib.asynccontextmanager
    async def using(self, queue: str, timeout_s: float = network.REPLY_S) -> AsyncIterator[None]:
        """Turns whatever the library raises into SourceUnavailable, with the original as cause."""
        timeout, connection = asyncio.timeout(timeout_s), self._connection
        try:
            async with timeout:
                yield
        except (Exception, asyncio.CancelledError) as error:
            # The library turns cancellations into errors and errors into cancellations.
            task = asyncio.current_task()
            if task is not None and task.cancelling():
                raise asyncio.CancelledError from None
            if timeout.expired():
                if connection in (None, self._connection):  # unless another call has dialled anew
                    await self.aclose()
                raise self.unavailable(queue, TimeoutError()) from None
            original = error if isinstance(error, aiormq.AMQPChannelError) else None
            raise self.unavailable(queue, error) from original

    async def new_channel(self) -> AbstractChannel:
        async with self._lock:
            return await self._open_channel(confirms=False)

    async def channel(self) -> AbstractChannel:
        """The shared channel for publishing and counting. Any refusal by the broker closes it."""
        if self._channel is None or self._channel.is_closed:
            async with self._lock:
                if self._channel is None or self._channel.is_closed:
                    self._channel = await self._open_channel(confirms=True)
        return self._channel

    async def _open_channel(self, confirms: bool) -> AbstractChannel:
        if self._connection is None or not self._connection.connected.is_set():
            await self.aclose()
            self._connection = aio_pika.Connection(self._url)
            self._connection.kwargs["transport_factory"] = self
            await self._connection.connect()
        channel = await self._connection.channel(
            publisher_confirms=confirms, on_return_raises=confirms
        )
        return await channel.get_underlay_channel()

    async def publish(self, queue: str, body: bytes, properties: Basic.Properties) -> None:
        async def connect() -> AbstractChannel:
            async with self.using(queue):
                return await self.channel()

        channel = await network.patiently(connect)
        returned = self._returned[queue]
        async with self.using(queue, _CONFIRM_S):
            await channel.basic_publish(
                body, routing_key=queue, properties=properties, mandatory=True
            )
        # The library knows a returned message by its id, which it cannot see in raw properties.
        if self._returned[queue] != returned:
            raise self.unavailable(queue, _NO_QUEUE)

    async def declare(self, queue: str, **how: Any) -> int:
        """Declare a queue, on a new channel: a refusal fails every call on its channel."""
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
