"""Whatever the order in which news of an object comes, the newest stands."""

import itertools

import pytest

from funcyard_kube.objects import PODS
from funcyard_operator.mirror import Mirror


def body(version, uid="first"):
    return {
        "metadata": {"namespace": "n", "name": "p", "uid": uid, "resourceVersion": str(version)}
    }


@pytest.fixture
def told():
    return []


@pytest.fixture
def mirror(told):
    return Mirror(PODS, lambda _, body: told.append(body))


@pytest.mark.parametrize("order", list(itertools.permutations([9, 10, 11])))
def test_a_deleted_object_never_comes_back(mirror, told, order):
    for version in order * 2:
        mirror.observe(body(version), deleted=version == 11)
    assert mirror.uid("n/p") is None
    assert told[-1:] in ([], [None])


def test_a_deletion_counts_though_its_version_was_seen(mirror, told):
    mirror.observe(body(9))
    mirror.observe(body(9), deleted=True)
    assert told == [body(9), None]


def test_a_listing_drops_what_the_watch_missed(mirror, told):
    mirror.observe(body(9))
    mirror.listed(10, set())
    mirror.observe(body(9))
    assert told == [body(9), None]


def test_a_listing_keeps_what_was_made_after_it(mirror, told):
    mirror.observe(body(11))
    mirror.listed(10, set())
    assert told == [body(11)]


def test_a_namesake_is_a_new_object(mirror, told):
    mirror.observe(body(9))
    mirror.observe(body(12, "second"))
    mirror.observe(body(10), deleted=True)
    assert told == [body(9), None, body(12, "second")]
