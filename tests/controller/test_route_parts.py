"""A route table that does not fit in one frame. The limits are shrunk to some kilobytes."""

import asyncio

import pytest

from funcyard_controller import route_feed
from funcyard_core.wire import control
from funcyard_core.wire.channel import Channel
from funcyard_frontend import routing
from tests.controller.peers import dial

FRAME_BYTES = 16_000


@pytest.fixture
async def apps(world, monkeypatch):
    monkeypatch.setattr(route_feed, "WHOLE_BYTES", FRAME_BYTES // 2)
    monkeypatch.setattr(route_feed, "PART_BYTES", FRAME_BYTES // 4)
    names = [[f"{'h' * 200}.{n}.{app}.example.com" for n in range(10)] for app in range(20)]
    keys = [world.app(f"a{n}", plan="none", hostnames=each) for n, each in enumerate(names)]
    await asyncio.sleep(1)
    return set(keys)


async def test_a_frontend_gets_every_route_and_drops_those_deleted_while_it_was_away(
    world, apps, monkeypatch, tmp_path
):
    table, sizes = routing.Routing(hold_s=1), []

    async def connect_once(controller, decoder, receive, greet):
        def heard(message, blob):
            receive(message, blob)
            sizes.append((table.known.is_set(), len(table.apps)))

        channel = Channel(decoder, heard, max_frame_bytes=FRAME_BYTES)
        greet(channel)
        dial(world.controller, channel)
        await asyncio.sleep(1)
        assert not channel.closed.done()
        channel.close()

    monkeypatch.setattr(routing, "stay_connected", connect_once)
    (token := tmp_path / "token").write_text("frontend")
    await table.follow("", token, "f")
    assert table.apps.keys() == apps
    assert len(sizes) > 3 and all(known == (size == 20) for known, size in sizes)
    world.delete_app("ns/a3")
    await asyncio.sleep(1)
    sizes.clear()
    await table.follow("", token, "f")
    assert table.apps.keys() == apps - {"ns/a3"} and min(size for _, size in sizes) == 19


async def test_a_frontend_that_knows_nothing_of_parts_never_loses_a_route(world, apps):
    [old] = world.frontends
    receive, sizes = old.receive, []
    old.receive = lambda *message: (receive(*message), sizes.append(len(old.routes)))
    await world.restart()
    await asyncio.sleep(3)
    assert len(sizes) > 3 and set(sizes) == {len(apps)}


async def test_a_slow_frontend_is_sent_no_more_than_it_reads(world, apps):
    heard = []
    channel = Channel(control.to_frontend, lambda message, _: heard.extend(message.routes))
    channel.send(control.FrontEndHello(token="frontend", name="slow"))
    pipe = dial(world.controller, channel)
    pipe.pause_reading()
    await asyncio.sleep(1)
    assert sum(map(len, pipe.inbox)) < FRAME_BYTES
    pipe.resume_reading()
    await world.until(lambda: {route.app for route in heard} == apps, within_s=2)


async def test_demand_for_many_apps_may_be_larger_than_a_hosts_report(world):
    await asyncio.sleep(2)
    [frontend] = world.frontends
    channel = frontend.channel
    frontend.send(control.Demand(requests={f"{n:0120}": 1 for n in range(20_000)}))
    await asyncio.sleep(1)
    assert not channel.closed.done()
