"""An instance whose listeners were stopped through the admin API."""

import asyncio

import pytest

from funcyard_core.wire import control
from tests.controller.peers import http, queue, timer


async def ask(world, host, resume=False):
    host.answers.clear()
    host.send(control.AskDrain(id=1, resume=resume))
    await world.until(lambda: host.answers)
    return host.answers[0].status and host.answers[0].status.state


LIMITS = {
    "room": ({}, {}),
    "one instance": ({}, {"maximum_instances": 1}),
    "a full plan": ({"maximum_burst": 1}, {}),
    "dedicated": ({"tier": "Dedicated"}, {}),
}


@pytest.mark.parametrize("plan, scale", LIMITS.values(), ids=list(LIMITS))
async def test_its_events_are_served_by_a_successor(world, plan, scale):
    world.plan(**plan)
    app = world.app(functions=[http(), queue()], scale=scale)
    await world.ready()
    world.of()[0].host.pause()
    world.queues[app, "work"].waiting.append(1)
    await world.until(lambda: world.queues[app, "work"].done and len(world.pods) == 1, within_s=20)
    successor = world.of()[0].host
    assert await ask(world, successor) == "Completed"
    assert await ask(world, successor, resume=True) is None


async def test_its_ticks_go_to_a_successor_in_time(world):
    world.app(functions=[timer("0 * * * * *")])
    await world.ready()
    drained = world.of()[0]
    drained.host.pause()
    await world.until(lambda: world.runs)
    [run] = world.runs
    assert run.instance != drained.key and run.began_s - run.scheduled_s < 1


async def test_any_instance_answers_for_it_and_resumes_it(world):
    world.app(functions=[http(), queue()], scale={"always_ready_instances": 2})
    await world.ready()
    drained, other = (pod.host for pod in world.of())
    assert await ask(world, other) is None
    drained.pause()
    await asyncio.sleep(30)
    assert await ask(world, other) == "Completed"
    assert await ask(world, other, resume=True) is None
    assert not drained.paused and world.calls["create"] == 2


async def test_the_drain_is_in_progress_until_its_calls_have_ended(world):
    app = world.app(functions=[http(), queue()])
    world.queues[app, "work"].waiting.append(30)
    await world.until(lambda: world.queues[app, "work"].running)
    drained = world.of()[0]
    drained.host.pause()
    await world.until(lambda: drained.instance.leaving)
    successor = world.of(phase="ready")[0].host
    assert await ask(world, successor) == "InProgress"
    await world.until(lambda: world.queues[app, "work"].done)
    await asyncio.sleep(1)
    assert await ask(world, successor) == "Completed"
