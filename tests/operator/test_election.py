"""Leader election on virtual time, with the Lease in a variable."""

import asyncio
import itertools
import random

import pytest

from funcyard_kube.errors import ApiError, Unreachable
from funcyard_operator.election import HOLD_S, LEASE_S, POLL_S, RENEW_S, Election, Lease

NEVER_S = 1e6


def now():
    return asyncio.get_running_loop().time()


class Register:
    """A value with compare-and-swap."""

    def __init__(self):
        self.lease = None
        self.writes = []  # time and holder
        self._versions = itertools.count()

    def swap(self, before, holder):
        if before != self.lease:
            raise ApiError(409, "changed")
        self.lease = Lease(holder, str(next(self._versions)))
        self.writes.append((now(), holder))
        return self.lease


class Replica:
    """An Election and its LeaseStore, whose requests take `delays()` to go and to return."""

    def __init__(self, world, name, *, offset_s=0, rate=1, delays=lambda: (0, 0)):
        self.world, self.name, self.delays = world, name, delays
        self.failing = set()  # of "read" and "swap"
        self.reads = 0
        self.has_seen_lease = False
        self.won_s = self.lost_s = None
        self.election = Election(self, name, lambda: offset_s + now() * rate)
        self.task = asyncio.create_task(self._run())

    async def _run(self):
        await self.election.win()
        self.won_s = now()
        self.world.check()
        await self.election.hold()
        self.lost_s = now()

    def leads(self):
        return not self.task.cancelled() and self.election.leads()

    async def stop(self):
        """As on SIGTERM."""
        self.task.cancel()
        await asyncio.wait([self.task])
        await self.election.release()

    async def read(self):
        self.reads += 1
        return await self._request("read", lambda: self.world.register.lease)

    async def swap(self, before, holder):
        return await self._request("swap", lambda: self.world.register.swap(before, holder))

    async def _request(self, verb, act):
        if verb in self.failing:
            raise Unreachable("it is away")
        there_s, back_s = self.delays()

        async def travel():
            await asyncio.sleep(there_s)
            try:
                return act()
            except ApiError as error:
                return error
            finally:
                await asyncio.sleep(back_s)

        # Shielded, since a request that its sender gives up on may still arrive.
        self.world.requests.append(request := asyncio.create_task(travel()))
        answer = await asyncio.shield(request)
        asyncio.get_running_loop().call_soon(self.world.check)
        if isinstance(answer, ApiError):
            raise answer
        self.has_seen_lease |= answer is not None
        return answer


class World:
    def __init__(self):
        self.register = Register()
        self.replicas, self.requests, self.overlaps = [], [], []

    def start(self, name, **options):
        self.replicas.append(Replica(self, name, **options))
        return self.replicas[-1]

    def leaders(self):
        return [replica.name for replica in self.replicas if replica.leads()]

    def check(self):
        """Called after every answer, since only an answer can make a replica lead."""
        if len(self.leaders()) > 1:
            self.overlaps.append((now(), self.leaders()))

    async def pair(self, **standby_options):
        leader = self.start("a")
        await asyncio.sleep(0.25)
        standby = self.start("b", **standby_options)
        await asyncio.sleep(20.25)
        return leader, standby


@pytest.fixture
async def world(virtual_time):
    world = World()
    yield world
    for task in (*world.requests, *(replica.task for replica in world.replicas)):
        task.cancel()
    assert world.overlaps == []


async def test_the_first_replica_leads_at_once_and_renews_with_one_request_each_time(world):
    leader, standby = await world.pair()
    assert (leader.won_s, world.leaders()) == (0, ["a"])
    assert world.register.writes == [(time_s, "a") for time_s in range(0, 21, RENEW_S)]
    assert leader.reads == 1
    assert standby.election.in_contact


async def test_of_replicas_that_start_together_one_wins_and_no_warning_is_logged(world, caplog):
    for name in "abc":
        world.start(name, delays=lambda: (0.1, 0.1))
    await asyncio.sleep(60)
    assert len(world.leaders()) == len({holder for _, holder in world.register.writes}) == 1
    assert caplog.records == []


@pytest.mark.parametrize("offset_s", [0, -86_400, 86_400])
async def test_a_standby_takes_over_from_a_dead_leader_whatever_its_clock_says(world, offset_s):
    leader, standby = await world.pair(offset_s=offset_s)
    leader.task.cancel()
    last_s, _ = world.register.writes[-1]
    await asyncio.sleep(30)
    assert LEASE_S <= standby.won_s - last_s <= LEASE_S + 2 * POLL_S


async def test_a_standby_takes_over_a_released_lease_at_its_next_read(world):
    leader, _ = await world.pair()
    await leader.stop()
    assert not leader.election.leads()
    await asyncio.sleep(POLL_S)
    assert world.leaders() == ["b"]


async def test_a_standby_that_stops_releases_nothing(world):
    _, standby = await world.pair()
    await standby.stop()
    assert world.register.lease.holder == "a"


async def test_a_restarted_leader_takes_its_own_lease_back_at_once(world):
    leader, _ = await world.pair()
    leader.task.cancel()
    started_s, again = now(), world.start("a")
    await asyncio.sleep(30)
    assert (again.won_s, world.leaders()) == (started_s, ["a"])


