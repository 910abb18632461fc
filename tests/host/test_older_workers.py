"""A worker that is older than the host gets what it understands, or its call fails clearly."""

import asyncio
from types import SimpleNamespace

import pytest

from funcyard_core.values import Reference, Value, collection
from funcyard_core.wire import worker as wire
from funcyard_host.channels.older_workers import OlderWorker

BYTES = collection("collection_bytes", [b"\xff", b""])
TEXT = Value("string", b"a")


async def call(value, runtime="Python 3.11", **fields):
    """What the worker is sent, and what the host is answered."""
    sent, answered = [], []
    channel = SimpleNamespace(
        closed=None,
        abort=None,
        send=lambda message, blob: sent.append(wire.unpack(message.invocation.inputs, blob)[0]),
        receive=lambda message, _: answered.append(message),
    )
    spans, blob = wire.pack([("x", value)])
    message = wire.Invoke(1, "f", wire.Invocation(spans, **fields))
    OlderWorker(channel, wire.Hello(runtime, 1)).send(message, blob)
    await asyncio.sleep(0)
    return sent, answered


async def test_it_gets_a_batch_of_bytes_in_base64_and_plain_values_unchanged():
    base64 = Value("json", b'["/w==",""]')
    assert await call(BYTES, metadata={"Count": 2}) == ([{"x": base64}], [])
    assert await call(TEXT, "Node.js 22", wants_return=True) == ([{"x": TEXT}], [])


@pytest.mark.parametrize(
    "value, fields",
    [
        (TEXT, {"wants_return": True}),
        (collection("collection_string", ["a"]), {}),
        (BYTES, {"metadata": {"MessageIdArray": ["a", "b"]}}),
        (BYTES, {"typed_metadata": [("OffsetArray", "collection_sint64", 0)]}),
        (Reference("Any", "application/json", b"{}").value(), {}),
    ],
)
async def test_a_call_that_it_would_misread_fails(value, fields):
    sent, [failed] = await call(value, **fields)
    assert not sent
    assert "worker image is too old" in failed.error
