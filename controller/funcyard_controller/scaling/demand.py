"""How many instances an app's work calls for. It scales out in one step, and in by halves."""

import math
from collections.abc import Sequence

from msgspec import Struct

HOLD_S = 60  # a peak's instances are kept this long after it ends
STEP_S = 15  # between two steps of a scale-in
NEED_S = 10  # a peak outranks other apps' spare instances this long after it ends
FLOW_S = 1  # requests that go on for this long are traffic, not a lone call
FLOW_GAP_S = 10  # a longer pause ends the traffic


class Policy(Struct, frozen=True):
    """An app's limits and settings. `floor` and `ceiling` are numbers of instances."""

    floor: int
    ceiling: int
    http_concurrency: int = 16
    pre_warmed: int = 1
    idle_s: float = 300


class Backlog(Struct, frozen=True):
    """One function's event source, as its monitor last read it."""

    function: str
    events: int  # waiting or running
    target: int  # for one instance
    max_instances: int | None = None  # more would have no work, as with a source's partitions
    wake_at_s: float | None = None  # Unix time at which work that is not yet due needs an instance


class Load(Struct, frozen=True):
    """What is known of the app's work. It stands until the next Load."""

    requests: int = 0
    held_since_s: float = math.inf  # of the request that has waited longest for an instance
    backlogs: Sequence[Backlog] = ()
    duty: str = ""  # any other reason to have one instance, such as a timer
    unknown: str = ""  # why there may be more work than this
    serving: bool = True  # an instance is ready


class Want(Struct, frozen=True):
    """How many instances an app wants, and why."""

    wanted: int = 0  # with spares, and instances kept in case the work returns
    needed: int = 0  # for the work of the last few seconds
    called_for: int = 0  # for the work there is now, whatever the limits
    recent: bool = False  # it had work in the last minute
    reason: str = ""


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def instances_called_for(load: Load, http_concurrency: int, have: int) -> tuple[int, str]:
    """Azure's target-based scaling, with HTTP as one more source of work."""
    sources = [_instances_for(backlog) for backlog in load.backlogs if backlog.events]
    if load.requests:
        words = f"{count(load.requests, 'request')} in flight at {http_concurrency} per instance"
        sources.append((load.requests / http_concurrency, words))
    if not sources:
        return (1 if load.duty else 0), load.duty
    sources.sort(reverse=True)
    asks = [math.ceil(share) for share, _ in sources]
    more = sum(ask - have for ask in asks if ask > have)
    # What each source wants beyond `have` adds up, but only as far as the sum of their shares:
    # five queues with a message each do not need five instances.
    total = min(have + more, math.ceil(sum(share for share, _ in sources))) if more else asks[0]
    return total, ", ".join(words for _, words in sources[:3])


def _instances_for(backlog: Backlog) -> tuple[float, str]:
    share = backlog.events / backlog.target
    events = f"{count(backlog.events, 'event')} for {backlog.function}"
    # A source that has events needs an instance, whatever cap it names.
    if backlog.max_instances is not None and share > (cap := max(1, backlog.max_instances)):
        return cap, f"{events}, whose source can keep {count(cap, 'instance')} busy"
    return share, f"{events} at {backlog.target} per instance"


def scheduled_duty(backlogs: Sequence[Backlog], by_s: float) -> str:
    """Why the app needs an instance by the Unix time `by_s`, or "" if no source asks for one."""
    for backlog in backlogs:
        if backlog.wake_at_s is not None and backlog.wake_at_s <= by_s:
            return f"scheduled work for {backlog.function} is due"
    return ""


def next_wake_s(backlogs: Sequence[Backlog], after_s: float) -> float:
    """The first Unix time after `after_s` at which a source needs an instance, or infinity."""
    times_s = (backlog.wake_at_s for backlog in backlogs if backlog.wake_at_s is not None)
    return min((time_s for time_s in times_s if time_s > after_s), default=math.inf)


