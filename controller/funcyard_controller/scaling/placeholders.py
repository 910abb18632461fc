"""Which shapes a plan's placeholders take."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass

HALF_LIFE_S = 600
# Replacing a placeholder costs a start, so another shape must be this much more likely.
INCUMBENCY = 2


@dataclass
class Likelihood:
    """How likely it is that the next instance wanted has one shape."""

    apps: int = 0
    _starts: float = 0
    _at_s: float = 0

    def note_start(self, now_s: float) -> None:
        self._starts, self._at_s = self._recent_starts(now_s) + 1, now_s

    def weight(self, now_s: float) -> float:
        return self.apps + 4 * self._recent_starts(now_s)

    def _recent_starts(self, now_s: float) -> float:
        if not self._starts:
            return 0
        return self._starts * float(2 ** ((self._at_s - now_s) / HALF_LIFE_S))


def apportion(total: int, weights: Mapping[str, float], have: Mapping[str, int]) -> dict[str, int]:
    """Placeholders by shape. Each shape gets one before any gets two; the rest go by weight."""
    counts = dict.fromkeys(weights, 0)

    def place(shape: str) -> tuple[bool, float, str]:
        bonus = INCUMBENCY if counts[shape] < have.get(shape, 0) else 1
        return counts[shape] > 0, -weights[shape] * bonus / (counts[shape] + 1), shape

    line = sorted(map(place, weights))
    for _ in range(total if line else 0):
        shape = line[0][-1]
        counts[shape] += 1
        heapq.heapreplace(line, place(shape))
    return counts
