"""Timers: each tick runs once, on one instance, and never beside the run before it.

A tick is first claimed in the app's status, with the instance that is to run it, and only then
sent. So a later controller never fires it anew, and knows whom to ask: the host's report says
whether it took the tick and whether it still runs. When that cannot be known, because the host
died, the tick is not repeated.
"""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from funcyard_core.config import is_true
from funcyard_core.controller.member import Member
from funcyard_core.controller.revisions import TIMER, Release, trigger_type
from funcyard_core.errors import AppConfigError
from funcyard_core.resources import TimerStatus
from funcyard_core.schedule import Interval, Schedule, parse_schedule
from funcyard_core.wire.control import FunctionInfo, Tick

if TYPE_CHECKING:
    from funcyard_core.controller.hosts import Host

PAST_DUE_S = 5


def _text(time_s: float) -> str:
    # isoformat cuts off what is below a millisecond, where it should round.
    text = datetime.fromtimestamp(time_s + 0.0005, UTC).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")


class Timer:
    def __init__(self, function: str, stored: TimerStatus | None) -> None:
        self.function = function
        self.due_s = math.inf
        self.status: TimerStatus | None = None
        self.startup_owed = False
        self._schedule: Schedule | None = None
        self._use_monitor = True
        self._last_s = self._since_s = self._closed_s = 0.0
        self._has_run = stored is not None
        # The open claim, if status names an instance.
        self._payload: dict[str, Any] | None = None  # None if an earlier controller made it
        self._sent_to: Host | None = None
        self._restarts = 0
        self._unplaced = False  # its instance left without it
        if stored is not None:
            try:
                self._last_s, self.status = datetime.fromisoformat(stored.last).timestamp(), stored
            except ValueError:
                self._has_run = False

    @property
    def claimed(self) -> bool:
        return self.status is not None and self.status.instance is not None

    def configure(self, schedule: Schedule | None, use_monitor: bool, wall_s: float) -> None:
        self._schedule, self._use_monitor = schedule, use_monitor
        self._since_s = self._since_s or wall_s
        self.due_s = math.inf
        self._plan(wall_s)

    def advance(
        self,
        members: Mapping[str, Member],
        ready: Sequence[Member],
        saved: Sequence[TimerStatus],
        wall_s: float,
    ) -> None:
        """`ready` are the instances that could take a tick, and `saved` what is stored."""
        if self.status is not None and self.status.instance is not None:
            self._follow(members.get(self.status.instance), self.status in saved, wall_s)
        if self._schedule is None or not ready or not self.needs_instance(wall_s):
            return
        if any(self._runs_on(member) for member in members.values()):
            return
        # The oldest, so that ticks stay on the instance that scale-in keeps longest.
        member = min(ready, key=lambda member: member.instance.created_s)
        if self._unplaced:
            self._record(self._last_s, member, self._schedule.digest)
        else:
            self._claim(self._schedule, member, wall_s)

    def needs_instance(self, by_s: float) -> bool:
        return self._unplaced or (not self.claimed and (self.startup_owed or self.due_s <= by_s))

    def _plan(self, wall_s: float) -> None:
        if self._schedule is None or self.claimed:
            return
        if self.status is None or self.status.schedule != self._schedule.digest:
            # A first deployment or a changed schedule is not past due.
            self._has_run = False
            self._record(max(round(wall_s, 3), self._last_s), None, self._schedule.digest)
        self.due_s = self._schedule.next_after(self._last_s)
        if not self._use_monitor and self.due_s < self._since_s:
            self.due_s = self._schedule.next_after(self._since_s)

    def _record(self, last_s: float, member: Member | None, digest: str) -> None:
        self._last_s, self._sent_to, self._unplaced = last_s, None, False
        self._restarts = member.restarts if member else 0
        self.status = TimerStatus(
            function=self.function,
            schedule=digest,
            last=_text(last_s),
            instance=member and member.name,
        )

    def _claim(self, schedule: Schedule, member: Member, wall_s: float) -> None:
        late_s = wall_s - self.due_s
        on_time = 0 <= late_s < (1 if isinstance(schedule, Interval) else math.inf)
        # One run stands for all the ticks that were missed.
        on_time = on_time and schedule.next_after(self.due_s) > wall_s
        tick_s = self.due_s if on_time else max(wall_s, self._last_s + 0.002)
        # As on Azure, the run that follows an overrun is not past due.
        missed = min(late_s, wall_s - self._closed_s) > PAST_DUE_S or self.due_s < self._since_s
        last_s = self._last_s if self._has_run else None
        self._payload = self._describe(schedule, last_s, self.due_s, missed)
        self.startup_owed, self._has_run = False, True
        self._record(round(tick_s, 3), member, schedule.digest)
        self.due_s = schedule.next_after(self._last_s)

    def _follow(self, member: Member | None, saved: bool, wall_s: float) -> None:
        ours = self._payload is not None
        never_sent = ours and self._sent_to is None
        if self._unplaced:
            if self._schedule is None:
                self._close(wall_s)
        elif member is None or member.stopped or member.restarts != self._restarts:
            if never_sent:
                self._unplaced = True
            else:
                self._close(wall_s)
        elif member.host is None or member.report is None:
            self._unplaced = never_sent
        elif (taken := member.report.ticks.get(self.function)) and (
            taken.scheduled_s > self._last_s - 0.001
        ):
            if not taken.running:
                self._close(wall_s)
        elif self._sent_to is not member.host:
            # Its report is from this connection, so a tick sent on an earlier one never came.
            self._deliver(member, member.host, saved, wall_s)

    def _deliver(self, member: Member, host: "Host", saved: bool, wall_s: float) -> None:
        if self._schedule is None:
            self._close(wall_s)
            return
        if self._payload is None:
            self._payload = self._describe(self._schedule, None, self._last_s, True)
        if not member.ready:
            self._unplaced = True
        elif saved:
            self._sent_to = host
            host.tell(Tick(function=self.function, scheduled_s=self._last_s, payload=self._payload))

    def _close(self, wall_s: float) -> None:
        assert self.status is not None
        self._payload, self._closed_s = None, wall_s
        self._record(self._last_s, None, self.status.schedule)
        self._plan(wall_s)

    def _runs_on(self, member: Member) -> bool:
        tick = member.report and member.report.ticks.get(self.function)
        return bool(tick and tick.running and not member.stopped)

    def _describe(
        self, schedule: Schedule, last_s: float | None, next_s: float, past_due: bool
    ) -> dict[str, Any]:
        def local(time_s: float | None) -> str:
            if time_s is None or time_s == math.inf:
                return "0001-01-01T00:00:00"
            return datetime.fromtimestamp(time_s, schedule.zone).isoformat()

        status = {"Last": local(last_s), "Next": local(next_s), "LastUpdated": local(self._last_s)}
        monitored = self._use_monitor and not schedule.is_frequent(self._last_s)
        return {
            "Schedule": {"AdjustForDST": True},
            "ScheduleStatus": status if monitored else None,
            "IsPastDue": past_due and self._use_monitor,
        }


