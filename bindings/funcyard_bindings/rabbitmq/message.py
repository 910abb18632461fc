"""A message as the broker delivered it."""

from collections.abc import Hashable

from aiormq.abc import DeliveredMessage

from funcyard_bindings.contract import Event
from funcyard_bindings.payloads import payload
from funcyard_bindings.rabbitmq.frames import raw_properties
from funcyard_bindings.rabbitmq.properties import Properties

FAILURES = b"x-ms-rabbitmq-requeuecount"
# What a quorum queue adds to a message that has come back to it. The first has the limit.
BROKERS_COUNTS = (b"x-delivery-count", b"x-acquired-count")


class Message:
    def __init__(self, delivery: DeliveredMessage) -> None:
        self.delivery = delivery
        self.body = delivery.body
        self.tag = delivery.delivery_tag or 0
        self.redelivered = bool(delivery.redelivered)
        self.properties = Properties.decode(raw_properties(delivery))
        self.failures = self.properties.count(FAILURES) if self.properties.headers else 0
        self.returns = self.properties.count(BROKERS_COUNTS[0]) if self.redelivered else 0

    def identity(self) -> Hashable:
        """What stays the same when the broker delivers it again. AMQP gives a message no id."""
        properties = self.properties.without(*BROKERS_COUNTS)
        headers = frozenset(properties.headers)
        return self.body, self.delivery.routing_key, *properties.fields.items(), headers

    def event(self, binary: bool) -> Event:
        delivery, value = self.delivery, payload(self.body, binary)
        metadata = {
            "ConsumerTag": delivery.consumer_tag,
            "DeliveryTag": self.tag,
            "Redelivered": self.redelivered,
            "Exchange": delivery.exchange,
            "RoutingKey": delivery.routing_key,
            "BasicProperties": self.properties.metadata(),
        }
        if value.kind == "string":
            metadata["Body"] = self.body.decode()
        return Event(value, metadata)
