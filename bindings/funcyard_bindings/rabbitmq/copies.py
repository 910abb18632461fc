"""Publishing a message again: to its own queue for another attempt, or to the poison queue."""

import re
from typing import Any

from funcyard_bindings.delivery.policy import MAX_ATTEMPTS
from funcyard_bindings.delivery.running import log
from funcyard_bindings.rabbitmq.broker import Broker
from funcyard_bindings.rabbitmq.frames import RawProperties
from funcyard_bindings.rabbitmq.message import BROKERS_COUNTS, FAILURES, Message
from funcyard_bindings.rabbitmq.properties import PERSISTENT, Properties
from funcyard_bindings.rabbitmq.subscription import Outcome
from funcyard_core.errors import SourceUnavailable

_DIFFERENCE = re.compile(r"inequivalent arg '([\w-]+)'.* current is (?:the value )?'([^']*)'")
_FRAME_OVERHEAD = 20  # around the properties, which must fit in one frame


class Copies:
    def __init__(self, broker: Broker, queue: str) -> None:
        self._broker, self._queue = broker, queue

    async def after_failure(self, message: Message, failures: int) -> Outcome:
        """Publish what a failure calls for, and say what is to become of the original."""
        if failures < MAX_ATTEMPTS and _fits(message, _copy(message, failures)):
            await self.requeue(message, failures)
            return Outcome.DONE
        if not await self._has_dead_letter_exchange():
            await self._poison(message)
        log.warning("A message of %s used all its attempts", self._queue)
        # Even after a copy: a policy, which no client can see, may name a dead-letter exchange.
        return Outcome.REJECTED

    async def requeue(self, message: Message, failures: int) -> None:
        """A classic queue counts no attempts, so the count travels in a copy of the message."""
        properties = _copy(message, failures)
        if not _fits(message, properties):
            properties = _copy(message, message.failures)
        await self._broker.publish(self._queue, message.body, RawProperties(properties.encode()))

    async def _poison(self, message: Message) -> None:
        poison = f"{self._queue}-poison"
        # With no count, a message that is moved back starts afresh.
        properties = _copy(message, 0).without("Expiration")
        properties.fields["DeliveryMode"] = bytes([PERSISTENT])
        try:
            await self._broker.declare(poison, passive=True)
        except SourceUnavailable:
            await self._broker.declare(poison, durable=True)
        await self._broker.publish(poison, message.body, RawProperties(properties.encode()))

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


def _copy(message: Message, failures: int) -> Properties:
    # The broker would route by CC again, and refuses another user's id.
    properties = message.properties.without(b"CC", "UserId", FAILURES, *BROKERS_COUNTS)
    return properties.with_count(FAILURES, min(failures, MAX_ATTEMPTS)) if failures else properties


def _fits(message: Message, properties: Properties) -> bool:
    """The broker would close the connection over a frame that is too large."""
    frame_max = message.delivery.channel.connection.connection_tune.frame_max
    return not frame_max or len(properties.encode()) + _FRAME_OVERHEAD <= frame_max
