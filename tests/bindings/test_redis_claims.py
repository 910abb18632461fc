"""How Redis lists and streams count attempts, and go on when Redis is in trouble."""

import asyncio
import json

import pytest

from tests.support.relay import Relay
from tests.support.sources import RedisList, RedisStream, until

pytestmark = pytest.mark.brokers

MANY = {"cardinality": "many"}


@pytest.fixture(params=[RedisList, RedisStream], ids=["list", "stream"])
def source(request, each_redis):
    return request.param(each_redis)


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr("funcyard_bindings.redis.key.lease_s", lambda _: 0.25)


def texts(source, *hosts):
    return [source.text(event.value.data.decode()) for host in hosts for event in host.events]


async def test_a_backlog_that_has_filled_maxmemory_drains_through_failures(source, app):
    await source.put(["bad", *(f"m{number}" for number in range(40))])
    async with source.client() as client:
        await client.config_set("maxmemory", 1)
        try:
            host = app(source.settings).listen(source.trigger, lambda e: b"bad" not in e.value.data)
            assert await until(source.poison) == ["bad"]
            await host.has(45)
            await host.stop()
        finally:
            await client.config_set("maxmemory", 0)
    assert (len(host.events), host.errors) == (45, [])
    assert await app(source.settings).monitor(source.trigger).backlog() == 0


async def test_the_backlog_counts_what_is_running_and_what_is_not(source, app):
    await source.put([str(number) for number in range(50)])
    host = app(source.settings).listen(source.trigger, lambda _: asyncio.sleep(99))
    await until(lambda: host.running == 16)
    assert await app(source.settings, instance="").monitor(source.trigger).backlog() == 50


async def test_only_the_bad_item_of_a_batch_ends_in_poison(source, app):
    await source.put(["a", "bad", "c"])
    host = app(source.settings).listen(source.trigger | MANY, lambda e: b"bad" not in e.value.data)
    await until(source.poison)
    await host.has(7)
    await host.stop()
    assert await source.poison() == ["bad"]
    first, *rest = ([*map(source.text, json.loads(event.value.data))] for event in host.events)
    assert (first, sorted(rest)) == (["a", "bad", "c"], [["a"], *[["bad"]] * 4, ["c"]])
    assert host.events[0].metadata == {"Key": source.name, "Count": 3}


async def test_only_the_event_that_ends_its_instance_ends_in_poison(source, app, short_lease):
    await source.put(["a", "fatal", "c"])
    finished = []

    async def work(event):
        if b"fatal" in event.value.data:
            host.task.cancel()
        await asyncio.sleep(0.05)
        finished.append(source.text(event.value.data.decode()))

    async def is_poison():
        nonlocal host
        if host.task.done():
            host = app(source.settings).listen(source.trigger, work)
        return await source.poison()

    host = app(source.settings).listen(source.trigger, work)
    assert await until(is_poison) == ["fatal"]
    await until(lambda: sorted(finished) == ["a", "c"])


async def test_lapsed_leases_leave_an_event_all_its_attempts(source, app, short_lease):
    await source.put(["bad"])
    for _ in range(3):
        dying = app(source.settings).listen(source.trigger, lambda _: asyncio.sleep(99))
        await until(lambda: dying.events)  # noqa: B023
        await dying.crash()
    host = app(source.settings).listen(source.trigger, lambda _: False)
    await until(source.poison)
    assert len(host.events) == 5


async def test_a_poison_key_that_refuses_an_event_holds_up_no_other(source, app, short_lease):
    async with source.client() as client:
        await client.set(f"{{{source.name}}}-poison", "of another type")
        await source.put(["bad"])
        host = app(source.settings).listen(source.trigger, lambda e: b"bad" not in e.value.data)
        await until(lambda: any("-poison" in error for error in host.errors))
        await source.put(["good"])
        await host.has(6)
        await client.delete(f"{{{source.name}}}-poison")
    assert await until(source.poison) == ["bad"]
    assert texts(source, host) == [*["bad"] * 5, "good"]


async def test_a_late_renewal_and_a_lost_outcome_are_reported(
    source, app, short_lease, monkeypatch
):
    monkeypatch.setattr("funcyard_bindings.delivery.running.LEAVING_PATIENCE_S", 0.1)
    await source.put(["long"])
    gate = asyncio.Event()
    async with Relay(source.server) as relay:
        host = app(relay.settings).listen(source.trigger, lambda _: gate.wait())
        await until(lambda: host.events)
        relay.refusing = True
        relay.cut()
        await until(lambda: any("may run twice" in error for error in host.errors))
        gate.set()
        await host.stop()
    assert any("will run again" in error for error in host.errors)


