import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from funcyard_controller.scaling.demand import (
    Backlog,
    Load,
    Policy,
    Scaler,
    instances_called_for,
    next_wake_s,
    scheduled_duty,
)
from funcyard_controller.scaling.placeholders import apportion
from funcyard_controller.scaling.rollout import LiveInstance, next_steps
from funcyard_controller.scaling.sharing import Claim, Turn, share

seeded = settings(derandomize=True, deadline=None, max_examples=150)


def queues(*events):
    return [Backlog(f"f{number}", count, 24) for number, count in enumerate(events)]


def capped(events, cap):
    return Backlog("hub", events, 24, max_instances=cap)


CALLED_FOR = {  # load, instances now, called for
    "no work": (Load(), 3, 0),
    "a spike is met in one step": (Load(requests=100), 0, 7),
    "a backlog is not paced": (Load(backlogs=queues(500)), 1, 21),
    "requests to grow add up": (Load(backlogs=queues(96, 144, 72)), 2, 2 + 2 + 4 + 1),
    "growing beats shrinking": (Load(backlogs=queues(120, 1)), 4, 5),
    "shrinking goes by the largest": (Load(requests=32, backlogs=queues(72)), 6, 3),
    "a message each is one instance": (Load(backlogs=queues(1, 1, 1, 1, 1)), 0, 1),
    "a timer needs one": (Load(duty="a timer is due"), 0, 1),
    "a source's cap bounds its backlog": (Load(backlogs=[capped(500, 4)]), 0, 4),
    "a cap is not a floor": (Load(backlogs=[capped(30, 4)]), 0, 2),
    "a lowered cap gives instances back": (Load(backlogs=[capped(500, 4)]), 9, 4),
    "a cap does not bound other work": (Load(requests=160, backlogs=[capped(500, 2)]), 2, 10),
    "events under a cap of zero still get an instance": (Load(backlogs=[capped(5, 0)]), 0, 1),
    "work that is not yet due needs none": (Load(backlogs=[Backlog("f", 0, 1, None, 9)]), 0, 0),
}


@pytest.mark.parametrize("load, have, expected", CALLED_FOR.values(), ids=list(CALLED_FOR))
def test_instances_called_for(load, have, expected):
    assert instances_called_for(load, 16, have)[0] == expected


WAKES = {  # each source's wake_at_s, an instance is needed by 100, the next wake after 100
    "no source asks to be woken": ([None], False, math.inf),
    "the app sleeps until the earliest wake": ([300, None, 200], False, 200),
    "a wake that has come needs an instance": ([100, 300], True, 300),
    "a missed wake needs one until the source withdraws it": ([0], True, math.inf),
}


@pytest.mark.parametrize("times_s, needed, next_s", WAKES.values(), ids=list(WAKES))
def test_scheduled_wakes(times_s, needed, next_s):
    backlogs = [Backlog("f", 0, 1, wake_at_s=time_s) for time_s in times_s]
    assert bool(scheduled_duty(backlogs, by_s=100)) == needed
    assert next_wake_s(backlogs, after_s=100) == next_s


def replay(load_at, seconds, have=0, **policy):
    """The times at which the count changes, and to what."""
    scaler, changes = Scaler(), {}
    rules = Policy(**{"floor": 0, "ceiling": 20, "pre_warmed": 0} | policy)
    for now_s in range(seconds):
        wanted = scaler.decide(rules, load_at(now_s), have=have, now_s=now_s).wanted
        if wanted != have:
            changes[now_s] = have = wanted
    return changes


def test_scale_in_waits_then_halves_then_sleeps():
    changes = replay(lambda t: Load(requests=256 * (t < 10)), 400)
    assert changes == {0: 16, 71: 8, 86: 4, 101: 2, 116: 1, 310: 0}


def test_scale_in_stops_at_the_floor():
    assert replay(lambda t: Load(requests=80 * (t < 1)), 400, floor=3) == {0: 5, 62: 3}


def test_two_requests_with_a_sleep_between_them_are_not_traffic():
    def load_at(now_s):
        return Load(requests=int(now_s % 6 < 2), serving=now_s % 6 in (1, 2))

    assert set(replay(load_at, 30, pre_warmed=1, idle_s=1).values()) == {0, 1}


def test_bursts_within_the_hold_change_nothing():
    assert replay(lambda t: Load(requests=128 * (t % 45 == 0)), 1000) == {0: 8}


def test_bursts_further_apart_than_the_hold_lengthen_it():
    changes = replay(lambda t: Load(requests=128 * (t % 100 == 0)), 2000)
    assert (max(changes), changes[100]) == (100, 8)


def test_unknown_demand_scales_nothing_in_but_known_demand_still_scales_out():
    changes = replay(lambda t: Load(requests=80 * (t == 500), unknown="no report"), 1000, have=3)
    assert changes == {500: 5}


def test_a_new_controller_takes_what_it_finds_for_a_peak():
    assert replay(lambda _: Load(), 400, have=4) == {61: 2, 76: 1, 300: 0}


def busy(wanted, have=0, **fields):
    return Claim(**{"have": have, "wanted": wanted, "needed": wanted, "turn": Turn.OVER} | fields)


