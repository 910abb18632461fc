"""One instance, from the choice of its name until the driver says that it has gone."""

import asyncio
import functools
import math
import random
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec

from funcyard_controller.context import DRIVER_TIMEOUT_S, Context, backoff_s, describe, log
from funcyard_controller.driver import Instance, Problem, Shape
from funcyard_controller.snapshot import InstancePhase
from funcyard_core.cpu_budget import CpuBudget
from funcyard_core.reasons import Reason, RelayedReason
from funcyard_core.wire.control import AppInfo, HostReport

if TYPE_CHECKING:
    from funcyard_controller.hosts import Host

RECONNECT_S = 15  # for a host that was connected; the kubelet may take 10 s to restart one
FIND_S = 30  # for a host to find a new controller
ABANDON_S = 60  # a leaving instance whose host stays away this long is not draining
EXCUSED_S = 300
DRAIN_S = 3600 + 120
REPEAT_DELETE_S = 60
MAX_RESTARTS_WHILE_LOADING = 2


def new_name(stem: str) -> str:
    suffix = "".join(random.choices("bcdfghjklmnpqrstvwxz2456789", k=8))
    return f"{stem[:54].rstrip('-.')}-{suffix}"


class TrackedInstance:
    """It counts against its plan for as long as it exists, whatever the driver has shown."""

    def __init__(
        self,
        context: Context,
        instance: Instance,
        changed: Callable[["TrackedInstance"], None],
        shape: Shape | None = None,
    ) -> None:
        """With `shape`, it is yet to be made."""
        self.key = f"{instance.namespace}/{instance.name}"
        self.name = instance.name
        self.record = instance
        self.changed = functools.partial(changed, self)
        self.inherited = shape is None
        self.host: Host | None = None
        self.report: HostReport | None = None  # the last one, on any connection
        self.info: AppInfo | None = None
        self.load_errors: dict[str, str] = {}  # by function that its revision has and it lacks
        self.package_seen: str | None = None  # the version of its package, once that is checked
        self.cpu_budget = CpuBudget()  # for reading its host's messages, on any connection
        self.since_s = context.now()  # when it was made, found or given to its app
        self.ready_s = math.inf  # when it was first ready
        self.assigned = False  # by this controller
        self.restarts = 0  # of its host, after it was given its app
        self.leaving = False
        self.gone = False
        self.welcomed = False  # its app has taken note that it is ready
        self.failure: Problem | None = None  # why it was given up, until its owner has taken note
        self._context = context
        self._unmade = shape
        self._doubt: Problem | None = None  # an attempt to make it may have worked
        self._recorded = instance.app is not None
        self._task: asyncio.Task[None] | None = None
        age_s = max(0, context.wall() - instance.created_s)
        self._connect_by_s = self.since_s + max(FIND_S, context.options.start_timeout_s - age_s)
        self._load_by_s = self._left_s = self._forced_s = self._delete_s = math.inf
        self._heard_s = self.since_s
        self._heard_from: Host | None = None
        self.observe(instance)
        self.observed: bool = self.inherited  # the driver has shown it

    @property
    def ready(self) -> bool:
        """One whose host has just lost the controller still serves."""
        return self.report is not None and self.report.phase == "ready" and not self.leaving

    @property
    def unheard(self) -> bool:
        """It was there before this controller, and may be doing anything."""
        return self.inherited and self.report is None

    @property
    def takes_work(self) -> bool:
        """One that was told to leave does, until the signal reaches its host."""
        return self.host is not None and self.report is not None and self.report.phase == "ready"

    @property
    def paused(self) -> bool:
        """The admin API has stopped its listeners."""
        return self.report is not None and self.report.drain is not None

    @property
    def function_errors(self) -> dict[str, str]:
        later = self.report.reload_errors if self.report else {}
        return self.load_errors | later if later else self.load_errors

    def can_run(self, function: str) -> bool:
        if not self.ready or self.paused or function in self.load_errors:
            return False
        return self.report is not None and function not in self.report.reload_errors

    @property
    def event_calls(self) -> int:
        if self.report is None:
            return 0
        timers = sum(tick.running for tick in self.report.ticks.values())
        return max(timers, sum(self.report.event_calls.values()))

    @property
    def http_calls(self) -> int:
        return self.report.http_calls if self.report else 0

    @property
    def problem(self) -> Problem | None:
        return self._doubt or self.record.problem

    @property
    def stopped(self) -> bool:
        """No code runs on it any more, as far as anyone will ever know."""
        return self.gone or self.record.ended or self._context.now() > self._forced_s + ABANDON_S

    @property
    def phase(self) -> InstancePhase:
        if self.report is not None and self.report.phase == "failed":
            return "failed"
        if self.leaving:
            return "draining"
        if self.report is None:
            return "starting"
        if self.host is None:
            return "unreachable"
        waiting = self.report.phase == "placeholder" and self.record.app is not None
        return "loading" if waiting else self.report.phase

    @property
    def leaving_for_s(self) -> float:
        return self._context.now() - self._left_s

    def observe(self, seen: Instance) -> None:
        # The driver's view may be older than what we did.
        mine, self.observed = self.record, True
        if mine.app is not None:
            self._recorded |= seen.app == mine.app
            seen = replace(seen, app=mine.app, app_uid=mine.app_uid, revision=mine.revision)
        else:
            self._recorded = seen.app is not None
        self.record = replace(seen, ended=seen.ended or mine.ended)
        if seen.leaving and not self.leaving:
            self.leaving, self._left_s = True, self._context.now()
            self._delete_s = self._left_s + REPEAT_DELETE_S

    def removed(self) -> None:
        if self._unmade is None:
            self.fail(Problem(Reason.INSTANCE_ENDED, "The instance ended unasked."), drain=False)
            self.gone = True
        else:
            # An attempt that is still under way could bring it back, uncounted.
            self.leave(drain=False)

    def adopt(self, app: str, app_uid: str, revision: str) -> None:
        self.record = replace(self.record, app=app, app_uid=app_uid, revision=revision)
        self.since_s = self._context.now()

    def note_assigned(self) -> None:
        self.assigned = True
        self._load_by_s = self._context.now() + self._context.options.load_timeout_s

    def hear(self, report: HostReport) -> None:
        before, self.report = self.report, report
        if (
            self._heard_from is self.host
            and before is not None
            and before.http_calls
            and report == msgspec.structs.replace(before, http_calls=report.http_calls)
        ):
            return  # a busy app is reviewed each second anyway, and has many hosts to report
        self._heard_from = self.host
        if report.phase == "ready":
            self.ready_s = min(self.ready_s, self._context.now())
            self._load_by_s = math.inf  # a host that restarts has as long again
        elif self.record.app is not None and self._load_by_s == math.inf:
            self._load_by_s = self._context.now() + self._context.options.load_timeout_s
        self.changed()

    def disconnected(self) -> None:
        self.host, self._heard_s = None, self._context.now()
        self._connect_by_s = self._heard_s + RECONNECT_S
        self.changed()

    def leave(self, *, drain: bool = True) -> None:
        now_s = self._context.now()
        if not self.leaving:
            self.leaving, self._left_s, self._delete_s = True, now_s, now_s
            self.changed()
        # An instance that was never given an app has nothing to finish.
        if not (drain and (self.assigned or self.inherited)) and self._forced_s == math.inf:
            self._forced_s = self._delete_s = now_s

    def fail(self, problem: Problem, *, drain: bool = True) -> None:
        if not self.leaving:
            fields = {"instance": self.name, "app": self.record.app or ""}
            log.warning("Giving up on %s: %s", self.key, problem.message, extra={"fields": fields})
            self.failure = problem
        self.leave(drain=drain)

    def check(self) -> None:
        """Give up on it if it has failed or is overdue."""
        now_s, report = self._context.now(), self.report
        # A host is not to blame for its absence while nobody can be let in.
        excused = now_s - self._context.deaf_s < RECONNECT_S and now_s - self._heard_s < EXCUSED_S
        absent = self.host is None and not excused
        if self.record.ended:
            ended = Problem(Reason.INSTANCE_ENDED, "The instance ended unasked. See its logs.")
            self.fail(self.problem or ended, drain=False)
        elif self.leaving:
            silent_s = now_s - max(self._left_s, self._heard_s) if absent else 0
            if silent_s > ABANDON_S or now_s - self._left_s > DRAIN_S:
                self.leave(drain=False)
        elif absent and now_s > self._connect_by_s:
            self.fail(self.problem or self._silence())
        elif report is not None:
            self._check_report(report, now_s)

    def _check_report(self, report: HostReport, now_s: float) -> None:
        if report.phase == "failed":
            self.fail(Problem(RelayedReason(report.reason), report.error), drain=False)
        elif report.phase == "draining":
            self.leave()
        elif report.revision and report.revision != self.record.revision:
            # An earlier controller stopped before it could record this. Only the host says whose
            # it is, and that is not enough to hand it an app's secrets.
            self.leave()
        elif report.phase != "ready" and now_s > self._load_by_s:
            limit_s = self._context.options.load_timeout_s
            self.fail(
                Problem(
                    Reason.LOAD_TIMEOUT,
                    f"The app did not load within {limit_s:g} s. Look for a call that blocks "
                    "while its modules are imported, or in its warmup function.",
                ),
                drain=False,
            )
        elif self.restarts > MAX_RESTARTS_WHILE_LOADING and self.ready_s == math.inf:
            crashed = "The host keeps restarting while the app loads. See its logs and memory use."
            self.fail(Problem(Reason.HOST_CRASHING, crashed), drain=False)

    def _silence(self) -> Problem:
        if self.report is None:
            advice = "See its logs, and check that it can reach the controller."
            return Problem(
                Reason.HOST_NOT_CONNECTED, f"The instance's host never connected. {advice}"
            )
        advice = "It has crashed, frozen or lost the network; see its logs."
        return Problem(Reason.HOST_LOST, f"The instance's host fell silent. {advice}")

    def sync(self) -> None:
        """Have the driver catch up with what was decided, one call at a time."""
        if self._behind and (self._task is None or self._task.done()):
            self._task = self._context.spawn(self._catch_up())

    @property
    def _behind(self) -> bool:
        if self.gone or self._unmade is not None:
            return not self.gone
        if self.leaving:
            return self._context.now() >= self._delete_s
        return self.record.app is not None and not self._recorded

    async def _catch_up(self) -> None:
        failures = 0
        while self._behind:
            try:
                async with asyncio.timeout(DRIVER_TIMEOUT_S):
                    await self._step()
                failures = 0
            except Exception as error:
                failures += 1
                log.warning("Will try %s again after %s", self.key, describe(error))
                await asyncio.sleep(backoff_s(failures, 0.25, 15))

    async def _step(self) -> None:
        driver = self._context.driver
        if self._unmade is not None:
            await self._create(self._unmade)
        elif self.leaving:
            forced_s = self._forced_s
            await driver.delete_instance(self.record, drain=forced_s == math.inf)
            if forced_s == self._forced_s:
                # Asking again mends a lost `remove_instance`.
                self._delete_s = self._context.now() + REPEAT_DELETE_S
        else:
            try:
                await driver.adopt_instance(self.record)
                self._recorded = True
            except Problem as problem:
                log.warning("Could not keep the placeholder %s: %s", self.key, problem.message)
                self.leave()

    async def _create(self, shape: Shape) -> None:
        instance, doubted = self.record, self._doubt is not None
        try:
            # An attempt that lost its answer worked. Another could make a second of this name.
            if not self.observed:
                await self._context.driver.create_instance(instance, shape)
                self._recorded |= instance.app is not None
        except Problem as problem:
            self.fail(problem, drain=False)
            self.gone = not doubted
        except BaseException as error:
            message = f"The instance could not be created ({type(error).__name__}); trying again."
            self._doubt = Problem(Reason.CREATE_FAILED, message)
            self.changed()
            raise
        self._unmade = self._doubt = None
        self.changed()