FAULTS = {
    "every request fails": {"failing": {"read", "swap"}},
    "writes fail": {"failing": {"swap"}},
    "requests never arrive": {"delays": lambda: (NEVER_S, 0)},
    "requests arrive, and answers never do": {"delays": lambda: (0, NEVER_S)},
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=list(FAULTS))
async def test_a_leader_that_cannot_renew_stops_before_the_standby_starts(world, fault, caplog):
    leader, standby = await world.pair()
    last_s, _ = world.register.writes[-1]
    vars(leader).update(fault)
    await asyncio.sleep(30)
    assert leader.lost_s == last_s + HOLD_S
    assert standby.won_s >= last_s + LEASE_S
    assert "Cannot read or write the Lease" in caplog.text


@pytest.mark.parametrize("fault", FAULTS.values(), ids=list(FAULTS))
async def test_a_leader_outlasts_a_short_outage(world, fault):
    leader, _ = await world.pair()
    vars(leader).update(fault)
    await asyncio.sleep(HOLD_S / 2)
    leader.failing, leader.delays = set(), lambda: (0, 0)
    await asyncio.sleep(30)
    assert (leader.lost_s, world.leaders()) == (None, ["a"])


async def test_a_leader_outlasts_an_api_server_that_takes_seconds_for_each_request(world):
    leader, _ = await world.pair()
    leader.delays = lambda: (1.75, 1.75)
    await asyncio.sleep(120)
    assert (leader.lost_s, world.leaders()) == (None, ["a"])


async def test_the_hold_runs_from_when_a_write_was_sent_and_not_from_its_answer(world):
    leader = world.start("a", delays=lambda: (0, 3))
    await asyncio.sleep(4)  # it has read, and sent its write at 3 s
    leader.failing = {"read", "swap"}
    await asyncio.sleep(30)
    assert (leader.won_s, leader.lost_s) == (6, 3 + HOLD_S)


async def test_a_leader_stops_when_it_finds_another_holder(world):
    leader, _ = await world.pair()
    world.register.swap(world.register.lease, "someone")
    await asyncio.sleep(RENEW_S)
    assert leader.lost_s is not None
    assert (world.leaders(), world.register.lease.holder) == ([], "someone")


@pytest.mark.parametrize("edit", ["touched", "deleted"])
async def test_a_leader_carries_on_when_its_lease_is(world, edit):
    leader, _ = await world.pair()
    world.register.lease = Lease("a", "annotated") if edit == "touched" else None
    await asyncio.sleep(30)
    assert (leader.lost_s, world.leaders(), world.register.lease.holder) == (None, ["a"], "a")


async def test_a_standby_that_was_cut_off_does_not_take_a_lease_that_was_just_deleted(world):
    _, standby = await world.pair()
    standby.failing = {"read"}
    await asyncio.sleep(30)
    world.register.lease, standby.failing = None, set()
    await asyncio.sleep(30)
    assert (standby.won_s, world.leaders()) == (None, ["a"])


async def test_a_deleted_lease_of_a_dead_leader_is_made_again(world):
    leader, _ = await world.pair()
    leader.task.cancel()
    world.register.lease = None
    await asyncio.sleep(LEASE_S + 2 * POLL_S)
    assert world.leaders() == ["b"]


async def test_a_release_that_arrives_late_does_not_free_the_next_processs_lease(world):
    leader, standby = await world.pair()
    leader.delays = iter([(0, 0), (4, 0)]).__next__  # the read, then the write
    await leader.stop()
    world.start("a")
    await asyncio.sleep(30)
    assert (standby.won_s, world.leaders()) == (None, ["a"])


async def test_a_release_succeeds_although_a_cancelled_renewal_lands_first(world):
    leader, _ = await world.pair()
    leader.delays = iter([(0.75, 0), (0, 0), (0.5, 0), (0, 0), (0, 0)]).__next__
    await asyncio.sleep(RENEW_S)  # the renewal is on its way
    await leader.stop()
    assert [holder for _, holder in world.register.writes[-2:]] == ["a", ""]


@pytest.mark.parametrize("seed", range(20))
async def test_there_are_never_two_leaders_and_in_the_end_there_is_one(world, seed):
    """Under delays, losses, outages, kills, restarts, deletions and clocks that drift by 10%."""
    chance, calm = random.Random(seed), False

    def delay_s():
        return 0 if calm else chance.choices([0.01, 1, 3, 7, 15], [60, 8, 4, 2, 1])[0]

    def start(name):
        clock = {"offset_s": chance.uniform(-1e5, 1e5), "rate": chance.uniform(0.9, 1.1)}
        return world.start(name, delays=lambda: (delay_s(), delay_s()), **clock)

    pods = {name: start(name) for name in "abc"}
    for step in range(160):
        await asyncio.sleep(chance.uniform(0, 4))
        calm = step >= 130
        replica = pods[chance.choice("abc")]
        match "heal" if calm else chance.choice(["kill", "stop", "cut", "delete", *["heal"] * 4]):
            case "kill":
                replica.task.cancel()
                await asyncio.wait([replica.task])
            case "stop":
                await replica.stop()
            case "cut":
                replica.failing = {"swap", chance.choice(["read", "swap"])}
            case "heal":
                for each in pods.values() if calm else [replica]:
                    each.failing = set()
            case "delete" if step % 20 == 0:
                await delete_while_all_watch(world, pods.values())
        for name, each in pods.items():
            if each.task.done():
                pods[name] = start(name)
    assert len(world.leaders()) == 1
    assert sum(replica.won_s is not None for replica in world.replicas) > 3


async def delete_while_all_watch(world, replicas):
    """A replica that has never seen the Lease cannot tell a deletion from a new installation."""
    if all(each.has_seen_lease for each in replicas):
        world.register.lease = None
        await asyncio.sleep(HOLD_S + 2)
