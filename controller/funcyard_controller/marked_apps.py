"""The apps that wait for a pass, and how many of them one pass takes.

Tenants choose how much work an app is, and the event loop also renews the leader's Lease. So a pass
assesses apps for about PASS_CPU_S, cheap ones first, and publishes them for as long again. The rest
stay marked for the next turn. An app that has used up its CpuBudget waits for that to recover.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from funcyard_controller.context import Alarm, Context
from funcyard_core.cpu_budget import CpuBudget

PASS_CPU_S = 0.05
CHEAP_CPU_S = 0.002


@dataclass
class _Cost:
    recovered: Alarm  # marks the app again once its budget allows
    budget: CpuBudget = field(default_factory=CpuBudget)
    cpu_s: float = 0  # of its last pass


class MarkedApps:
    def __init__(self, context: Context, schedule_pass: Callable[[], None]) -> None:
        self._context = context
        self._schedule_pass = schedule_pass
        self._costs: dict[str, _Cost] = {}
        self._marked: dict[str, _Cost] = {}
        self._publishing_cpu_s = 0.0  # in this pass

    def add(self, key: str) -> None:
        self._costs[key] = _Cost(Alarm(self._context, lambda: self.mark(key)))

    def remove(self, key: str) -> None:
        self._costs.pop(key).recovered.set(math.inf)
        self._marked.pop(key, None)

    def mark(self, key: str) -> None:
        if (cost := self._costs.get(key)) is None:
            return
        if cost.budget.ready_s > self._context.now():
            cost.recovered.set(cost.budget.ready_s)
        else:
            self._marked[key] = cost
            self._schedule_pass()

    def take(self) -> Iterator[str]:
        """Begin a pass, and yield the apps that fit in it.

        The CPU time that the caller uses before it asks for the next app is charged to this one.
        """
        marked, self._marked, self._publishing_cpu_s = self._marked, {}, 0
        cheap = [key for key, cost in marked.items() if cost.cpu_s < CHEAP_CPU_S]
        costly = [key for key, cost in marked.items() if cost.cpu_s >= CHEAP_CPU_S]
        for group in (cheap, costly):
            spent_s = 0.0
            for key in group:
                if spent_s > PASS_CPU_S / 2:
                    self.mark(key)
                    continue
                cost = marked[key]
                last_s, cost.cpu_s = cost.cpu_s, 0
                with self._charging(cost):
                    yield key
                # Publishing the app is still to come, so its last pass's cost is the estimate.
                spent_s += max(cost.cpu_s, last_s)

    def publish(self, key: str, publish: Callable[[], None]) -> None:
        """Call `publish` if this pass has time left, and otherwise mark the app again."""
        if self._publishing_cpu_s > PASS_CPU_S:
            self.mark(key)
            return
        cost = self._costs[key]
        before_s = cost.cpu_s
        with self._charging(cost):
            publish()
        self._publishing_cpu_s += cost.cpu_s - before_s

    @contextmanager
    def _charging(self, cost: _Cost) -> Iterator[None]:
        began_s = self._context.cpu()
        try:
            yield
        finally:
            cpu_s = self._context.cpu() - began_s
            cost.cpu_s += cpu_s
            cost.budget.charge(cpu_s, self._context.now())
