"""Apps that share a plan, and its placeholders."""

import asyncio

import pytest

from funcyard_controller.app_scaler import AppScaler
from tests.controller.peers import Host, http, queue

SLEEPY = {"idle_seconds": 10}


async def test_a_backlog_stops_at_maximum_burst_and_says_so(world):
    world.plan(maximum_burst=4)
    world.queues[world.app(functions=[queue()]), "work"].waiting += [1] * 3000
    await world.until(lambda: world.says("ScalingLimited", "True", "MaximumBurst"))
    assert len(world.pods) == 4


async def test_one_apps_backlog_does_not_keep_another_from_waking(world):
    world.plan(maximum_burst=4)
    hog, other = world.app("hog", [queue()]), world.app("other", scale=SLEEPY)
    await world.asleep(other)
    world.queues[hog, "work"].waiting += [1] * 9000
    await world.until(lambda: len(world.of(hog, "ready")) == 4)
    [request] = world.request(other)
    assert await world.until(lambda: request.status == 200) < 7
    await world.until(lambda: len(world.of(hog, "ready")) == 4)


async def test_a_long_job_on_the_instance_that_was_to_make_room_costs_another(world):
    world.plan(maximum_burst=3)
    hog, other = world.app("hog", [queue()]), world.app("other", scale=SLEEPY)
    await world.asleep(other)
    source = world.queues[hog, "work"]
    source.target, source.waiting = 1, [2] * 900
    await world.until(lambda: len(world.of(hog, "ready")) == 3)
    [request] = world.request(other)
    await world.until(lambda: world.of(hog, "draining"))
    world.of(hog, "draining")[0].host.events["work"] += 1
    assert await world.until(lambda: request.status == 200) < 30


async def test_two_backlogs_share_evenly_above_a_reservation(world):
    world.plan(maximum_burst=8)
    world.app("reserved", scale={"always_ready_instances": 2})
    first, second = (world.app(name, [queue()]) for name in "ab")
    world.queues[first, "work"].waiting += [5] * 9000
    await world.until(lambda: len(world.of(first, "ready")) == 6, within_s=120)
    world.queues[second, "work"].waiting += [5] * 9000
    await asyncio.sleep(30)
    assert [len(world.of(key, "ready")) for key in (first, second, "ns/reserved")] == [3, 3, 2]


@pytest.mark.parametrize("burst", [1, 3])
async def test_more_busy_apps_than_maximum_burst_take_turns(world, burst):
    world.plan(maximum_burst=burst)
    apps = [world.app(f"a{number}") for number in range(5)]
    await world.ready(*apps)
    await asyncio.gather(*(world.traffic(app, 2, for_s=240) for app in apps))
    await world.until(lambda: all(request.status for request in world.requests), within_s=120)
    assert not world.failed_requests()
    assert max(request.waited_s for request in world.requests) < 5 * 22 / burst


async def test_an_idle_app_gives_way_at_once(world):
    world.plan(maximum_burst=1)
    apps = [world.app(name) for name in "ab"]
    await world.ready(*apps)
    for app in apps * 2:
        [request] = world.request(app)
        assert await world.until(lambda r=request: r.status == 200) < 5


async def test_a_crowd_of_new_apps_does_not_stand_before_a_request(world):
    world.plan(maximum_burst=2)
    app = world.app(scale=SLEEPY)
    await world.asleep()
    crowd = [world.app(f"new{number}") for number in range(40)]
    await asyncio.sleep(10)
    [request] = world.request(app)
    assert await world.until(lambda: request.status == 200) < 12
    await world.ready(*crowd, within_s=120)


async def test_lowering_maximum_burst_drains_the_surplus(world):
    app = world.app()
    traffic = world.spawn(world.traffic(app, 100, for_s=40))
    await world.until(lambda: len(world.of(phase="ready")) > 6)
    world.plan(maximum_burst=2)
    await world.until(lambda: len(world.pods) == 2, within_s=10)
    await traffic
    assert not world.failed_requests()


