"""An app's place in line, when a plan has more busy apps than instances and they take turns."""

import math

from msgspec import Struct

from funcyard_controller.scaling.facts import AppFacts
from funcyard_controller.scaling.sharing import REST_S, TURN_S, Turn

START_TURN_S = 120  # an instance that takes longer to start may lose its place to another app


class Place(Struct, frozen=True):
    turn: Turn | None = None  # None while the app has nothing to do
    since_s: float = 0  # when it began to wait, or to hold an instance
    holds: bool = False  # it has an instance
    displaced: bool = False  # its last instance went to another app


def next_place(
    before: Place, app: AppFacts, *, granted: int, has_work: bool, loads: bool, now_s: float
) -> Place:
    """`granted` is the app's share so far. With `loads`, it wants an instance to try code on."""
    holds, since_s, displaced = bool(app.instances), before.since_s, before.displaced
    sleeping = not holds and before.turn is None
    if holds != before.holds or sleeping:
        since_s, displaced = now_s, before.holds and not holds and not granted
    if not (has_work or loads):
        turn = None
    elif holds:
        turn = Turn.HOLDING if _turn_lasts(app, since_s, now_s) else Turn.OVER
    elif displaced and now_s - since_s < REST_S:
        turn = Turn.RESTING
    else:
        turn = Turn.WAITING if has_work else Turn.WAITING_TO_LOAD
        # A held request keeps its place in line, even if the app's last turn went to a revision
        # that failed to load, or the controller has restarted.
        since_s = min(since_s, app.held_since_s)
    return Place(turn, since_s, holds, displaced)


def _turn_lasts(app: AppFacts, since_s: float, now_s: float) -> bool:
    """A turn is counted from when the app's first instance is ready."""
    ready_s = min(instance.ready_s for instance in app.instances)
    if ready_s < math.inf:
        return now_s - ready_s < TURN_S
    blocked = all(instance.blocked for instance in app.instances)
    return now_s - since_s < (TURN_S if blocked else START_TURN_S)
