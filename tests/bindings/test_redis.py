import asyncio
import json

import pytest

from funcyard_core.errors import AppConfigError, SourceUnavailable
from funcyard_core.values import Value
from tests.support.sources import RedisList, RedisStream, until

pytestmark = pytest.mark.brokers


@pytest.fixture
def items(each_redis):
    return RedisList(each_redis)


@pytest.fixture
def stream(each_redis):
    return RedisStream(each_redis)


def command(text):
    return {"type": "redis", "connection": "Source", "command": text}


async def test_a_list_is_taken_from_the_end_asked_for_and_leaves_no_keys_behind(items, app):
    await items.put(list("abc"))
    binding = items.trigger | {"listDirection": "RIGHT", "maxBatchSize": 1}
    host = app(items.settings).listen(binding)
    events = await host.has(3)
    await host.stop()
    assert [event.metadata for event in events] == [{"Key": items.name, "Value": v} for v in "cba"]
    async with items.client() as client:
        assert await client.keys(f"*{items.name}*") == []


async def test_a_stream_resumes_from_the_group_that_azure_left(stream, app):
    async with stream.client() as client:
        await client.xadd(stream.name, {"text": "old"})
        await client.xgroup_create(stream.name, "Functions.work", "$")
        id = await client.xadd(stream.name, {"text": "new/é", "n": 1})
    instance = app(stream.settings)
    assert await instance.monitor(stream.trigger).backlog() == 1
    [event] = await instance.listen(stream.trigger).has(1)
    entry = {"Id": id, "Values": {"text": "new/é", "n": "1"}}
    assert (json.loads(event.value.data), event.metadata) == (entry, entry | {"Key": stream.name})


async def test_deleted_entries_are_no_backlog_and_a_deleted_stream_is_joined_again(stream, app):
    instance = app(stream.settings)
    watch = instance.monitor(stream.trigger)
    async with stream.client() as client:
        await client.xgroup_create(stream.name, "work", "0", mkstream=True)
        ids = [await client.xadd(stream.name, {"text": text}) for text in "abc"]
        await client.xdel(stream.name, ids[1])
        assert await watch.backlog() == 2
        await client.xtrim(stream.name, 0, approximate=False)
        assert await watch.backlog() == 0
        host = instance.listen(stream.trigger)
        await stream.put(["d"])
        await host.has(1)
        await client.delete(stream.name)
    await stream.put(["e"])
    await host.has(2)


async def test_a_key_of_another_type_is_named(items, stream, app):
    await items.put(["a"])
    with pytest.raises(SourceUnavailable, match="WRONGTYPE"):
        await app(items.settings).monitor(stream.trigger | {"key": items.name}).backlog()


async def test_pub_sub_stays_awake_and_subscribes_again_after_a_restart(items, app):
    channel = f"{items.name}.*"
    binding = {"type": "redisPubSubTrigger", "connection": "Source", "channel": channel}
    instance = app(items.settings)
    assert await instance.monitor(binding).backlog() == 1
    host = instance.listen(binding | {"pattern": True})

    async def heard():
        async with items.client() as client:
            return await client.publish(f"{items.name}.a", "hi")

    await until(heard)
    await host.has(1)
    items.server.kill()
    await asyncio.to_thread(items.server.start)
    await until(heard)
    await host.stop()
    fields = {"SubscriptionChannel": channel, "Channel": f"{items.name}.a", "Message": "hi"}
    assert [(json.loads(e.value.data), e.metadata) for e in host.events] == [(fields, fields)] * 2
    assert any(host.errors) and host.errors[-1] == ""


async def test_commands_write_and_read(items, app):
    instance, key = app({"Source": items.server.url + "/3"}), items.name
    await instance.write(command("HSET {key}"), Value("string", b'["a 1", "b 2"]'), key=key)
    assert await instance.read(command("HGET {key} b"), key=key) == Value("string", b"2")
    assert await instance.read(command("hlen {key}"), key=key) == Value("string", b"2")
    assert await instance.read(command("GET missing")) is None
    with pytest.raises(AppConfigError, match="must only read"):
        await instance.read(command("{verb} {key}"), verb="DEL", key=key)
    with pytest.raises(SourceUnavailable, match="unknown command") as raised:
        await instance.write(command("SETT"), Value("json", b'["private words", "more"]'))
    assert "private" not in str(raised.value)
    assert await instance.read(command("HGET {key} a"), key=key) == Value("string", b"1")


async def test_tls_needs_a_trusted_authority(items, app):
    plain = {"Source": items.server.tls_connection_string}
    with pytest.raises(SourceUnavailable, match="certificate is not trusted"):
        await app(plain).monitor(items.trigger).backlog()
    trusting = plain | {"Source__caCertificate": items.server.authority}
    await app(trusting).write(items.output, Value("bytes", b"\xff"))
    [event] = await app(trusting).listen(items.trigger).has(1)
    assert event.value == Value("bytes", b"\xff")
    with pytest.raises(SourceUnavailable, match="for another name"):
        other = trusting | {"Source": plain["Source"] + ",sslHost=other.example"}
        await app(other).monitor(items.trigger).backlog()


async def test_pub_sub_keeps_what_arrives_during_a_slow_call_and_its_bytes(items, app):
    binding = {"type": "redisPubSubTrigger", "connection": "Source", "channel": items.name}
    gate = asyncio.Event()
    host = app(items.settings).listen(binding, lambda _: gate.wait())
    async with items.client() as client:
        # Redis disconnects a subscriber that leaves more than this unread: by default 32 MB.
        await client.config_set("client-output-buffer-limit", "pubsub 2mb 0 0")
        await until(lambda: client.publish(items.name, b"\xff"))
        [first] = await host.has(1)
        for _ in range(200):
            assert await client.publish(items.name, "x" * 100_000) == 1
    gate.set()
    await host.stop()
    assert len(host.events) == 201
    assert (first.metadata["Message"], first.metadata["Base64"]) == ("\ufffd", "/w==")
