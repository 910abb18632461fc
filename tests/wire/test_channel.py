import asyncio
import struct

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funcyard_core.wire import link, worker
from funcyard_core.wire.channel import Channel
from funcyard_core.wire.stream import Chunk, End

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


class Recorder(asyncio.Transport):
    def __init__(self):
        super().__init__()
        self.writes = []
        self.write = self.writes.append

    def is_closing(self):
        return False

    def close(self):
        pass

    abort = close


def connected(decoder=link.to_host, **options):
    heard, transport = [], Recorder()
    channel = Channel(decoder, lambda *frame: heard.append(frame), **options)
    channel.connection_made(transport)
    return channel, heard, transport


def frame(text, blob=b""):
    return struct.pack("<II", len(text), len(blob)) + text + blob


@quick
@given(
    st.lists(st.tuples(st.sampled_from([Chunk, End]), st.binary(min_size=1, max_size=40))),
    st.lists(st.integers(1, 60), min_size=1),
)
def test_messages_survive_any_split(blobs, sizes):
    sent = [(kind(index), blob) for index, (kind, blob) in enumerate(blobs)]

    async def run():
        sender, _, wire = connected()
        for message, blob in sent:
            sender.send(message, blob)
        sender.flush()
        data = frame(b"") + b"".join(wire.writes)
        receiver, heard, _ = connected()
        for size in sizes * len(data):
            if data:
                receiver.data_received(data[:size])
            data = data[size:]
        return heard

    whole = []
    for message, blob in asyncio.run(run()):
        if whole and type(message) is Chunk and whole[-1][0] == message:
            blob = whole.pop()[1] + blob
        whole.append((message, bytes(blob)))
    assert whole == sent


@quick
@given(st.binary(min_size=1, max_size=60), st.sampled_from([link.to_host, worker.from_worker]))
def test_garbage_ends_the_connection_and_raises_nothing(garbage, decoder):
    async def run():
        channel, heard, _ = connected(decoder)
        channel.data_received(frame(garbage) + frame(b'["end",1]'))
        return heard, channel.closed.result()

    heard, reason = asyncio.run(run())
    assert heard == []
    assert reason.startswith("protocol error")


async def test_one_turn_of_the_loop_is_one_write():
    channel, _, wire = connected()
    for index in range(50):
        channel.send(Chunk(index))
    await asyncio.sleep(0)
    assert len(wire.writes) == 1


async def test_what_one_read_causes_is_one_write_without_a_further_turn():
    onward, _, wire = connected()
    channel = Channel(link.to_host, onward.send)
    channel.data_received(frame(b'["end",1]') * 3)
    assert wire.writes == [frame(b'["end",1]') * 3]


async def test_an_oversized_frame_is_refused_from_its_header():
    channel, _, _ = connected(max_frame_bytes=1000)
    channel.data_received(struct.pack("<II", 10, 2**31))
    assert "over the limit" in channel.closed.result()


async def test_deep_nesting_is_refused():
    channel, _, _ = connected(msgspec.json.Decoder())
    channel.data_received(frame(b"[" * 100_000))
    assert channel.closed.result().startswith("protocol error")


@pytest.mark.looptime
async def test_a_silent_peer_is_dropped_and_a_beating_one_is_not():
    silent, _, _ = connected(silence_s=5)
    beating, _, wire = connected(silence_s=5)
    for _ in range(10):
        await asyncio.sleep(1)
        beating.data_received(frame(b""))
    assert silent.closed.result() == "silent for 5 s"
    assert not beating.closed.done()
    assert set(wire.writes) == {frame(b"")}
    beating.close()