async def test_an_instance_that_stops_puts_failed_items_back_in_their_list(each_redis, app):
    items = RedisList(each_redis)
    await items.put(list("abc"))

    def fail(_):
        host.stopping.set()
        return False

    host = app(items.settings).listen(items.trigger | {"maxBatchSize": 2}, fail)
    await asyncio.wait_for(host.task, 60)
    async with items.client() as client:
        assert await client.lrange(items.name, 0, -1) == list("abc")
        assert await client.keys(f"*{items.name}*") == [items.name]


async def test_what_version_1_stored_is_picked_up_by_an_edited_trigger(each_redis, app):
    items = RedisList(each_redis)
    prefix = f"{{{items.name}}}:funcyard:v1"
    async with items.client() as client:
        await client.hset(f"{prefix}:items", mapping={"f.1.1": "crashed", "f.1.2": "failed"})
        await client.zadd(f"{prefix}:leases", {"f.1.1": 1_700_000_000_000, "f.1.2": 0})
        await client.hset(f"{prefix}:retries", "f.1.2", 3)
        edited = items.trigger | {
            "listDirection": 1,
            "maxBatchSize": 5000,
            "pollingIntervalInMs": 0,
        }
        host = app(items.settings).listen(edited, lambda event: event.value.data == b"crashed")
        assert await until(items.poison) == ["failed"]
        await host.stop()
        assert sorted(texts(items, host)) == ["crashed", "failed"]
        assert await client.keys(f"{prefix}*") == []


async def test_entries_left_pending_run_and_trimmed_ones_are_reported(each_redis, app):
    stream = RedisStream(each_redis)
    await stream.put([f"m{number}" for number in range(250)])
    async with stream.client() as client:
        await client.xgroup_create(stream.name, "work", "0")
        [(_, entries)] = await client.xreadgroup("work", "gone", {stream.name: ">"})
        abandoned = [id for id, _ in entries[-2:]]  # behind pages of entries that are running
        await client.xclaim(stream.name, "work", "gone", 0, abandoned, idle=60_000)
        await client.xdel(stream.name, abandoned[0])
    host = app(stream.settings).listen(stream.trigger)
    await until(lambda: any("deleted" in error for error in host.errors))
    await host.has(1)
    assert texts(stream, host) == ["m249"]


async def test_a_binary_batch_keeps_its_bytes(each_redis, app):
    items = RedisList(each_redis)
    await items.put([b"\xff\x00", b"text"])
    host = app(items.settings).listen(items.trigger | MANY | {"dataType": "Binary"})
    [event] = await until(lambda: host.events)
    assert event.value.items() == [b"\xff\x00", b"text"]


async def test_where_azure_gives_text_the_bytes_come_beside_it(source, app, caplog):
    original = "/wA=" if isinstance(source, RedisList) else {"text": "/wA="}
    await source.put([b"\xff\x00"])
    host = app(source.settings).listen(source.trigger | MANY)
    [event] = await until(lambda: host.events)
    assert [*map(source.text, json.loads(event.value.data))] == ["\ufffd\x00"]
    assert event.metadata["Base64"] == [original]
    assert "not UTF-8" in caplog.text


async def test_a_busy_instance_leaves_a_suspect_to_an_idle_one(each_redis, app, short_lease):
    items = RedisList(each_redis)
    prefix = f"{{{items.name}}}:funcyard:v1"
    await items.put(["long"])
    busy = app(items.settings).listen(items.trigger, lambda _: asyncio.sleep(99))
    await busy.has(1)
    async with items.client() as client:
        await client.hset(f"{prefix}:items", "f.1.1", "suspect")
        await client.hset(f"{prefix}:retries", "f.1.1:lapses", 1)
        await client.zadd(f"{prefix}:leases", {"f.1.1": 1_700_000_000_000})
        await until(lambda: client.zcount(f"{prefix}:leases", 0, 0))  # handed back
    idle = app(items.settings).listen(items.trigger)
    await idle.has(1)
    await idle.stop()
    await items.put(["next"])
    await busy.has(2)
    assert (texts(items, busy), texts(items, idle)) == (["long", "next"], ["suspect"])