IDLE = Claim(have=1, wanted=1)
SHARES = {  # capacity, claims, granted
    "all fit": (9, [busy(3), busy(4)], [3, 4]),
    "evenly, beyond the modest": (9, [busy(1), busy(20), busy(20)], [1, 4, 4]),
    "an odd one stays where it is": (5, [busy(9, have=2), busy(9, have=3)], [2, 3]),
    "reservations first": (4, [Claim(0, 3, reserved=3), busy(9)], [3, 1]),
    "work before an instance never used": (3, [IDLE, busy(9)], [0, 3]),
    "an app just used keeps one": (3, [replace(IDLE, recent=True), busy(9)], [1, 2]),
    "but not from one that has none": (1, [replace(IDLE, recent=True), busy(1)], [0, 1]),
    "a spare takes nobody's instance": (2, [IDLE, busy(2, have=1, needed=1)], [1, 1]),
    "a turn is not cut short": (
        1,
        [busy(1, turn=Turn.HOLDING), busy(1, turn=Turn.WAITING)],
        [1, 0],
    ),
    "a finished turn passes on": (1, [busy(1), busy(1, turn=Turn.WAITING)], [0, 1]),
    "a rollout borrows one": (6, [busy(2, needed=1, rolling=True), busy(9)], [2, 4]),
}


@pytest.mark.parametrize("capacity, claims, granted", SHARES.values(), ids=list(SHARES))
def test_share(capacity, claims, granted):
    assert list(share(capacity, {str(n): c for n, c in enumerate(claims)}).values()) == granted


small = st.integers(0, 6)
claims = st.builds(Claim, small, small, small, small, st.none() | st.sampled_from(Turn))


@seeded
@given(st.integers(0, 20), st.dictionaries(st.sampled_from("abcdef"), claims))
def test_sharing_wastes_nothing_and_starves_nobody(capacity, claims):
    granted = share(capacity, claims)
    assert sum(granted.values()) == min(capacity, sum(claim.wanted for claim in claims.values()))
    assert all(granted[key] <= claim.wanted for key, claim in claims.items())
    if any(c.turn is not None and c.wanted and not granted[key] for key, c in claims.items()):
        assert all(granted[key] <= max(1, claim.reserved) for key, claim in claims.items())


OLD, NEW = LiveInstance("old", outdated=True), LiveInstance("new")
STARTING = LiveInstance("starting", ready=False)
JOB, REQUESTS = LiveInstance("job", event_calls=1), LiveInstance("requests", http_calls=9)
STEPS = {  # live, wanted, room, start, stop
    "the idle leave first": ([JOB, NEW, REQUESTS], 2, 2, 0, ["new"]),
    "then those with only requests": ([JOB, NEW, REQUESTS], 1, 1, 0, ["new", "requests"]),
    "but before all, those not yet ready": ([NEW, STARTING], 1, 1, 0, ["starting"]),
    "a successor starts first": ([OLD], 1, 2, 1, []),
    "and is waited for": ([OLD, STARTING], 1, 2, 0, []),
    "then the old one goes": ([OLD, NEW], 1, 2, 0, ["old"]),
    "with no room, the old one makes way": ([OLD, NEW], 2, 2, 1, ["old"]),
    "but not while another is on its way": ([OLD, STARTING], 2, 2, 0, []),
}


@pytest.mark.parametrize("live, wanted, room, start, stop", STEPS.values(), ids=list(STEPS))
def test_next_steps(live, wanted, room, start, stop):
    steps = next_steps(live, wanted=wanted, room=room, make_way=True)
    assert (steps.start, steps.stop) == (start, stop)


@seeded
@given(st.lists(st.tuples(st.booleans(), st.booleans()), max_size=8), small, small)
def test_a_rollout_stays_within_its_room_and_ends(kinds, wanted, room):
    live = [LiveInstance(str(n), ready, outdated) for n, (ready, outdated) in enumerate(kinds)]
    for turn in range(20):
        steps = next_steps(live, wanted=wanted, room=room, make_way=True)
        live = [replace(s, ready=True) for s in live if s.name not in steps.stop]
        live += [LiveInstance(f"{turn}.{n}", ready=False) for n in range(steps.start)]
        assert len(live) <= room
    assert [each.outdated for each in live] == [False] * min(wanted, room)


POOLS = {  # total, weights, have, counts
    "the likeliest": (1, {"a": 1, "b": 2}, {}, {"a": 0, "b": 1}),
    "one that waits is not replaced lightly": (1, {"a": 2, "b": 3}, {"a": 1}, {"a": 1, "b": 0}),
    "each gets one first": (2, {"a": 1, "b": 99}, {}, {"a": 1, "b": 1}),
    "then in proportion": (8, {"a": 1, "b": 3}, {}, {"a": 2, "b": 6}),
    "no shapes": (3, {}, {}, {}),
}


@pytest.mark.parametrize("total, weights, have, counts", POOLS.values(), ids=list(POOLS))
def test_apportion(total, weights, have, counts):
    assert apportion(total, weights, have) == counts