async def test_a_plan_that_cannot_hold_its_reservations_says_so(world):
    world.plan(maximum_burst=3)
    apps = [world.app(name, scale={"always_ready_instances": 2}) for name in "ab"]
    await world.until(lambda: world.says("Ready", "False", "ReservationsExceedBurst", "ns/premium"))
    await world.ready(*apps)
    assert sorted(len(world.of(app)) for app in apps) == [1, 2]
    world.plan(maximum_burst=4)
    await world.until(
        lambda: world.says("Ready", "True", key="ns/premium") and len(world.pods) == 4
    )


async def test_a_missing_plan_is_named_and_nothing_starts_until_it_exists(world):
    app = world.app(plan="gold")
    await world.until(lambda: world.says("Ready", "False", "PlanNotFound"))
    assert world.request(app)[0].status == 503
    assert not world.pods
    world.plan("gold")
    await world.ready()
    del world.plans["ns/gold"]
    world.controller.remove_plan("ns/gold")
    await world.until(lambda: not world.pods and world.says("Ready", "False", "PlanNotFound"))


async def test_apps_without_a_plan_share_the_default_one(world):
    world.app(plan=None)
    await world.ready()
    assert [pod.instance.plan for pod in world.of()] == ["default"]
    world.delete_app("ns/a")
    await world.until(lambda: not world.pods)
    assert [plan.name for plan in (await world.controller.snapshot()).plans] == ["premium"]


async def test_an_app_moves_to_another_plan_with_no_failed_request(world):
    world.plan("gold")
    app = world.app()
    traffic = world.spawn(world.traffic(app, 4, for_s=40))
    await asyncio.sleep(10)
    began = len(world.requests)
    world.app(plan="gold")
    await traffic
    assert {pod.instance.plan for pod in world.of()} == {"gold"}
    assert not any(request.waited_s for request in world.requests[began:])


async def test_consumption_has_no_floor_and_no_always_ready_instances(world):
    world.plan(tier="Consumption", minimum_instances=2)
    world.app(scale={"always_ready_instances": 2})
    await world.asleep()
    assert (world.peak_pods, world.pods) == (1, {})


async def test_dedicated_follows_replicas_and_ignores_events(world):
    world.plan(tier="Dedicated")
    app = world.app(functions=[http(), queue()], replicas=2, scale=SLEEPY)
    world.queues[app, "work"].waiting += [1] * 500
    await world.traffic(app, 200, for_s=10)
    await asyncio.sleep(60)
    assert (world.peak_pods, len(world.pods)) == (2, 2)
    world.app(replicas=3)
    await world.until(lambda: world.status().ready_instances == 3)
    world.app(replicas=0)
    await world.until(lambda: not world.pods and world.says("Ready", "True", "Stopped"))
    assert world.request(app)[0].status == 503


async def test_a_placeholder_wakes_an_app_without_waiting_for_the_driver(world):
    world.plan(minimum_instances=2)
    app = world.app(scale=SLEEPY)
    await world.asleep()
    await world.until(lambda: len(world.of(None, "placeholder")) == 2)
    creates = world.calls["create"]
    [request] = world.request(app)
    await asyncio.sleep(5)
    assert request.waited_s == pytest.approx(0.2, abs=0.001)  # the load itself
    assert (len(world.of(app)), len(world.of(None)), world.calls["create"]) == (1, 1, creates)


async def test_placeholders_are_shaped_for_the_apps_most_likely_to_wake(world):
    world.plan(minimum_instances=1)
    python = world.app("python", scale=SLEEPY)
    node = world.app("node", runtime={"stack": "node"}, scale=SLEEPY)
    for app in (node, python):
        for _ in range(8):
            await world.asleep(python, node)
            await asyncio.sleep(5)
            [request] = world.request(app)
            await world.until(lambda r=request: r.status)
        assert request.waited_s < 0.3


