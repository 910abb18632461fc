"""How a plan's instances are shared among its apps."""

import heapq
from collections.abc import Callable, Mapping
from enum import IntEnum

from msgspec import Struct

TURN_S = 15  # with more busy apps than instances, each serves at least this long once ready
REST_S = 10  # and then waits this long before it may take another's place


class Turn(IntEnum):
    """An app's place in the line for its first instance."""

    HOLDING = 0  # it has an instance, and its turn is not over
    WAITING = 1  # it has work and no instance
    WAITING_TO_LOAD = 2  # it has no work, and wants an instance only to load its code
    OVER = 3  # it has had its turn, and keeps its instance only if no other app waits
    RESTING = 4  # it has just lost its instance to another app


class Claim(Struct, frozen=True):
    """What one app asks of its plan."""

    have: int
    wanted: int  # it is never granted more
    reserved: int = 0  # always-ready instances or replicas
    needed: int = 0  # see Want
    turn: Turn | None = None  # None unless it has something to do right now
    since_s: float = 0  # when it began to wait, or to hold
    recent: bool = False  # see Want
    rolling: bool = False  # one more instance lets it replace another without a gap


def share(capacity: int, claims: Mapping[str, Claim]) -> dict[str, int]:
    """The instances granted to each app.

    They are given out in rounds, each met in full, or else evenly, before the next gets any:
    reservations; a first instance for each app in line; one more for a rollout; one for an app
    that was lately used; what work needs; what apps already have; and all that they want.
    """
    granted = dict.fromkeys(claims, 0)
    left = capacity

    def fill(limit: Callable[[str, Claim], int]) -> None:
        nonlocal left
        if left <= 0:
            return
        limits = {key: min(limit(key, claim), claim.wanted) for key, claim in claims.items()}

        def place(key: str) -> tuple[int, bool, float, str]:
            # Between equals, an instance stays where it is.
            return granted[key], granted[key] >= claims[key].have, -claims[key].since_s, key

        line = [place(key) for key in claims if granted[key] < limits[key]]
        heapq.heapify(line)
        while line and left > 0:
            key = heapq.heappop(line)[-1]
            granted[key] += 1
            left -= 1
            if granted[key] < limits[key]:
                heapq.heappush(line, place(key))

    fill(lambda _, claim: claim.reserved)
    for key in _line_for_first_instance(claims):
        if left > 0 and not granted[key] and claims[key].wanted:
            granted[key] = 1
            left -= 1
    fill(lambda key, claim: granted[key] + 1 if claim.rolling and granted[key] else 0)
    fill(lambda _, claim: min(claim.have, 1) if claim.recent else 0)
    fill(lambda _, claim: claim.needed + 1 if claim.rolling else claim.needed)
    fill(lambda _, claim: claim.have)
    fill(lambda _, claim: claim.wanted)
    return granted


def _line_for_first_instance(claims: Mapping[str, Claim]) -> list[str]:
    line = [
        (claim.turn, -claim.since_s if claim.turn is Turn.OVER else claim.since_s, key)
        for key, claim in claims.items()
        if claim.turn is not None
    ]
    # One app that waits only to load is ranked with those that have work. So a thousand new apps
    # neither hold up a request nor wait for ever behind busy apps.
    if loading := [entry for entry in line if entry[0] is Turn.WAITING_TO_LOAD]:
        first = min(loading)
        line[line.index(first)] = (Turn.WAITING, *first[1:])
    return [key for _, _, key in sorted(line)]
