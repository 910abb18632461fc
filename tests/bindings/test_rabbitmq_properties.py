"""Messages with properties that RabbitMQ takes and the client library cannot read or write."""

import json
import struct

import pytest
from aiormq.abc import ChannelFrame

from tests.support.relay import Relay
from tests.support.sources import RabbitQueue, until

pytestmark = pytest.mark.brokers


def short(data):
    return bytes([len(data)]) + data


def long(data):
    return struct.pack(">I", len(data)) + data


def header(name, value):
    return 0x2000, long(short(name) + value)


def nested(depth):
    value = b"V"
    for _ in range(depth):
        value = b"A" + long(value)
    return value


MICROSECONDS = 1_800_000_000_000_000
TIME = struct.pack(">Q", MICROSECONDS)
# The property's flag and bytes, and what the function is told of it.
ODD = {
    "correlation id": (0x0400, short(b"\xff\xfea"), {"CorrelationId": "\ufffd\ufffda"}),
    "message id": (0x0080, short(b"\x80" * 255), {"MessageId": "\ufffd" * 255}),
    "content type": (0x8000, short(b"\xe9"), {"ContentType": "\ufffd"}),
    "cluster id": (0x0004, short(b"old"), {"ClusterId": "old"}),
    "timestamp": (0x0040, TIME, {"Timestamp": {"UnixTime": MICROSECONDS}}),
    "header name": (*header(b"\xff", b"t\x01"), {"Headers": {"\ufffd": True}}),
    "long header name": (*header(b"n" * 255, b"b\xff"), {"Headers": {"n" * 255: -1}}),
    "text": (*header(b"a", b"S" + long(b"hi")), {"Headers": {"a": "aGk="}}),
    "binary text": (*header(b"a", b"S" + long(b"\xff")), {"Headers": {"a": "/w=="}}),
    "bytes": (*header(b"a", b"x" + long(b"\xff")), {"Headers": {"a": {"Bytes": "/w=="}}}),
    "time": (*header(b"a", b"T" + TIME), {"Headers": {"a": {"UnixTime": MICROSECONDS}}}),
    "double": (*header(b"a", b"d" + struct.pack(">d", 1e300)), {"Headers": {"a": 1e300}}),
    "decimal": (*header(b"a", b"D\x01" + struct.pack(">i", -15)), {"Headers": {"a": -1.5}}),
    "table": (*header(b"a", b"F" + long(b"\x01\xffV")), {"Headers": {"a": {"\ufffd": None}}}),
    "deep": (*header(b"a", nested(2000)), {}),
}  # fmt: skip


@pytest.fixture
async def queue(each_rabbitmq):
    queue = RabbitQueue(each_rabbitmq)
    await queue.create()
    return queue


async def put_raw(queue, body, flag, data, routing_key=b""):
    """Through a fanout exchange, so that the routing key can be anything."""
    async with queue.client() as client:
        channel = await client.get_underlay_channel()
        await channel.exchange_declare(queue.name, exchange_type="fanout")
        await channel.queue_bind(queue.name, queue.name)
        channel = await channel.connection.channel(publisher_confirms=False)
        publish = struct.pack(">HHH", 60, 40, 0) + short(queue.name.encode()) + short(routing_key)
        parts = (publish + b"\0", struct.pack(">HHQH", 60, 0, len(body), flag) + data, body)
        frames = b"".join(
            struct.pack(">BH", kind, channel.number) + long(part) + b"\xce"
            for kind, part in enumerate(parts, 1)
        )
        await channel.write_queue.put(ChannelFrame(frames, should_close=False))
        await channel.close()


async def test_any_property_is_shown_as_on_azure_and_reaches_poison_byte_for_byte(queue, app):
    await queue.put(["before"])
    for name, (flag, data, _) in ODD.items():
        await put_raw(queue, name.encode(), flag, data)
    host = app(queue.settings).listen(queue.trigger, lambda event: event.value.data == b"before")
    await until(lambda: len(host.events) >= 1 + 5 * len(ODD))
    await host.stop()
    assert sorted(e.value.data.decode() for e in host.events) == sorted(["before", *[*ODD] * 5])
    assert not any(host.errors)

    async with Relay(queue.server) as relay:
        poison = app(relay.settings).listen(queue.trigger | {"queueName": f"{queue.name}-poison"})
        events = await poison.has(len(ODD))
        await poison.stop()
    for event in events:
        _, data, shown = ODD[event.value.data.decode()]
        assert shown.items() <= json.loads(json.dumps(event.metadata))["BasicProperties"].items()
        assert data in relay.received


async def test_a_binary_routing_key_is_shown_as_text(queue, app):
    await put_raw(queue, b"hi", 0, b"", routing_key=b"a" + b"\xff" * 254)
    host = app(queue.settings).listen(queue.trigger)
    await until(lambda: host.events)
    assert host.events[0].metadata["RoutingKey"].startswith("a\ufffd")


async def test_headers_that_leave_no_room_for_a_count_make_a_failure_the_last(queue, app):
    await put_raw(queue, b"full", *header(b"a", b"S" + long(b"x" * (131_072 - 40))))
    host = app(queue.settings).listen(queue.trigger, lambda _: False)
    assert await until(queue.poison) == ["full"]
    assert len(host.events) == 1