async def test_a_placeholder_of_another_shape_gives_up_its_room(world):
    world.plan(minimum_instances=2, maximum_burst=2)
    await world.until(lambda: len(world.of(None, "placeholder")) == 2)
    await asyncio.sleep(5)
    world.app(package={"image": "example.com/app"})
    await world.ready(within_s=5)
    assert (len(world.of()), len(world.of(None)), world.calls["adopt"]) == (1, 1, 0)


async def test_a_placeholder_whose_adoption_was_never_recorded_serves_no_second_app(world):
    world.plan(minimum_instances=1)
    first, second = (world.app(name, scale=SLEEPY) for name in "ab")
    await world.asleep(first, second)
    await world.until(lambda: world.of(None, "placeholder"))
    [pod] = world.of(None)
    world.api_is_down = True
    world.request(first)
    await asyncio.sleep(1)
    await world.stop()
    world.api_is_down = False
    [request] = world.request(second)
    world.start()
    await world.until(lambda: request.status == 200 and pod.key not in world.pods)


async def test_sleeping_apps_cost_no_writes_and_no_work_for_a_wake(world, monkeypatch):
    apps = [world.app(f"a{n}", [queue() if n < 10 else http()], scale=SLEEPY) for n in range(100)]
    await world.asleep(*apps)
    await asyncio.sleep(15)
    assessed, assess = set(), AppScaler.assess
    monkeypatch.setattr(
        AppScaler, "assess", lambda self, load: assessed.add(self.state.key) or assess(self, load)
    )
    world.calls.clear()
    await asyncio.sleep(60)
    assert (assessed, world.calls) == (set(), {})
    world.request(apps[50])
    await asyncio.sleep(30)
    assert assessed == {apps[50]}


async def three_apps_at_one_instance(world, busy_s):
    """The second has it, for a request that lasts so long."""
    world.plan(maximum_burst=1)
    keys = [world.app(name, scale={"idle_seconds": 5}) for name in "abc"]
    await world.asleep(*keys)
    world.request(keys[1], busy_s)
    await world.until(lambda: world.of(keys[1]))
    return keys


async def test_a_restart_keeps_the_order_in_which_requests_came(world):
    keys = await three_apps_at_one_instance(world, busy_s=12)
    [first] = world.request(keys[2])
    await asyncio.sleep(2)
    [second] = world.request(keys[0])
    await world.restart()
    await world.until(lambda: first.status or second.status)
    assert (first.status, second.status) == (200, None)


async def test_a_broken_revision_does_not_use_up_its_apps_turn(world):
    keys = await three_apps_at_one_instance(world, busy_s=1)
    world.app("a", settings={"BROKEN": "1"})
    [first] = world.request(keys[0])
    await asyncio.sleep(1)
    [second] = world.request(keys[2])
    await world.until(lambda: first.status or second.status)
    assert (first.status, second.status) == (200, None)


@pytest.mark.parametrize("is_older", [False, True], ids=["this host", "an older host"])
async def test_placeholders_are_told_once_of_the_sdks_that_their_plans_apps_use(
    world, monkeypatch, is_older
):
    monkeypatch.setattr(Host, "takes_preload", not is_older)
    world.plan(minimum_instances=1)
    await world.asleep(world.app("plain", scale=SLEEPY))
    await world.until(lambda: world.of(None, "placeholder"))
    assert world.of(None)[0].host.preloads == []
    await world.asleep(world.app("blobs", scale=SLEEPY, settings={"SDKS": "b a"}))
    await asyncio.sleep(30)
    assert world.of(None)[0].host.preloads == ([] if is_older else [["a", "b"]])
    world.delete_app("ns/blobs")
    await asyncio.sleep(30)
    assert world.of(None)[0].host.preloads == ([] if is_older else [["a", "b"], []])
