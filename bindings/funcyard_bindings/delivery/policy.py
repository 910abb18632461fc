"""What becomes of an event, before its call and after it. These decisions do no I/O.

An event comes back in two ways, which are counted apart:

- A *failure* is the event's own: the function threw, or its worker died while it ran alone there.
- A *loss* is a delivery that was never settled, because the instance died or was cut off. Another
  event may have been the cause. So after two losses an event runs alone on its instance, and only
  the losses from then on count towards poison.

A source that cannot tell the two apart reports both as failures.
"""

from enum import Enum, auto
from typing import NamedTuple

from funcyard_bindings.contract import Status

MAX_ATTEMPTS = 5
SHARED_LOSSES = 2


class Attempts(NamedTuple):
    """How an event's earlier deliveries ended."""

    failures: int = 0
    losses: int = 0


FIRST = Attempts()


class HandBack(Enum):
    """What it costs to return an event to its source unfinished."""

    FREE = auto()
    COSTS_AN_ATTEMPT = auto()  # the source counts every delivery
    IMPOSSIBLE = auto()  # the event returns only when its lease ends


class Rules(NamedTuple):
    """What the policy needs to know of a source."""

    # None if funcyard never moves an event to poison: the broker does, or there is no such place.
    max_attempts: int | None = MAX_ATTEMPTS
    hand_back: HandBack = HandBack.FREE


class Action(Enum):
    RUN = auto()
    RUN_ALONE = auto()
    COMPLETE = auto()
    RETRY = auto()
    HAND_BACK = auto()
    POISON = auto()


def before_call(rules: Rules, attempts: Attempts, *, leaving: bool) -> Action:
    """What to do with an event that has just been taken."""
    if _used_up(rules, attempts):
        return Action.POISON
    if leaving and _may_hand_back(rules, attempts):
        return Action.HAND_BACK
    return Action.RUN_ALONE if attempts.losses >= SHARED_LOSSES else Action.RUN


def after_call(rules: Rules, attempts: Attempts, status: Status) -> tuple[Action, Attempts]:
    """What to do with an event whose call has ended, and the attempts to store with it."""
    if status is Status.SUCCEEDED:
        return Action.COMPLETE, attempts
    if status is Status.INTERRUPTED and _may_hand_back(rules, attempts):
        return Action.HAND_BACK, attempts
    attempts = Attempts(attempts.failures + 1, attempts.losses)
    return Action.POISON if _used_up(rules, attempts) else Action.RETRY, attempts


def when_unreadable(rules: Rules) -> Action:
    """What to do with a message that no attempt could make an event of."""
    return Action.RETRY if rules.max_attempts is None else Action.POISON


def _used_up(rules: Rules, attempts: Attempts) -> bool:
    most = rules.max_attempts
    return most is not None and max(attempts.failures, attempts.losses - SHARED_LOSSES) >= most


def _may_hand_back(rules: Rules, attempts: Attempts) -> bool:
    """Never on what may be the event's last attempt: it would reach poison without that run."""
    if rules.hand_back is HandBack.COSTS_AN_ATTEMPT:
        return rules.max_attempts is not None and attempts.failures + 1 < rules.max_attempts
    return rules.hand_back is HandBack.FREE
