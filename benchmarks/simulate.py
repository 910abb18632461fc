"""Replays generated traffic for many apps under each scaling policy: waiting against cost.

    python -m benchmarks.simulate [--apps 1000] [--plot docs/images/simulation.png]

Time moves in steps of a second. No plan is full, since the peers have no limit to compare with.
"""

import argparse
import math
import random
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.simulate_policies import TARGET, AppPolicy, Funcyard, Keda, Knative

POD_START_S = 5.0
LOAD_S = 0.3  # for a placeholder to load an app
SERVICE_S = 0.5
# An instance slows down past twice the concurrency that scaling aims for.
REQUESTS_PER_S = 2 * TARGET / SERVICE_S
APPS_PER_PLAN = 10
WARM_UP_S = 360  # not counted: every app starts asleep
MEASURED_S = 1800  # the daily pattern's day is shrunk to fit

Trace = list[int]  # requests in each second


def steady(chance: random.Random) -> Callable[[int], float]:
    rate = 10 ** chance.uniform(-3, 2)
    return lambda _: rate


def spiky(chance: random.Random) -> Callable[[int], float]:
    rate, length_s = 10 ** chance.uniform(-1, 2.5), chance.randrange(10, 60)
    period_s, phase_s = chance.randrange(90, 1800), chance.randrange(1800)
    return lambda now_s: rate * ((now_s + phase_s) % period_s < length_s)


def daily(chance: random.Random) -> Callable[[int], float]:
    peak, phase = 10 ** chance.uniform(-2, 2.5), chance.gauss(0, 0.4)
    return lambda now_s: peak * max(0, math.sin(math.tau * (now_s / MEASURED_S - 0.4) + phase)) ** 2


def trace(rate_at: Callable[[int], float], chance: random.Random) -> Trace:
    def poisson(mean: float) -> int:
        if mean > 20:
            return max(0, round(chance.gauss(mean, math.sqrt(mean))))
        count, clock = 0, 0.0
        while mean and (clock := clock + chance.expovariate(mean)) < 1:
            count += 1
        return count

    return [poisson(rate_at(now_s)) for now_s in range(WARM_UP_S + MEASURED_S)]


@dataclass(frozen=True)
class Contender:
    name: str
    policy: Callable[[int], AppPolicy]
    minimum_instances: int = 0  # of each plan


# Lean is idleSeconds 60 and preWarmedInstances 0.
CONTENDERS = (
    Contender("funcyard, defaults", lambda _: Funcyard(), 1),
    Contender("funcyard, lean", lambda _: Funcyard(60, 0), 1),
    Contender("funcyard, lean, minimumInstances 12", lambda _: Funcyard(60, 0), 12),
    Contender("Knative model", lambda _: Knative()),
    Contender("KEDA model", Keda),
)


@dataclass
class SimulatedApp:
    policy: AppPolicy
    trace: Trace
    ready_at_s: list[float] = field(default_factory=list)  # of each instance, earliest first
    queue: deque[tuple[int, int]] = field(default_factory=deque)  # arrival, requests
    queued: int = 0
    waits_s: Counter[float] = field(default_factory=Counter)

    def step(self, now_s: int, placeholders: list[float]) -> None:
        arrivals, instances = self.trace[now_s], self.ready_at_s
        if not (arrivals or instances or self.queued):
            return
        ready = sum(at_s <= now_s for at_s in instances)
        in_flight = self.queued + arrivals * SERVICE_S
        wanted = self.policy.decide(now_s, in_flight, len(instances), ready)
        del instances[wanted:]
        while len(instances) < wanted:
            started_s = max(now_s, placeholders.pop(0)) if placeholders else now_s + POD_START_S
            instances.append(started_s + LOAD_S)
            instances.sort()
        if arrivals:
            self.queue.append((now_s, arrivals))
            self.queued += arrivals
        for at_s in instances:
            if self.queued and (from_s := max(at_s, now_s)) < now_s + 1:
                self._serve(int(REQUESTS_PER_S * (now_s + 1 - from_s)), from_s)

    def _serve(self, capacity: int, at_s: float) -> None:
        while capacity and self.queue:
            arrival_s, count = self.queue.popleft()
            if count > capacity:
                self.queue.appendleft((arrival_s, count - capacity))
                count = capacity
            capacity, self.queued = capacity - count, self.queued - count
            if arrival_s >= WARM_UP_S:
                self.waits_s[round(at_s - arrival_s, 1)] += count


