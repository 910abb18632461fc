"""An app's recent scaling decisions and counts, for its events and for the snapshot."""

import logging
from collections import deque

from funcyard_controller.snapshot import Decision, Sample

HISTORY_S = 900
MAX_DECISIONS = 30

log = logging.getLogger("funcyard.scaling")


class Journal:
    def __init__(self, key: str) -> None:
        self.decisions: deque[Decision] = deque(maxlen=MAX_DECISIONS)
        self.unannounced: deque[Decision] = deque(maxlen=5)  # not yet recorded as events
        self.history: deque[Sample] = deque()
        self._key = key
        self._last = (0, 0, 0, 0)

    def decide(self, wall_s: float, before: int, after: int, reason: str) -> None:
        decision = Decision(time_s=wall_s, before=before, after=after, reason=reason)
        self.decisions.append(decision)
        self.unannounced.append(decision)
        log.info(words(decision), extra={"fields": {"app": self._key}})

    def sample(
        self, wall_s: float, instances: int, wanted: int, requests: int, backlog: int
    ) -> None:
        values, time_s, history = (instances, wanted, requests, backlog), int(wall_s), self.history
        if values == self._last:
            return
        self._last = values
        # There is one sample a second, with that second's peaks. If the present values are lower,
        # they go in a sample for the next second, which a later call may replace.
        if history and history[-1].time_s > time_s:
            history.pop()
        peak = values
        if history and history[-1].time_s == time_s:
            old = history.pop()
            seen = (old.instances, old.wanted, old.requests, old.backlog)
            peak = tuple(map(max, seen, values))  # type: ignore[assignment]
        history.append(_sample(time_s, peak))
        if peak != values:
            history.append(_sample(time_s + 1, values))
        while len(history) > 1 and history[1].time_s < time_s - HISTORY_S:
            history.popleft()


def words(decision: Decision) -> str:
    verb = "out" if decision.after > decision.before else "in"
    return f"Scaling {verb} from {decision.before} to {decision.after}: {decision.reason}"


def _sample(time_s: float, values: tuple[int, int, int, int]) -> Sample:
    instances, wanted, requests, backlog = values
    return Sample(
        time_s=time_s, instances=instances, wanted=wanted, requests=requests, backlog=backlog
    )
