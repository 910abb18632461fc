"""An app under steady load, while its instances are replaced, killed and cut off."""

import random
import time

import pytest

from tests.support.cluster import wait
from tests.support.ledger import LONG, SEED, long_only
from tests.support.ledger_cluster import lost_with, new_subject
from tests.support.ledger_faults import Node, address_of
from tests.support.local import is_alive

# A FrontEnd notes each second whether a host has been silent for three.
SUSPECTED_S = 5


@pytest.fixture(scope="module")
def subject(module_namespace, storage):
    with new_subject(module_namespace, storage) as subject:
        yield subject


@pytest.fixture
def node(cluster):
    return Node(cluster)


def hold_both(ledger):
    """A message and a request that are running on one instance."""
    message = ledger.hold_message()
    return message, ledger.hold_request(lambda run: run.instance == message.instance)


@pytest.mark.timeout(1500)
def test_scale_ins_and_rollouts_lose_and_repeat_nothing(subject):
    chance = random.Random(SEED)
    steps = ["scale-in", "rollout"] * (25 if LONG else 1)
    chance.shuffle(steps)
    with subject.under_load() as ledger:
        for step in steps:
            if step == "scale-in":
                # A rollout at four has no room to spare, and goes another way.
                subject.scale_to(most := chance.randint(3, 4) if LONG else 3)
                subject.scale_to(chance.randrange(1, most))
            else:
                old = subject.names()
                subject.change_version()
                subject.wait_for_replacement(old)
    ledger.check()


def test_an_eviction_loses_and_repeats_nothing(subject):
    with subject.under_load() as ledger:
        hold_both(ledger)
        old = subject.names()
        for name in old:  # all at once, as in a node drain
            subject.namespace.evict(name)
        ledger.wait(
            lambda: {run.instance for [run, *_] in ledger.runs().values()} - old, "a successor"
        )
        ledger.release()
        subject.wait_for_replacement(old)
    ledger.check()


def test_a_killed_worker_costs_only_its_own_calls(subject, node):
    with subject.under_load() as ledger:
        message = ledger.hold_message()

        def on_victim(run):
            return (run.instance, run.pid) == (message.instance, message.pid)

        doomed = ledger.hold_request(on_victim)
        ledger.hold_request(lambda run: run.instance == message.instance and not on_victim(run))
        node.process(subject.pod(message.instance), inner_pid=message.pid).kill()
        assert ledger.answer(doomed).status == 500
        noticed_s = time.time()
    ledger.check(**lost_with(on_victim, noticed_s))
    assert len(ledger.runs()[message.name]) == 2


def test_a_killed_host_costs_only_its_own_calls(subject, node):
    with subject.under_load() as ledger:
        message, doomed = hold_both(ledger)
        ledger.hold_request(lambda run: run.instance != message.instance)
        node.process(subject.pod(message.instance), "funcyard_host").kill()
        assert ledger.answer(doomed).status == 502
        noticed_s = time.time()
    ledger.check(
        **lost_with(
            lambda run: run.instance == doomed.instance and run.started_s < noticed_s + 1, noticed_s
        )
    )
    assert len(ledger.runs()[message.name]) == 2


@long_only
def test_a_frozen_host_costs_only_its_own_calls(subject, node):
    with subject.under_load() as ledger:
        message, doomed = hold_both(ledger)
        with node.frozen(host := node.process(subject.pod(message.instance), "funcyard_host")):
            struck_s = time.time()
            assert ledger.answer(doomed).status == 502
            assert time.time() - struck_s < 20
            wait(lambda: not is_alive(host), "the host to be ended", 30)
            ended_s = time.time()

    def on_victim(run):
        return run.instance == doomed.instance and run.started_s < ended_s

    ledger.check(**lost_with(on_victim, struck_s + SUSPECTED_S))
    assert len(ledger.runs()[message.name]) == 2


@long_only
def test_a_pod_that_is_cut_off_costs_only_its_own_calls(subject, node):
    """Its kubelet still reaches it, as when a node is cut off, so nothing restarts it."""
    with subject.under_load() as ledger:
        message, doomed = hold_both(ledger)
        address, spared = address_of(subject.pod(message.instance)), f"9090,{subject.witness.port}"
        with node.dropping(
            *(f"{way} {address} -m multiport ! --ports {spared}" for way in ("-s", "-d"))
        ):
            struck_s = time.time()
            assert ledger.answer(doomed).status == 502
            ledger.wait(lambda: len(ledger.runs()[message.name]) == 2, "the message to run again")
            assert time.time() - struck_s < 60
            ledger.release()
            subject.wait_for_replacement([message.instance])
            subject.app.wait_for_instances(2)
    ledger.check(**lost_with(lambda run: run.instance == doomed.instance, struck_s + SUSPECTED_S))


@long_only
def test_a_pod_that_is_deleted_by_force_costs_only_its_own_calls(subject):
    with subject.under_load() as ledger:
        message, doomed = hold_both(ledger)
        subject.namespace.delete("Pod", message.instance, gracePeriodSeconds=0)
        assert ledger.answer(doomed).status == 502
        noticed_s = time.time()
        subject.app.wait_for_instances(2)
    ledger.check(**lost_with(lambda run: run.instance == doomed.instance, noticed_s))


def test_storage_away_loses_no_message_and_no_request(subject, node, storage):
    with subject.under_load() as ledger:
        ledger.hold_message()
        # From every address but the test's own, which goes on sending.
        with node.dropping(f"! -s {storage.host} -d {storage.host} --dport {storage.ports[1]}"):
            struck_s = time.time()
            ledger.release()
            subject.app.wait_for_condition("FunctionsHealthy", "False", "SourceUnavailable")
            before = subject.names()
            subject.app.change(scale={"alwaysReadyInstances": 0})
            wait(lambda: time.time() > struck_s + (60 if LONG else 0), "the outage to last")
            ledger.wait_for_work(messages=False)
            assert subject.names() == before, "an unreadable queue was taken for an empty one"
        subject.app.wait_for_condition("FunctionsHealthy", "True")
    # What had been taken and could not be deleted may run again.
    ledger.check(may_repeat=lambda run: run.started_s < struck_s + 1)
