"""Deliveries are taken out of the stream that the client library reads."""

from collections import Counter

import pamqp.frame
import pytest
from pamqp.body import ContentBody
from pamqp.commands import Basic
from pamqp.header import ContentHeader
from pamqp.heartbeat import Heartbeat

from funcyard_bindings.rabbitmq.frames import RawReader, ack_frame


@pytest.mark.parametrize("piece_bytes", [1, 7, 10_000])
async def test_interleaved_deliveries_are_read_however_the_stream_is_cut(piece_bytes):
    other = pamqp.frame.marshal(Basic.QosOk(), 3)
    frames = [
        (1, Basic.Deliver("one", 7, True, "exchange", "key")),
        (2, Basic.Deliver("two", 8, False, "", "queue")),
        (1, ContentHeader(body_size=4, properties=Basic.Properties(message_id="m"))),
        (1, ContentBody(b"ab")),
        (2, ContentHeader(body_size=0)),
        (1, ContentBody(b"cd")),
    ]
    data = b"".join(pamqp.frame.marshal(frame, channel) for channel, frame in frames) + other
    ones, twos = [], []
    reader = RawReader({1: ones.append, 2: twos.append}, Counter())
    for start in range(0, len(data), piece_bytes):
        reader.feed_data(data[start : start + piece_bytes])
    reader.feed_eof()

    [one], [two] = ones, twos
    assert (one.consumer_tag, one.tag, one.redelivered, one.body) == ("one", 7, True, b"abcd")
    assert (one.route(), one.properties.fields) == ((b"exchange", b"key"), {"MessageId": b"m"})
    assert (two.tag, two.redelivered, two.body) == (8, False, b"")
    # The heartbeat tells the library that a connection full of deliveries is alive.
    seen = await reader.read()
    assert Heartbeat.marshal() in seen and seen.replace(Heartbeat.marshal(), b"") == other


def test_an_acknowledgement_is_the_frame_that_the_library_would_write():
    assert ack_frame(3, 2**40) == pamqp.frame.marshal(Basic.Ack(2**40), 3)
