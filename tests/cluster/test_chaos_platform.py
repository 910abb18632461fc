"""An app under steady load, while funcyard's own pods are replaced, killed and cut off."""

import json
import time
from datetime import datetime

import pytest
from kubernetes.dynamic.exceptions import TooManyRequestsError

from tests.support.cluster import NAMESPACE, is_ready, name_of, wait
from tests.support.ledger import long_only
from tests.support.ledger_cluster import new_subject
from tests.support.ledger_faults import Node, address_of

pytestmark = [pytest.mark.disruptive, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def subject(module_namespace, storage):
    with new_subject(module_namespace, storage) as subject:
        yield subject


@pytest.fixture
def node(cluster):
    return Node(cluster)


@pytest.fixture(autouse=True)
def _settled_afterwards(cluster):
    yield
    for component in ("operator", "frontend"):
        cluster.wait_rolled_out(component)


def lease(cluster):
    return cluster.system.get("Lease", "funcyard-operator")["spec"]


def leading_pod(cluster):
    return cluster.system.get("Pod", cluster.leader())


def without_api_server(cluster, node, pods):
    api = cluster.kind("Service").get(name="kubernetes", namespace="default").spec.clusterIP
    return node.dropping(*(f"-s {address_of(pod)} -d {api}" for pod in pods))


def helm_upgrade(cluster, *settings):
    upgrade = ("upgrade", "funcyard", "charts/funcyard", "-n", NAMESPACE, "--reuse-values")
    cluster.run("helm", *upgrade, "--set", ",".join(settings))
    for component in ("operator", "frontend"):
        cluster.wait_rolled_out(component)


def test_a_killed_frontend_costs_only_its_own_connections(cluster, subject, node):
    victim, survivor = cluster.component("frontend")
    doomed, safe = ((address_of(pod), 8080) for pod in (victim, survivor))
    with subject.under_load([cluster.frontend, doomed, safe]) as ledger:
        lost = ledger.hold_request(frontend=doomed)
        ledger.hold_request(frontend=safe)
        struck_s = time.time()
        node.process(victim, "funcyard_frontend").kill()
        assert ledger.answer(lost).status is None
        ledger.wait(
            lambda: any(
                (each.frontend, each.status) == (doomed, 200) and each.sent_s > struck_s + 0.5
                for each in ledger.requests
            ),
            "the FrontEnd to be back",
        )
        back_s = time.time()

    def may_fail(request, _):
        return request.status is None and request.frontend != safe and request.sent_s < back_s

    ledger.check(may_fail)


def test_a_killed_operator_costs_nothing(cluster, subject, node):
    with subject.under_load() as ledger:
        held, before = ledger.hold_message(), subject.names()
        node.process(leading_pod(cluster), "funcyard_operator").kill()
        struck_s = time.time()
        wait(
            lambda: datetime.fromisoformat(lease(cluster)["renewTime"]).timestamp() > struck_s,
            "a leader",
            15,
        )
        ledger.wait_for_work()
        assert subject.names() == before
        assert len(ledger.runs()[held.name]) == 1
    ledger.check()


@long_only
def test_a_leader_that_loses_the_api_server_is_replaced_and_stops_acting(cluster, subject, node):
    """It still reaches every host and FrontEnd, and is in the middle of a rollout."""
    with subject.under_load() as ledger:
        deposed, old = leading_pod(cluster), subject.names()
        subject.change_version()
        wait(lambda: subject.names() - old, "the rollout to begin")
        with without_api_server(cluster, node, [deposed]):
            wait(lambda: lease(cluster)["holderIdentity"] != name_of(deposed), "a new leader", 15)
            taken = datetime.fromisoformat(lease(cluster)["acquireTime"])
            records = map(json.loads, cluster.system.logs(name_of(deposed)).splitlines())
            stood_down = [each["time"] for each in records if "Lost the Lease" in each["message"]]
            assert 0 < (taken - datetime.fromisoformat(stood_down[-1])).total_seconds() < 15
            subject.wait_for_replacement(old)
    ledger.check()


@long_only
def test_a_new_leader_scales_nothing_in_before_it_knows_the_demand(cluster, subject, node):
    """Only requests hold the second instance, and no FrontEnd can report them."""
    subject.app.change(scale={"httpConcurrency": 1, "maximumInstances": 2})
    frontends = cluster.component("frontend")
    with subject.under_load() as ledger:
        subject.scale_to(2)
        subject.app.change(scale={"alwaysReadyInstances": 0})
        before, old = subject.names(), cluster.leader()
        with node.dropping(*(f"-s {address_of(pod)} --dport 7000" for pod in frontends)):
            cluster.system.delete("Pod", old)
            wait(lambda: cluster.leader() != old, "a new leader", 15)
            for _ in range(8):  # many times idleSeconds
                ledger.wait_for_work()
            assert cluster.snapshot(subject.namespace.name)["frontends"] == 0
            assert subject.names() == before
    subject.app.change(scale={"httpConcurrency": None, "maximumInstances": None})
    ledger.check()


@long_only
def test_apps_serve_while_the_api_server_is_away_for_a_minute(cluster, subject, node):
    with subject.under_load() as ledger:
        before = subject.names()
        ledger.wait_for_work()  # and so for a tick, to be the last
        with without_api_server(cluster, node, cluster.component("operator")):
            end_s = time.time() + 60
            while time.time() < end_s:
                ledger.wait_for_work(ticks=False)
            assert time.time() - ledger.runs()["tick"][-1].started_s > 50
        ledger.wait_for_work()
        subject.scale_to(3)
        assert before < subject.names()
    ledger.check()


@long_only
def test_a_watch_that_goes_silent_is_replaced(cluster, subject, node):
    with subject.under_load() as ledger:
        leader, term = leading_pod(cluster), lease(cluster)["acquireTime"]
        process, victim = node.process(leader, "funcyard_operator"), min(subject.names())

        def watches():
            """The connections that hear of a change without having asked."""
            before = node.traffic(process, 443)
            note = {"metadata": {"annotations": {"touched": str(time.time())}}}
            subject.namespace.patch("FunctionApp", "app", note)
            subject.namespace.patch("Pod", victim, note)
            ledger.wait_for_work()
            ports = [
                port
                for port, (sent, received) in node.traffic(process, 443).items()
                if port in before and sent == before[port][0] and received > before[port][1]
            ]
            return len(ports) >= 2 and ports

        ports = wait(watches, "the watches of apps and pods")
        with node.dropping(*(f"-d {address_of(leader)} --dport {port}" for port in ports)):
            struck_s = time.time()
            subject.namespace.evict(victim)
            subject.scale_to(4)  # the burst limit, so the deletion must have been seen too
            assert victim not in subject.names()
            print(f"Caught up after {time.time() - struck_s:.0f} s")
            assert time.time() - struck_s < 60
        assert lease(cluster)["acquireTime"] == term
    ledger.check()


@long_only
def test_a_rolling_restart_of_the_frontends_loses_nothing(cluster, subject):
    with subject.under_load() as ledger:
        old = cluster.component("frontend")
        for pod in old:
            ledger.hold_request(frontend=(address_of(pod), 8080))
        cluster.system.kubectl("rollout", "restart", "deployment/funcyard-frontend")

        def replaced():
            pods = [pod for pod in cluster.component("frontend") if is_ready(pod)]
            return len(pods) == 2 and not set(map(name_of, pods)) & set(map(name_of, old))

        wait(replaced, "two new FrontEnds")
        for _ in range(4):  # past the old ones' shutdown delay
            ledger.wait_for_work()
        ledger.release()
        cluster.wait_rolled_out("frontend")
    ledger.check()


@long_only
def test_an_upgrade_loses_nothing_and_replaces_a_few_apps_at_a_time(cluster, subject, namespace):
    namespace.plan()
    scale = {"alwaysReadyInstances": 1, "maximumInstances": 1}
    for app in [namespace.app(f"app-{number}", scale=scale) for number in range(6)]:
        app.wait_ready().wait_for_instances(1)
    mark = f"at-{time.time_ns()}"
    parts = ("operator.podAnnotations", "frontend.podAnnotations", "instances.annotations")
    with subject.under_load() as ledger:
        old, others = subject.names(), set(map(name_of, namespace.list("Pod")))
        helm_upgrade(cluster, *(f"{part}.upgraded={mark}" for part in parts))
        subject.wait_for_replacement(old)
        wait(
            lambda: all(
                is_ready(pod) and name_of(pod) not in others for pod in namespace.list("Pod")
            ),
            "the other apps' instances to be replaced",
        )
    ledger.check()
    pods = namespace.list("Pod")
    made = sorted(pod["metadata"]["creationTimestamp"] for pod in pods)
    running = sorted(
        pod["status"]["containerStatuses"][0]["state"]["running"]["startedAt"] for pod in pods
    )
    assert len(pods) == 6
    # The fourth is made only once the first runs, and so on.
    assert all(later >= earlier for later, earlier in zip(made[3:], running, strict=False))


@long_only
def test_disruption_budgets_let_every_pod_go_in_turn(cluster, subject):
    """As `kubectl drain` does, it asks again while a budget refuses."""

    def evicted(namespace, name):
        try:
            namespace.evict(name)
        except TooManyRequestsError:
            return False
        return True

    with subject.under_load() as ledger:
        pods = [(cluster.system, name_of(pod)) for pod in cluster.system.list("Pod")]
        pods += [(subject.namespace, name) for name in subject.names()]

        def drained():
            pods[:] = [pod for pod in pods if not evicted(*pod)]
            return not pods

        wait(drained, "every eviction to be granted")
        for component in ("operator", "frontend", "packages"):
            cluster.wait_rolled_out(component)
    ledger.check()
