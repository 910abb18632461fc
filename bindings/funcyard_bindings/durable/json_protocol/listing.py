"""Finding what is new in a reply's list of all actions.

The list only grows, so each entry is read once. Only an entry with an open timer is read again,
since cancelling a timer changes its entry. After a load, the first reply is read from its start and
checked against the stored actions. That finds a change to the code under a running instance.
"""

import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from msgspec import Raw

from funcyard_bindings.durable import events, ids
from funcyard_bindings.durable.adapter import BadReply
from funcyard_bindings.durable.json_protocol.calls import LAST_TIME_MS, Calls
from funcyard_bindings.durable.json_protocol.history import EPOCH
from funcyard_bindings.durable.json_protocol.replies import ACTION, Action, Kind, Retry
from funcyard_bindings.durable.json_protocol.values import text

_Numbered = (
    events.TaskScheduled
    | events.SubOrchestrationCreated
    | events.TimerCreated
    | events.EntityMessageSent
)
_ENDLESS = 1 << 53  # attempts
_FAR_YEAR = re.compile(r"\+\d{6}-")  # JavaScript's form for a year after 9999


class Listing:
    def __init__(self, calls: Calls, execution: str, *, capitalized: bool) -> None:
        self.waits: Counter[str] = Counter()  # for external events, by name
        self.continued: events.ContinuedAsNew | None = None
        self._calls, self._execution, self._capitalized = calls, execution, capitalized
        self._read = 0  # entries
        self._stored: deque[tuple[int, str]] = deque()  # ids and descriptions, yet to be listed
        self._timers: dict[int, list[int]] = {}  # ids, by the entry that holds them
        self._lock = events.Lock("", [])  # the last one listed

    def expect(self, action: events.Action) -> None:
        """Take in a stored action, which the next reply must list."""
        if isinstance(action, _Numbered):
            self._stored.append((action.id, _describe(action)))

    def new_actions(self, entries: Sequence[Raw], now_ms: int) -> list[events.Action]:
        """Raises BadReply."""
        calls = self._calls
        actions: list[events.Action] = []
        if len(entries) < self._read:
            raise _changed("more calls", "fewer")
        for index in range(self._read, len(entries)):
            for leaf in self._leaves(entries[index]):
                for action in self._convert(leaf):
                    if self._stored:
                        action.id, stored = self._stored.popleft()
                        if stored.lower() != (asked := _describe(action)).lower():
                            raise _changed(stored, asked)
                    else:
                        action.id = calls.take_id()
                        calls.note(action, now_ms)
                        actions.append(action)
                    if type(action) is events.TimerCreated:
                        self._timers.setdefault(index, []).append(action.id)
                    elif type(action) is events.EntityMessageSent and not action.message.request:
                        action.message.request = f"{self._execution}:{action.id}"
        self._read = len(entries)
        if self._stored:
            raise _changed(self._stored[0][1], "nothing")
        if self._timers:
            for canceled in list(self._canceled(entries)):
                calls.note(canceled, now_ms)
                actions.append(canceled)
        return actions

    def awaits_event(self, last: Raw, raised: Counter[str]) -> bool:
        """Whether the list's last entry cannot end without a further external event.

        The waits for one name take its events in order, whatever their letter case.
        """
        spare: Counter[str] = Counter()  # events, less the waits before the one that is looked at
        for name in raised.keys() | self.waits.keys():
            spare[name.lower()] += raised[name] - self.waits[name]
        for leaf in self._leaves(last):
            spare[leaf.external_event_name.lower()] += 1

        def awaits(entry: Raw) -> bool:
            action = ACTION.read(entry, capitalized=self._capitalized)
            if action.action_type is Kind.WAIT_FOR_EVENT:
                spare[name := action.external_event_name.lower()] -= 1
                return spare[name] < 0
            parts = [awaits(each) for each in action.compound_actions]
            return all(parts) if action.action_type is Kind.WHEN_ANY else any(parts)

        return awaits(last)

    def _canceled(self, entries: Sequence[Raw]) -> Iterator[events.TimerCanceled]:
        open = self._calls.open
        for index, timers in list(self._timers.items()):
            if not any(id in open for id in timers):
                del self._timers[index]
                continue
            listed = (a for a in self._leaves(entries[index]) if a.action_type is Kind.TIMER)
            for id, timer in zip(timers, listed, strict=False):
                if timer.is_canceled and id in open:
                    yield events.TimerCanceled(id)

    def _leaves(self, entry: Raw) -> Iterator[Action]:
        """The actions within any WhenAll and WhenAny, depth first."""
        waiting = [entry]
        while waiting:
            action = ACTION.read(waiting.pop(), capitalized=self._capitalized)
            if action.action_type in (Kind.WHEN_ALL, Kind.WHEN_ANY):
                waiting += reversed(action.compound_actions)
            else:
                yield action

    def _convert(self, action: Action) -> Sequence[_Numbered]:
        """One stored action for each id that it uses. They are not yet numbered."""
        name, input = action.function_name, text(action.input)
        match action.action_type:
            case Kind.ACTIVITY | Kind.ACTIVITY_WITH_RETRY:
                return [events.TaskScheduled(-1, name, input, retry=_retry(action.retry_options))]
            case Kind.SUB_ORCHESTRATOR | Kind.SUB_ORCHESTRATOR_WITH_RETRY:
                instance, retry = action.instance_id or "", _retry(action.retry_options)
                child = events.SubOrchestrationCreated(-1, name, instance, input, action.version)
                child.retry = retry
                return [child]
            case Kind.HTTP:
                return [events.TaskScheduled(-1, events.HTTP_ACTIVITY, text(action.http_request))]
            case Kind.TIMER:
                return [events.TimerCreated(-1, _time_ms(action.fire_at or ""))]
            case Kind.CALL_ENTITY | Kind.SIGNAL_ENTITY:
                signal = action.action_type is Kind.SIGNAL_ENTITY
                operation = events.Operation(action.operation, input=input, signal=signal)
                entity = ids.entity_id(*ids.entity_parts(action.instance_id or ""))
                return [events.EntityMessageSent(-1, entity, operation)]
            case Kind.LOCK:
                if not (entities := {ids.entity_id(e.name, e.key) for e in action.lock_set}):
                    raise BadReply("A lock names no entity.")
                lock = self._lock = events.Lock("", sorted(entities))
                return [events.EntityMessageSent(-1, lock.entities[0], lock)]
            case Kind.RELEASE:
                lock, self._lock = self._lock, events.Lock("", [])
                return [
                    events.EntityMessageSent(-1, entity, events.Release(lock.request))
                    for entity in lock.entities
                ]
            case Kind.WAIT_FOR_EVENT:
                self.waits[action.external_event_name] += 1
            case Kind.CONTINUE_AS_NEW:
                self.continued = events.ContinuedAsNew(input)
        return ()


