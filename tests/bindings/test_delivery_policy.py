"""What becomes of an event, for each kind of source."""

import pytest

from funcyard_bindings.contract import Status
from funcyard_bindings.delivery import policy
from funcyard_bindings.delivery.policy import Action, Attempts, HandBack, Rules

BROKER = Rules(5, HandBack.FREE)
STORAGE = Rules(5, HandBack.COSTS_AN_ATTEMPT)
READ_ONLY = Rules(5, HandBack.IMPOSSIBLE)
DEAD_LETTERING = Rules(None, HandBack.COSTS_AN_ATTEMPT)

BEFORE = {  # rules, (failures, losses), leaving, action
    "a new event runs": (BROKER, (0, 0), False, Action.RUN),
    "so does one on its last attempt": (BROKER, (4, 0), False, Action.RUN),
    "one with no attempt left is poison": (BROKER, (5, 0), False, Action.POISON),
    "even on an instance that is leaving": (STORAGE, (5, 0), True, Action.POISON),
    "one loss says nothing": (BROKER, (4, 1), False, Action.RUN),
    "after two it runs alone": (BROKER, (0, 2), False, Action.RUN_ALONE),
    "losses and failures do not add up": (BROKER, (4, 6), False, Action.RUN_ALONE),
    "five losses alone make it poison": (BROKER, (0, 7), False, Action.POISON),
    "leaving hands back": (STORAGE, (3, 0), True, Action.HAND_BACK),
    "a last attempt too, if that is free": (BROKER, (4, 2), True, Action.HAND_BACK),
    "but not if it would be spent": (STORAGE, (4, 0), True, Action.RUN),
    "or might be": (DEAD_LETTERING, (0, 0), True, Action.RUN),
    "what cannot be handed back runs": (READ_ONLY, (0, 0), True, Action.RUN),
    "a broker's own limit is left to it": (DEAD_LETTERING, (99, 0), False, Action.RUN),
}


@pytest.mark.parametrize("rules, counts, leaving, action", BEFORE.values(), ids=list(BEFORE))
def test_before_a_call(rules, counts, leaving, action):
    assert policy.before_call(rules, Attempts(*counts), leaving=leaving) is action


AFTER = {  # rules, failures, status, action, failures to store
    "success completes": (BROKER, 4, Status.SUCCEEDED, Action.COMPLETE, 4),
    "a failure is counted": (BROKER, 0, Status.FAILED, Action.RETRY, 1),
    "the fifth is the last": (BROKER, 4, Status.FAILED, Action.POISON, 5),
    "a limit of one": (Rules(1), 0, Status.FAILED, Action.POISON, 1),
    "a lost worker is a failure": (BROKER, 0, Status.WORKER_LOST, Action.RETRY, 1),
    "and so leads to poison": (STORAGE, 4, Status.WORKER_LOST, Action.POISON, 5),
    "an interruption is free": (BROKER, 4, Status.INTERRUPTED, Action.HAND_BACK, 4),
    "or at least not delayed": (STORAGE, 3, Status.INTERRUPTED, Action.HAND_BACK, 3),
    "unless it spent the last attempt": (STORAGE, 4, Status.INTERRUPTED, Action.POISON, 5),
    "a broker's own limit is left to it": (DEAD_LETTERING, 99, Status.FAILED, Action.RETRY, 100),
}


@pytest.mark.parametrize("rules, failures, status, action, stored", AFTER.values(), ids=list(AFTER))
def test_after_a_call(rules, failures, status, action, stored):
    assert policy.after_call(rules, Attempts(failures, 1), status) == (action, Attempts(stored, 1))


@pytest.mark.parametrize("rules, action", [(STORAGE, Action.POISON), (Rules(None), Action.RETRY)])
def test_an_unreadable_message_is_poison_if_there_is_such_a_place(rules, action):
    assert policy.when_unreadable(rules) is action
