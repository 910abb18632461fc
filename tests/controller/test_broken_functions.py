"""A function whose import fails for a while, as when its database is away."""

import asyncio

import pytest

from tests.controller.peers import http, queue, timer

FUNCTIONS = [http(), queue(), timer("0 */2 * * * *")]


def errors(world):
    return {function.name for function in world.status().functions if function.error}


async def woken_without_its_database(world, **fields):
    app = world.app(functions=FUNCTIONS, scale={"idle_seconds": 10}, **fields)
    await world.asleep()
    world.unloadable = {"work", "tick"}
    world.request(app)
    await world.until(lambda: world.says("FunctionsHealthy", "False", "FunctionsBroken"))
    return app


@pytest.mark.parametrize("restart", [False, True])
async def test_the_others_serve_and_its_work_waits_until_it_is_back(world, restart):
    app = await woken_without_its_database(world)
    source = world.queues[app, "work"]
    source.waiting += [1] * 100
    await asyncio.sleep(60)
    if restart:
        await world.restart()
    await asyncio.sleep(190)
    assert errors(world) == {"work", "tick"} and world.says("Ready", "True")
    assert not any(f.get("error") for f in world.apps[app].revisions[0].info["functions"])
    assert (source.done, world.runs, world.peak_pods) == (0, [], 2)
    world.unloadable = set()
    await world.until(lambda: source.done == 100 and world.says("FunctionsHealthy", "True"))
    assert [run.payload["IsPastDue"] for run in world.runs] == [True]
    assert [request.status for request in world.requests] == [200] and not errors(world)


@pytest.mark.parametrize("burst", [20, 1])
async def test_it_comes_back_while_the_app_is_busy(world, burst):
    world.plan(maximum_burst=burst)
    app = await woken_without_its_database(world)
    first = world.of(phase="ready")[0]
    traffic = world.spawn(world.traffic(app, 1, for_s=80))
    await asyncio.sleep(45)
    assert not first.instance.leaving, "a try that fails must not cost the serving instance"
    assert world.says("InstancesHealthy", "True")
    world.unloadable = set()
    await world.until(lambda: world.says("FunctionsHealthy", "True"))
    await traffic
    assert not world.failed_requests()


async def test_one_comes_back_while_another_stays_broken(world):
    world.app(functions=FUNCTIONS, scale={"always_ready_instances": 3})
    await world.ready()
    world.unloadable = {"work", "tick"}
    for pod in world.of():
        world.remove_pod(pod)
    await world.until(lambda: errors(world) == {"work", "tick"})
    world.unloadable = {"tick"}
    await world.until(lambda: errors(world) == {"tick"})
    await asyncio.sleep(10)
    pods = {pod.key for pod in world.of(phase="ready")}
    await asyncio.sleep(100)
    assert len(pods) == 3 and pods <= set(world.pods)


async def test_one_that_was_broken_at_the_first_deployment_comes_back(world):
    world.unloadable = {"work"}
    app = world.app(functions=FUNCTIONS[:2], scale={"idle_seconds": 5})
    await world.asleep()
    await world.restart()
    world.queues[app, "work"].waiting.append(1)
    world.unloadable = set()
    await world.until(lambda: world.queues[app, "work"].done)
    assert world.says("FunctionsHealthy", "True")


async def test_one_that_never_loads_costs_few_starts_and_a_bad_binding_none(world):
    world.unloadable = {"work"}
    world.app(functions=FUNCTIONS[:2], scale={"idle_seconds": 5})
    world.app("b", [http(), queue("other", error="Not supported.")], scale={"idle_seconds": 5})
    await asyncio.sleep(1200)
    assert 2 + 4 <= world.calls["create"] <= 2 + 5


async def test_one_that_the_app_no_longer_registers_is_not_forgotten(world):
    app = world.app(functions=FUNCTIONS[:2], scale={"idle_seconds": 5})
    await world.asleep()
    world.functions[app] = FUNCTIONS[:1]
    world.request(app)
    await world.until(lambda: errors(world) == {"work"})
    world.queues[app, "work"].waiting.append(1)
    await asyncio.sleep(1)
    world.functions[app] = FUNCTIONS[:2]
    await world.until(lambda: world.queues[app, "work"].done)


async def test_a_tick_goes_elsewhere_when_a_restarted_worker_has_lost_its_function(world):
    world.app(functions=FUNCTIONS)
    await asyncio.sleep(119.9)
    host = world.of()[0].host
    host.reload_errors = {"tick": "The database is away."}  # it reports this only after the tick
    await world.until(lambda: world.runs)
    assert [run.instance != host.name for run in world.runs] == [True]


async def test_a_new_revision_is_held_only_to_the_functions_that_work_now(world):
    await woken_without_its_database(world)
    world.app(settings={"VERSION": "2"})
    await world.ready()
    world.unloadable |= {"hello"}
    world.app(settings={"VERSION": "3"})
    await world.until(lambda: world.says("Ready", "False", "FunctionsBroken"))
    assert "keeps serving" in world.condition().message
