"""Scaling policies for the simulator: funcyard's own code, and models of two peers' defaults.

Each is asked once a second how many instances an app should have. All aim at the same number of
requests in flight per instance.
"""

import math
from collections import deque
from typing import Protocol

from funcyard_controller.scaling.demand import Load, Policy, Scaler

TARGET = 16


class AppPolicy(Protocol):
    def decide(self, now_s: int, in_flight: float, have: int, ready: int) -> int: ...


class Funcyard:
    def __init__(self, idle_s: float = 300, pre_warmed: int = 1) -> None:
        self._policy = Policy(0, 1000, TARGET, pre_warmed, idle_s)
        self._scaler = Scaler()

    def decide(self, now_s: int, in_flight: float, have: int, ready: int) -> int:
        load = Load(requests=math.ceil(in_flight), serving=ready > 0)
        return self._scaler.decide(self._policy, load, have=have, now_s=now_s).wanted


class Keda:
    """KEDA wakes on a 30 s poll and sleeps after 300 s; between, a HorizontalPodAutoscaler rules.

    That looks every 15 s, ignores 10%, grows by 4 pods or 100%, and keeps a peak for 300 s. Its
    metric here is the work waiting or running, as if requests came through a queue.
    """

    def __init__(self, phase: int) -> None:
        self._phase = phase
        self._active_s = -math.inf
        self._advice: deque[int] = deque(maxlen=300 // 15)

    def decide(self, now_s: int, in_flight: float, have: int, ready: int) -> int:
        if (now_s + self._phase) % 30 == 0:
            if in_flight:
                self._active_s = now_s
            if now_s - self._active_s >= 300:
                self._advice.clear()
                return 0
            have = max(have, 1)
        if have and (now_s + self._phase) % 15 == 0:
            near = abs(in_flight / (TARGET * have) - 1) <= 0.1
            self._advice.append(have if near else max(1, math.ceil(in_flight / TARGET)))
            if self._advice[-1] > have:
                return min(self._advice[-1], max(have + 4, have * 2))
            return min(have, max(self._advice))
        return have


class Knative:
    """The Knative Pod Autoscaler wakes at once, then looks every 2 s and aims at 70% of the target.

    It follows a 60 s average, or a 6 s one while that calls for twice what is ready and for 60 s
    after. It shrinks by at most half at a time, and gives the last pod 30 s of grace.
    """

    def __init__(self) -> None:
        self._window: deque[float] = deque(maxlen=60)
        self._panic_s = self._wanted_s = -math.inf

    def decide(self, now_s: int, in_flight: float, have: int, ready: int) -> int:
        if not have:
            self._window.clear()
        self._window.append(in_flight)
        if have and now_s % 2:
            return have
        samples = list(self._window)
        stable, burst = (
            math.ceil(sum(window) / len(window) / (0.7 * TARGET))
            for window in (samples, samples[-6:])
        )
        if burst >= 2 * max(ready, 1):
            self._panic_s = now_s
        wanted = max(stable, burst, have) if now_s - self._panic_s < 60 else max(stable, ready // 2)
        if wanted:
            self._wanted_s = now_s
        return max(wanted, int(have > 0 and now_s - self._wanted_s < 30))
