"""An app's instances whose listeners were stopped through the admin API.

Such an instance serves HTTP until it is resumed. If events wait meanwhile it is replaced, as in a
rollout. A later drain/status or resume call may reach any of the app's instances, so that
instance's host asks the controller, which answers from here.
"""

import math
from collections.abc import Mapping

from funcyard_controller.instance import TrackedInstance
from funcyard_core.wire.control import DrainStatus, Resume

REMEMBER_S = 600  # drain/status says Completed for this long after the instance has gone


class Drains:
    def __init__(self, instances: Mapping[str, TrackedInstance]) -> None:
        self.to_replace: set[str] = set()
        self._instances = instances
        self._paused: set[str] = set()
        # The paused instances that were not sent Resume. A report lags that message.
        self._unresumed: set[str] = set()
        self._seen_s = -math.inf  # when an unresumed instance was last seen

    def update(self, now_s: float, *, events_wait: bool = False) -> None:
        paused = {name for name, instance in self._instances.items() if instance.paused}
        self._unresumed = (self._unresumed | (paused - self._paused)) & paused
        self._paused = paused
        self.to_replace = set(self._unresumed) if events_wait else self.to_replace & self._unresumed
        if self._unresumed:
            self._seen_s = now_s

    def status(self, now_s: float) -> DrainStatus | None:
        """The answer to drain/status for the whole app, or None if nothing is drained."""
        self.update(now_s)
        if now_s - self._seen_s > REMEMBER_S:
            return None
        reports = (self._instances[name].report for name in self._unresumed)
        drains = [report.drain for report in reports if report and report.drain]
        return DrainStatus(
            state="Completed" if all(d.state == "Completed" for d in drains) else "InProgress",
            outstanding_invocations=sum(drain.outstanding_invocations for drain in drains),
        )

    def resume(self, now_s: float) -> None:
        self.update(now_s)
        for name in self._paused:
            if (host := self._instances[name].host) is not None:
                host.tell(Resume())
                self._unresumed.discard(name)
        self._seen_s = -math.inf
        self.update(now_s)
