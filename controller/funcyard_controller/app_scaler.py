"""What one app asks of its plan, and what it does with its share."""

import math

from funcyard_controller.apps import AppState
from funcyard_controller.context import Context
from funcyard_controller.instance import TrackedInstance
from funcyard_controller.journal import Journal
from funcyard_controller.revisions import Release
from funcyard_controller.scaling.demand import Load, Policy, Scaler, Want, count
from funcyard_controller.scaling.rollout import LiveInstance, next_steps
from funcyard_controller.scaling.sharing import REST_S, TURN_S, Claim, Turn
from funcyard_core.resources import FunctionAppSpec, FunctionPlanSpec

START_TURN_S = 120  # an instance that takes longer to start may lose its place to another app
PATIENCE_S = 600  # for running events, before a rollout takes an app's only instance
RETRY_REST_S = 60  # before a new try at a function takes the place of an instance that serves
MAX_UPGRADES = 3
UPGRADE_S = 300  # one that takes longer no longer holds up the others

_OUTDATED = "replacing outdated instances"
_RETRY = "trying again to load broken functions"
_RECOVERED = "replacing instances that lack a function which now loads"
_DRAINED = "replacing an instance that the admin API drained"


class Upgrades:
    """Lets only a few apps at a time replace instances that the platform has outdated."""

    def __init__(self) -> None:
        self._began_s: dict[str, float] = {}

    def permits(self, key: str, now_s: float) -> bool:
        if key not in self._began_s:
            busy = sum(now_s - began_s < UPGRADE_S for began_s in self._began_s.values())
            if busy < MAX_UPGRADES:
                self._began_s[key] = now_s
        return key in self._began_s

    def finish(self, key: str) -> None:
        self._began_s.pop(key, None)


def policy_of(spec: FunctionAppSpec, plan: FunctionPlanSpec) -> Policy:
    scale = spec.scale
    floors = {"ElasticPremium": scale.always_ready_instances, "Dedicated": spec.replicas}
    floor = floors.get(plan.tier, 0)
    return Policy(
        floor=min(floor, scale.maximum_instances or floor),
        ceiling=min(scale.maximum_instances or plan.maximum_burst, plan.maximum_burst),
        http_concurrency=scale.http_concurrency,
        pre_warmed=scale.pre_warmed_instances if plan.tier == "ElasticPremium" else 0,
        idle_s=scale.idle_seconds,
    )


