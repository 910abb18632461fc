"""A message as the broker delivered it."""

from collections.abc import Hashable

from msgspec import Struct

from funcyard_bindings.contract import Event
from funcyard_bindings.payloads import payload
from funcyard_bindings.rabbitmq.properties import Properties

FAILURES = b"x-ms-rabbitmq-requeuecount"
LOSSES = b"x-funcyard-losses"
# Where a message came from, before a copy took its place.
EXCHANGE, ROUTING_KEY = b"x-funcyard-exchange", b"x-funcyard-routing-key"
# What a quorum queue adds to a message that has come back to it. Its limit applies to the first.
BROKERS_COUNTS = (b"x-delivery-count", b"x-acquired-count")


class Message(Struct):
    consumer_tag: str
    tag: int
    redelivered: bool
    exchange: bytes
    routing_key: bytes
    properties: Properties
    body: bytes

    @property
    def failures(self) -> int:
        return self.properties.count(FAILURES) if self.properties.headers else 0

    @property
    def losses(self) -> int:
        return self.properties.count(LOSSES) if self.properties.headers else 0

    @property
    def returns(self) -> int:
        """How often it has come back to a quorum queue."""
        return self.properties.count(BROKERS_COUNTS[0]) if self.redelivered else 0

    def route(self) -> tuple[bytes, bytes]:
        """The exchange and the routing key that it was first published with, if a copy has them."""
        properties = self.properties
        if properties.headers and not self.exchange:  # a copy comes by the default exchange
            exchange, key = properties.text(EXCHANGE), properties.text(ROUTING_KEY)
            if exchange is not None and key is not None:
                return exchange, key
        return self.exchange, self.routing_key

    def identity(self) -> Hashable:
        """What stays the same when the broker delivers it again. AMQP gives a message no id."""
        properties = self.properties.without(*BROKERS_COUNTS)
        headers = frozenset(properties.headers)
        return self.body, self.routing_key, tuple(properties.fields.items()), headers

    def event(self, binary: bool) -> Event:
        value, (exchange, routing_key) = payload(self.body, binary), self.route()
        metadata = {
            "ConsumerTag": self.consumer_tag,
            "DeliveryTag": self.tag,
            "Redelivered": self.redelivered or self.losses > 0,
            "Exchange": exchange.decode(errors="replace"),
            "RoutingKey": routing_key.decode(errors="replace"),
            "BasicProperties": self.properties.metadata(),
        }
        if value.kind == "string":
            metadata["Body"] = self.body.decode()
        return Event(value, metadata)