class _Peaks:
    """A changing number's history, kept as the last time at which it had each value."""

    def __init__(self) -> None:
        self._seen_s: dict[int, float] = {}
        self._current = 0

    def note(self, value: int, now_s: float) -> None:
        self._seen_s[self._current] = self._seen_s[value] = now_s
        self._current = value

    def highest(self, since_s: float) -> int:
        return max(value for value, seen_s in self._seen_s.items() if seen_s >= since_s)


class Scaler:
    """One app's recent demand, from which it decides how many instances the app wants."""

    def __init__(self) -> None:
        self._level: int | None = None  # the last answer
        self._goals = _Peaks()
        self._needs = _Peaks()
        self._working = False
        self._patience = 1  # multiplies HOLD_S
        self._worked_s = self._awake_s = self._stepped_s = -math.inf
        self._flow_began_s = self._flow_seen_s = -math.inf

    def started(self, now_s: float) -> None:
        """A new revision has loaded. Someone is likely to try it, so its instance lingers."""
        self._level = max(self._level or 0, 1)
        self._awake_s = now_s

    def decide(self, policy: Policy, load: Load, *, have: int, now_s: float) -> Want:
        """`have` includes instances that are still starting."""
        if self._level is None:
            # A new controller treats the instances that it finds as a peak that has just ended.
            self._level = have
            self._goals.note(have, now_s)
            self._awake_s = now_s if have else self._awake_s
        # Only what exists is kept: an instance that the plan took back is not started again.
        level = min(self._level, have)
        called_for, reason = instances_called_for(load, policy.http_concurrency, level)
        if called_for or self._working:
            self._worked_s = self._awake_s = now_s
        self._working = called_for > 0
        goal = called_for
        if self._traffic_flows(load, now_s) and policy.pre_warmed:
            goal += policy.pre_warmed
            reason += f", and {policy.pre_warmed} pre-warmed"
        goal = min(goal, policy.ceiling)
        self._goals.note(goal, now_s)
        self._needs.note(min(called_for, policy.ceiling), now_s)

        hold_s = min(HOLD_S * self._patience, policy.idle_s * 0.75)
        if goal > level and now_s - self._stepped_s < 2 * hold_s:
            # The last scale-in was a mistake: these bursts are further apart than the hold.
            self._patience, self._stepped_s = min(self._patience * 2, 16), -math.inf
        if goal >= level:
            level = goal
        elif load.unknown:
            self._awake_s, reason = now_s, load.unknown
        else:
            level, reason = self._scale_in(policy, level, reason, hold_s, now_s)
        if level < policy.floor:
            level, reason = policy.floor, f"{count(policy.floor, 'instance')} always ready"
        if level > policy.ceiling:
            level, reason = policy.ceiling, f"the limit is {count(policy.ceiling, 'instance')}"
        self._level = level
        return Want(
            wanted=level,
            needed=min(level, self._needs.highest(now_s - min(NEED_S, hold_s))),
            called_for=called_for,
            recent=now_s - self._worked_s < min(HOLD_S, policy.idle_s),
            reason=reason,
        )

    def _traffic_flows(self, load: Load, now_s: float) -> bool:
        # A request that waits for a cold start is not traffic, and a second start would slow it.
        if not load.serving:
            self._flow_seen_s = -math.inf  # nor are two requests with a sleep between them
            return False
        if not load.requests:
            return False
        if now_s - self._flow_seen_s > FLOW_GAP_S:
            self._flow_began_s = now_s
        self._flow_seen_s = now_s
        return now_s - self._flow_began_s >= FLOW_S

    def _scale_in(
        self, policy: Policy, level: int, reason: str, hold_s: float, now_s: float
    ) -> tuple[int, str]:
        """The next step of a scale-in, and its reason."""
        if now_s - self._awake_s >= policy.idle_s:
            self._patience, self._stepped_s = 1, -math.inf
            return 0, f"no work for {policy.idle_s:g} s"
        peak = max(1, self._goals.highest(now_s - hold_s))
        if level > max(peak, policy.floor) and now_s - self._stepped_s >= min(
            STEP_S, policy.idle_s / 10
        ):
            level, self._stepped_s = max(peak, level // 2), now_s
        enough = f"{count(peak, 'instance')} would have done for the last {hold_s:g} s"
        return level, f"{enough} (now {reason or 'no work'})"