class Timers:
    def __init__(self, stored: Sequence[TimerStatus]) -> None:
        self.timers = {status.function: Timer(status.function, status) for status in stored}
        self.errors: dict[str, str] = {}
        self._surely_stored = list(stored)
        self._maybe_stored = list(stored)
        self._functions: dict[str, FunctionInfo] = {}
        self._configured = False  # until then, what is stored is kept

    @property
    def statuses(self) -> list[TimerStatus]:
        return [timer.status for timer in self.timers.values() if timer.status]

    @property
    def has_unstored_claim(self) -> bool:
        return any(s.instance and s not in self._surely_stored for s in self.statuses)

    def storing(self, statuses: list[TimerStatus]) -> None:
        """A write begins. Should it fail, it may have happened all the same."""
        self._surely_stored = [status for status in self._surely_stored if status in statuses]
        self._maybe_stored += [s for s in statuses if s.instance and s not in self._maybe_stored]

    def stored(self, statuses: list[TimerStatus]) -> None:
        self._surely_stored, self._maybe_stored = list(statuses), list(statuses)

    def could_repeat_on(self, member: Member) -> bool:
        """Whether a later controller might send a tick that is over to this restarted host.

        The host has forgotten that it took the tick. Only while it waits for its app does it
        show that it has restarted.
        """
        open_now = self.statuses
        return any(s.instance == member.name and s not in open_now for s in self._maybe_stored)

    def configure(self, release: Release, wall_s: float) -> None:
        self._functions, self.errors, self._configured = {}, {}, True
        for function in release.runnable:
            if trigger_type(function) == TIMER:
                try:
                    schedule = parse_schedule(
                        function.trigger.get("schedule", ""), release.settings
                    )
                except AppConfigError as error:
                    self.errors[function.name] = str(error)
                    continue
                self._functions[function.name] = function
                timer = self.timers.setdefault(function.name, Timer(function.name, None))
                monitor = function.trigger.get("usemonitor")
                timer.configure(schedule, monitor is None or is_true(monitor), wall_s)
        for name in self.timers.keys() - self._functions.keys():
            self.timers[name].configure(None, False, wall_s)

    def app_started(self) -> None:
        for name, function in self._functions.items():
            self.timers[name].startup_owed |= is_true(function.trigger.get("runonstartup"))

    def advance(
        self, members: Mapping[str, Member], ready: Sequence[Member], wall_s: float
    ) -> None:
        for name, timer in list(self.timers.items()):
            timer.advance(members, ready, self._surely_stored, wall_s)
            if self._configured and name not in self._functions and not timer.claimed:
                del self.timers[name]

    def duty(self, by_s: float) -> str:
        """Why the app needs an instance, if it does by then."""
        for name, timer in self.timers.items():
            if timer.needs_instance(by_s):
                return f"the timer {name} is due"
        return ""

    def next_due_s(self, after_s: float) -> float:
        dues = (timer.due_s for timer in self.timers.values() if timer.due_s > after_s)
        return min(dues, default=math.inf)
