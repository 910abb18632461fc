"""Apps, while funcyard's own pods are replaced."""

import itertools
import time
from collections import Counter
from datetime import datetime

import pytest

from funcyard_kube.errors import ApiError
from funcyard_operator.leader import LEASE_NAME, ApiLeaseStore
from tests.support.cluster import NAMESPACE, name_of, wait
from tests.support.cluster_load import Load, PodCount

pytestmark = pytest.mark.disruptive


@pytest.fixture(autouse=True)
def _settled_afterwards(cluster):
    yield
    for component in ("operator", "frontend"):
        cluster.wait_rolled_out(component)


def ticks(queues):
    return sorted((each for each in queues.done() if "tick" in each), key=lambda each: each["tick"])


def test_five_instances_run_each_tick_once_across_a_rollout_and_a_new_leader(
    cluster, namespace, queues
):
    namespace.plan(maximumBurst=6)
    settings = queues.settings | {"SCHEDULE": "*/2 * * * * *", "VERSION": "1"}
    app = namespace.app(settings=settings, scale={"alwaysReadyInstances": 5}).wait_ready()
    app.wait_for_instances(5)

    def wait_for_ticks():
        now_s = time.time()
        wait(lambda: sum(each["tick"] > now_s for each in ticks(queues)) >= 2, "two more ticks")

    with PodCount(namespace) as pods, Load(app, clients=2) as load:
        wait_for_ticks()
        old_pods, old_leader = set(pods.names), cluster.leader()
        app.change(settings={"VERSION": "2"})
        wait(lambda: "2" in load.seen("version"), "the rollout to begin")
        cluster.system.delete("Pod", old_leader)
        wait(lambda: cluster.leader() != old_leader, "a new leader")
        wait(lambda: not old_pods & pods.names, "the rollout to end")
        wait_for_ticks()

    assert load.failures == []
    assert pods.peak <= 6
    runs = ticks(queues)
    assert all(a["ended"] <= b["tick"] for a, b in itertools.pairwise(runs))
    # A period has a second run only if that one is late, from a period that had none.
    periods = Counter(int(each["tick"] // 2) for each in runs)
    assert all(count == 1 or (count, periods[n - 1]) == (2, 0) for n, count in periods.items())
    assert {each["version"] for each in runs} == {"1", "2"}


def test_a_standby_replaces_a_frozen_leader_which_then_stands_by(cluster, namespace):
    app = namespace.app(scale={"idleSeconds": 1}).wait_asleep()
    frozen = cluster.leader()

    def lease():
        return cluster.system.get("Lease", "funcyard-operator")["spec"]

    cluster.signal(frozen, "STOP")
    last = lease()
    taken = wait(lambda: (now := lease())["holderIdentity"] != frozen and now, "a new holder")
    cluster.signal(frozen, "CONT")
    silence = datetime.fromisoformat(taken["acquireTime"]) - datetime.fromisoformat(
        last["renewTime"]
    )
    assert 10 <= silence.total_seconds() <= 15
    assert app.get("/api/work").status == 200
    wait(lambda: "Lost the Lease" in cluster.system.logs(frozen), "the old leader to stand down")
    assert cluster.leader() == lease()["holderIdentity"] == taken["holderIdentity"]


async def test_a_write_of_the_lease_is_a_compare_and_swap(api, namespace):
    """What tests/operator/test_election.py assumes of its LeaseStore."""
    store = ApiLeaseStore(api, namespace.name)

    async def conflicts(before):
        with pytest.raises(ApiError) as failure:
            await store.swap(before, "late")
        return failure.value.status == 409

    assert await store.read() is None
    first = await store.swap(None, "a")
    renewed = await store.swap(first, "a")
    assert await store.read() == renewed != first
    assert await conflicts(None) and await conflicts(first)
    released = await store.swap(renewed, "")
    taken = await store.swap(released, "b")
    assert (released.holder, taken.holder, taken.body["spec"]["leaseTransitions"]) == ("", "b", 1)
    namespace.delete("Lease", LEASE_NAME)
    assert await conflicts(taken)


def test_an_upgrade_fails_no_request_and_keeps_the_apps_pods(cluster, namespace):
    app = namespace.app(scale={"alwaysReadyInstances": 1, "maximumInstances": 1}).wait_ready()
    [pod] = app.wait_for_instances(1)
    before = {name_of(each) for each in cluster.component("frontend")}
    restart = [
        f"{part}.podAnnotations.restarted=at-{time.time_ns()}" for part in ("operator", "frontend")
    ]
    with Load(app) as load:
        load.wait_for_more()
        upgrade = ("upgrade", "funcyard", "charts/funcyard", "-n", NAMESPACE, "--reuse-values")
        cluster.run("helm", *upgrade, "--set", ",".join(restart))
        for component in ("operator", "frontend"):
            cluster.wait_rolled_out(component)
        load.wait_for_more()
    assert before.isdisjoint(map(name_of, cluster.component("frontend")))
    assert load.failures == []
    assert load.seen("instance") == {name_of(pod)}