def _describe(action: _Numbered) -> str:
    match action:
        case events.TaskScheduled():
            return f"the activity '{action.name}'"
        case events.SubOrchestrationCreated():
            return f"the sub-orchestration '{action.name}'"
        case events.TimerCreated():
            return "a timer"
    return f"the entity '{ids.entity_parts(action.entity)[0]}'"


def _changed(before: str, now: str) -> BadReply:
    return BadReply(
        f"Non-Deterministic workflow detected: an earlier run asked for {before}, where this one "
        f"asks for {now}. An orchestrator's calls may depend only on its input and their results. "
        "To change them, use a new name or version while old instances run."
    )


def _retry(given: Retry | None) -> events.RetryOptions | None:
    if given is None:
        return None
    attempts = _ENDLESS if given.max_number_of_attempts is None else given.max_number_of_attempts
    if attempts % 1:  # each library rounds it another way
        raise BadReply(f"maxNumberOfAttempts must be a whole number, and is {attempts}.")
    return events.RetryOptions(
        int(min(max(attempts, 1), _ENDLESS)),
        given.first_retry_interval_in_milliseconds,
        max(given.backoff_coefficient or 0, 0) or 1,
        given.max_retry_interval_in_milliseconds,
        given.retry_timeout_in_milliseconds,
    )


def _time_ms(fire_at: str) -> int:
    """Rounded up, so that the orchestrator's clock is never before its timer's time."""
    if _FAR_YEAR.match(fire_at):
        return LAST_TIME_MS
    try:
        time = datetime.fromisoformat(fire_at)
    except ValueError:
        raise BadReply("A timer's time is not a valid date.") from None
    since = time.replace(tzinfo=time.tzinfo or UTC) - EPOCH.replace(tzinfo=UTC)
    return min(max(-(-since // timedelta(milliseconds=1)), 0), LAST_TIME_MS)