@dataclass(frozen=True)
class Outcome:
    instance_s: int
    wait_s: float  # the mean over requests
    app_wait_s: float  # the mean over apps of each one's mean: quiet apps count as much as busy


def simulate(contender: Contender, traces: list[Trace]) -> Outcome:
    apps = [SimulatedApp(contender.policy(number), each) for number, each in enumerate(traces)]
    instance_s = 0
    for first in range(0, len(apps), APPS_PER_PLAN):
        plan = apps[first : first + APPS_PER_PLAN]
        placeholders: list[float] = []
        for now_s in range(WARM_UP_S + MEASURED_S):
            for app in plan:
                app.step(now_s, placeholders)
            assigned = sum(len(app.ready_at_s) for app in plan)
            spare = max(0, contender.minimum_instances - assigned)
            placeholders = (placeholders + [now_s + POD_START_S] * spare)[:spare]
            instance_s += (assigned + spare) * (now_s >= WARM_UP_S)
    used = [app.waits_s for app in apps if app.waits_s]
    totals = [(sum(s * n for s, n in waits.items()), waits.total()) for waits in used]
    return Outcome(
        instance_s,
        sum(waited_s for waited_s, _ in totals) / sum(count for _, count in totals),
        sum(waited_s / count for waited_s, count in totals) / len(totals),
    )


def plot(results: dict[str, list[Outcome]], apps: int, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.4), layout="constrained")
    axes = figure.subplots(1, len(results), sharey=True)
    styles = [
        ("o", "#0b5fa5"),
        ("s", "#3d9be0"),
        ("D", "#21a179"),
        ("^", "#d97706"),
        ("v", "#b91c1c"),
    ]
    for panel, (pattern, outcomes) in zip(axes, results.items(), strict=True):
        for contender, outcome, (marker, colour) in zip(CONTENDERS, outcomes, styles, strict=True):
            point = outcome.instance_s / 1e6, outcome.app_wait_s
            panel.scatter(*point, s=70, marker=marker, color=colour, label=contender.name)
        panel.set(title=pattern, yscale="log", xlabel="million instance-seconds")
        panel.set_xlim(0, 1.15 * max(outcome.instance_s for outcome in outcomes) / 1e6)
        panel.yaxis.set_major_formatter("{x:g}")
        panel.grid(alpha=0.25, which="both")
    axes[0].set_ylabel("an app's mean wait, seconds")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(f"Simulated waiting against cost, {apps:,} apps (lower left is better)")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--apps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    print("|Traffic|Policy|Instance-seconds|Mean wait by request, s|Mean wait by app, s|")
    print("|-|-|-|-|-|")
    results: dict[str, list[Outcome]] = {}
    for pattern in (steady, spiky, daily):
        chance, name = random.Random(options.seed), pattern.__name__
        traces = [trace(pattern(chance), chance) for _ in range(options.apps)]
        for contender in CONTENDERS:
            outcome = simulate(contender, traces)
            results.setdefault(name, []).append(outcome)
            figures = f"{outcome.instance_s:,}|{outcome.wait_s:.3f}|{outcome.app_wait_s:.2f}"
            print(f"|{name}|{contender.name}|{figures}|", flush=True)
    if options.plot:
        plot(results, options.apps, options.plot)


if __name__ == "__main__":
    main()
