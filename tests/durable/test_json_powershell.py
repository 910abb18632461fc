"""The adapter's form for PowerShell. These replies follow its worker's source."""

import json

import pytest

from funcyard_bindings.contract import Outcome, Status
from funcyard_bindings.durable import events
from funcyard_bindings.durable.adapter import BadReply
from funcyard_bindings.durable.json_protocol.adapter import JsonAdapter
from funcyard_core.values import Value

RETRIED = {
    "ActionType": 1,
    "FunctionName": "Pack",
    "Input": {"Size": 2},
    "RetryOptions": {"firstRetryIntervalInMilliseconds": 500, "maxNumberOfAttempts": 2},
}
TIMER = {"ActionType": 5, "FireAt": "1970-01-01T00:00:09.0000001Z", "IsCanceled": False}


def reply(*groups, **fields):
    usual = {"IsDone": False, "Actions": groups, "Output": None, "Error": None}
    return json.dumps(usual | {"CustomStatus": None} | fields)


def take(replay, time_ms, event, outcome):
    if isinstance(outcome, str):
        outcome = Outcome(Status.SUCCEEDED, Value("json", outcome.encode()))
    turn = events.Turn(time_ms, [event])
    trigger = json.loads(replay.begin(turn).value.data)
    replay.end(turn, outcome)
    return trigger["history"], turn.actions


def test_its_history_has_the_events_that_schedule_each_step_of_a_retry():
    replay, first = JsonAdapter("powershell").replay("one", "e"), reply([RETRIED])
    _, (call,) = take(replay, 0, events.ExecutionStarted("Main"), first)
    assert (call.id, call.name, json.loads(call.input)) == (0, "Pack", {"Size": 2})
    take(replay, 100, events.TaskFailed(0, events.Failure("Error", "no")), first)
    take(replay, 600, events.TimerFired(1, 600), first)

    history, actions = take(replay, 700, events.TaskCompleted(2, "1"), reply([RETRIED], [TIMER]))

    assert [(event["EventType"], event["EventId"]) for event in history] == [
        *[(12, -1), (0, -1), (4, 0)],
        *[(12, -1), (6, -1), (10, 1)],
        *[(12, -1), (11, -1), (4, 2)],
        *[(12, -1), (5, -1)],
    ]
    assert [event["IsPlayed"] for event in history] == [True] * 9 + [False] * 2
    assert history[2]["$type"] == "DurableTask.Core.History.TaskScheduledEvent, DurableTask.Core"
    assert (history[2]["Name"], history[5]["FireAt"]) == ("Pack", "1970-01-01T00:00:00.600Z")
    assert actions == [events.TimerCreated(3, 9000)]


def wait(name):
    return {"ActionType": 6, "ExternalEventName": name}


def when(kind, *actions):
    return {"ActionType": {"any": 11, "all": 12}[kind], "CompoundActions": actions}


WAITS = {  # the actions that each reply lists, and the events after which it has really ended
    "one": ([[wait("Go")]] * 3, ["other", "go"]),
    "one name twice": ([[wait("a")], *[[wait("a"), wait("a")]] * 2], ["a", "a"]),
    "either": ([[when("any", wait("a"), wait("b"))]] * 2, ["b"]),
    "all": ([[when("all", wait("a"), wait("b"), wait("a"))]] * 4, ["a", "b", "a"]),
}


@pytest.mark.parametrize("lists, names", WAITS.values(), ids=list(WAITS))
def test_the_separate_sdk_is_not_done_while_it_waits_for_an_event(lists, names):
    replay = JsonAdapter("powershell").replay("one", "e")
    inputs = [events.ExecutionStarted("Main"), *(events.EventRaised(name, "1") for name in names)]
    *before, (end,) = (
        take(replay, 0, event, reply(actions, IsDone=True, SchemaVersion=1))[1]
        for event, actions in zip(inputs, lists, strict=True)
    )
    assert (before, end.status) == ([[]] * len(names), "Completed")


def test_a_wait_that_lost_to_a_timer_does_not_hold_the_separate_sdk():
    replay, race = JsonAdapter("powershell").replay("one", "e"), [when("any", wait("a"), TIMER)]
    take(replay, 0, events.ExecutionStarted("Main"), reply(race, SchemaVersion=1))
    fired = events.TimerFired(0, 9000)
    _, (end,) = take(replay, 9000, fired, reply(race, IsDone=True, SchemaVersion=1))
    assert end.status == "Completed"


def test_a_failure_is_read_from_within_the_worker_s_text():
    thrown = f"Result: no\n\n$OutOfProcData$:{reply(Error='no')}\nStack: at Main"
    replay = JsonAdapter("powershell").replay("one", "e")
    _, (end,) = take(
        replay, 0, events.ExecutionStarted("Main"), Outcome(Status.FAILED, thrown=thrown)
    )
    assert (end.status, end.failure.message) == ("Failed", "no")


@pytest.mark.parametrize(
    "text", ["null", "[]", "not JSON", reply([{"ActionType": 99}]), reply([TIMER | {"FireAt": ""}])]
)
def test_what_no_library_replies_is_refused(text):
    with pytest.raises(BadReply):
        take(JsonAdapter("powershell").replay("one", "e"), 0, events.ExecutionStarted("Main"), text)