class AppScaler:
    def __init__(self, context: Context, state: AppState, upgrades: Upgrades) -> None:
        self.state = state
        self.journal = Journal(state.key)
        self.load = Load()
        self.policy = Policy(0, 0)
        self.want = Want()
        self.claim: Claim | None = None
        self.granted = 0
        self.to_start: list[Release] = []  # as the plan finds room, last first
        self.retrying = False  # a new instance is only to see whether broken functions now load
        self._context = context
        self._upgrades = upgrades
        self._demand = Scaler()
        self._loaded_s = -math.inf
        self._live: list[LiveInstance] = []
        self._trials: list[TrackedInstance] = []  # of a new revision, beside the one that serves
        self._why_outdated: dict[str, str] = {}  # by instance
        self._target = 0  # instances of the main revision
        self._startable = 0
        self._insists = False  # on trying the new revision, even in place of a serving instance
        self._holds = self._displaced = False
        self._since_s = self._rollout_s = 0.0

    @property
    def stopped(self) -> bool:
        plan = self.state.plan
        return plan is not None and plan.tier == "Dedicated" and not self.policy.floor

    def assess(self, load: Load) -> None:
        """Work out `claim`."""
        now_s, state = self._context.now(), self.state
        self.load = load
        self._sort_instances(now_s)
        self.want = want = self._decide(now_s)
        main = state.revisions.main
        runs = state.plan is not None and not self.stopped
        current = [each for each in self._live if not each.outdated]
        old = len(self._live) - len(current)
        ready = sum(each.ready for each in current)
        if main is not None and ready >= max(1, want.wanted):
            main.backoff.clear()
        self._startable = self._may_start(main, starting=len(current) - ready, now_s=now_s)
        # Only an instance can say what a new app's functions are, or that a failure has passed.
        proving = runs and main is not None and not ready
        failed, retry = bool(main and main.backoff.failures), state.recovery.is_due(now_s)
        proving = proving and (main is state.revisions.candidate or failed or retry)
        self.retrying = (
            retry
            and not failed
            and set(self._why_outdated.values()) <= {_RETRY}
            and sum(each.ready for each in self._live) >= want.wanted
        )
        self._target = max(want.wanted, proving)

        trial = self._trial(runs, now_s)
        surge = min(old, math.ceil(self._target / 2)) if self._startable else 0
        wanted = min(self._target + surge, len(self._live) + self._startable) + trial
        wanted = min(wanted, self.policy.ceiling + 1)
        rolling = self._insists or bool(surge)
        if not rolling:
            self._rollout_s = now_s
        turn = self._turn(bool(wanted and want.called_for), bool(wanted and (proving or rolling)))
        self.claim = None
        if wanted or self._live or self._trials:
            self.claim = Claim(
                have=len(self._live) + len(self._trials),
                wanted=wanted,
                reserved=self.policy.floor,
                needed=want.needed,
                turn=turn,
                since_s=self._since_s,
                recent=want.recent,
                rolling=rolling and bool(self._target),
            )

    def act(self) -> None:
        """Stop instances, and list those to start, to suit `granted`."""
        revisions, trying = self.state.revisions, self._tries_now()
        steps = next_steps(
            self._live,
            wanted=self._target,
            room=self.granted - trying,
            make_way=bool(self._startable) and not (self._must_wait() or self._retry_waits()),
        )
        self.to_start = []
        if revisions.main is not None:
            self.to_start = [revisions.main] * min(steps.start, self._startable)
        if trying and not self._trials and revisions.candidate is not None:
            self.to_start.insert(0, revisions.candidate)
        stop = steps.stop + [instance.name for instance in self._trials[trying:]]
        if stop and self._context.settled:
            before, reason = len(self.state.live), self._why_stop(stop)
            for name in stop:
                self.state.instances[name].leave()
            self.journal.decide(self._context.wall(), before, len(self.state.live), reason)

    def note_started(self, releases: list[Release]) -> None:
        revisions, after = self.state.revisions, len(self.state.live)
        reason = self.want.reason
        if revisions.candidate in releases and (revisions.serving or not self.want.wanted):
            reason = f"loading revision {revisions.candidate and revisions.candidate.id}"
        elif self._why_outdated or self.retrying:
            reason = next(iter(self._why_outdated.values()), _RETRY)
        elif not self.want.wanted:
            reason = "trying again after a failed start"
        self.journal.decide(self._context.wall(), after - len(releases), after, reason)

    def _sort_instances(self, now_s: float) -> None:
        state = self.state
        main, candidate = state.revisions.main, state.revisions.candidate
        self._live, self._trials, self._why_outdated, upgrading = [], [], {}, False
        for instance in state.live:
            record = instance.record
            if candidate and candidate is not main and record.revision == candidate.id:
                self._trials.append(instance)
                continue
            outdated = not main or (record.revision, record.plan) != (main.id, state.plan_name)
            if not outdated and main and main.shape and record.shape != main.fingerprint:
                upgrading = True
                outdated = self._context.settled and self._upgrades.permits(state.key, now_s)
            if why := _OUTDATED if outdated else self._why_replace(instance, now_s):
                self._why_outdated[instance.name] = why
            self._live.append(
                LiveInstance(
                    name=instance.name,
                    ready=instance.ready or (outdated and instance.unheard),
                    outdated=bool(why),
                    event_calls=instance.event_calls,
                    http_calls=instance.http_calls,
                    created_s=record.created_s,
                    stuck=bool(instance.problem or instance.paused or instance.function_errors),
                )
            )
        if not upgrading:
            self._upgrades.finish(state.key)

    def _why_replace(self, instance: TrackedInstance, now_s: float) -> str:
        """For an instance of the right revision and shape that does not do all its work."""
        state = self.state
        if not instance.ready:
            return ""
        if instance.name in state.drains.to_replace:
            return _DRAINED
        if state.recovery.is_bettered(instance):
            return _RECOVERED
        return _RETRY if state.recovery.is_retried(instance, now_s) else ""

    def _retry_waits(self) -> bool:
        """In a full plan, each try costs the healthy functions an instance for a while."""
        now_s, instances = self._context.now(), self.state.instances
        return bool(self._why_outdated) and all(
            why == _RETRY
            and name in instances
            and now_s - instances[name].life.ready_s < RETRY_REST_S
            for name, why in self._why_outdated.items()
        )

    def _decide(self, now_s: float) -> Want:
        state = self.state
        if state.plan is None:
            self.policy = Policy(0, 0)
            return Want(reason="its plan does not exist")
        self.policy = policy = policy_of(state.app.spec, state.plan)
        if state.plan.tier == "Dedicated":
            replicas = min(policy.floor, policy.ceiling)
            self._demand = Scaler()
            reason = f"{count(policy.floor, 'replica')} asked for"
            return Want(replicas, replicas, recent=True, reason=reason)
        if state.loaded_s > self._loaded_s:
            self._loaded_s = state.loaded_s
            self._demand.started(now_s)
        return self._demand.decide(policy, self.load, have=len(self._live), now_s=now_s)

    def _may_start(self, release: Release | None, *, starting: int, now_s: float) -> int:
        if release is None or release.shape is None or not release.backoff.allows(now_s):
            return 0
        # After a failure, one instance goes ahead to see whether it has passed.
        return max(0, 1 - starting) if release.backoff.failures else self.policy.ceiling

    def _trial(self, runs: bool, now_s: float) -> bool:
        revisions = self.state.revisions
        candidate = revisions.candidate if revisions.serving and runs else None
        due = bool(
            candidate and (self._trials or self._may_start(candidate, starting=0, now_s=now_s))
        )
        failures = candidate.backoff.failures if candidate else 0
        # A revision that has failed is tried again in spare room, or while nobody would notice.
        unnoticed = self._is_down() or (failures < 3 and not self.want.recent)
        self._insists = due and (not failures or unnoticed)
        return due

    def _is_down(self) -> bool:
        """Whether the serving revision has no instance, and cannot be expected to get one."""
        serving = self.state.revisions.serving
        if serving is None or any(each.ready for each in self._live):
            return False
        return serving.stale or bool(serving.backoff.failures and not self._live)

    def _tries_now(self) -> bool:
        if not self.granted or not self._trial(self.claim is not None, self._context.now()):
            return False
        if self.granted > self._target:
            return True
        if self.granted == 1 and self._trials and (problem := self._trials[0].problem):
            # It holds the only place that the serving revision could have.
            self._trials[0].fail(problem, drain=False)
        return self._insists and bool(self._trials or not self._must_wait())

    def _must_wait(self) -> bool:
        """Draining an only instance holds every request until its longest event is over."""
        serving = self.state.revisions.serving
        return (
            self.granted == len(self._live) == 1
            and bool(self._live[0].event_calls and serving and serving.takes_requests)
            and self._context.now() - self._rollout_s < PATIENCE_S
        )

    def _turn(self, has_work: bool, loads: bool) -> Turn | None:
        now_s, live = self._context.now(), self.state.live
        waited = self.claim is not None and self.claim.turn is not None
        if bool(live) != self._holds or not (live or waited):
            self._displaced = self._holds and not live and not self.granted
            self._holds, self._since_s = bool(live), now_s
        if not (has_work or loads):
            return None
        if not live:
            if self._displaced and now_s - self._since_s < REST_S:
                return Turn.RESTING
            # A request keeps its place though a turn went to a revision that failed to load, or
            # the controller has restarted.
            self._since_s = min(self._since_s, self.load.held_since_s)
            return Turn.WAITING if has_work else Turn.WAITING_TO_LOAD
        ready_s = min(instance.life.ready_s for instance in live)
        if ready_s < math.inf:
            return Turn.HOLDING if now_s - ready_s < TURN_S else Turn.OVER
        patience_s = TURN_S if all(instance.problem for instance in live) else START_TURN_S
        return Turn.HOLDING if now_s - self._since_s < patience_s else Turn.OVER

    def _why_stop(self, stop: list[str]) -> str:
        claim = self.claim or Claim(0, 0)
        if self._target and (why := next(filter(None, map(self._why_outdated.get, stop)), "")):
            return why
        if self.granted >= claim.wanted:
            return self.want.reason
        if self._insists and self.granted:
            return "the plan is full, and the new revision needs a place"
        return f"the plan is full, and this app's share of it is {self.granted}"
