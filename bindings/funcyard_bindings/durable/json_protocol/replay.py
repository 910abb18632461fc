"""One execution's turns."""

from collections import Counter

from funcyard_bindings.contract import Event, Outcome
from funcyard_bindings.durable import events
from funcyard_bindings.durable.adapter import BadReply
from funcyard_bindings.durable.events import ExecutionCompleted, Turn
from funcyard_bindings.durable.json_protocol import failures, replies
from funcyard_bindings.durable.json_protocol.calls import Calls
from funcyard_bindings.durable.json_protocol.carrying import Carrying
from funcyard_bindings.durable.json_protocol.history import History, Shown
from funcyard_bindings.durable.json_protocol.listing import Listing
from funcyard_bindings.durable.json_protocol.values import NULL, text
from funcyard_core.values import Value
from funcyard_core.wire.state import Status


class JsonReplay:
    def __init__(self, stack: str, instance: str, execution: str) -> None:
        self._instance, self._capitalized = instance, stack == "powershell"
        self._history = History(stack, instance)
        self._calls = Calls(execution)
        self._listing = Listing(self._calls, execution, capitalized=self._capitalized)
        self._raised: Counter[str] = Counter()  # past turns' external events, by name
        self._waiting = True  # the function is known not to have ended in a past turn
        # Of the turn that is running:
        self._shown: list[Shown] = []
        self._parts: list[bytes] = []  # its clock, and then `_shown`
        self._carrying: Carrying | None = None
        self._custom_status: str | None = None

    def load(self, turn: Turn) -> None:
        self._show(turn)  # the actions that it makes are those with `retry_of`
        asked = [action for action in turn.actions if getattr(action, "retry_of", None) is None]
        for action in asked:
            self._calls.note(action, turn.time_ms)
            self._listing.expect(action)
        self._remember(turn, asked)
        self._waiting = False

    def begin(self, turn: Turn) -> Event:
        turn.actions += self._show(turn)
        return self._event(self._history.trigger(self._parts))

    def end(self, turn: Turn, outcome: Outcome) -> Event | str | None:
        if self._carrying is not None:
            self._carrying.answer(ended=outcome.succeeded and self._read(outcome).is_done)
            return self._carry(turn, self._carrying)
        if outcome.succeeded:
            reply = self._read(outcome)
            asked = self._new_actions(reply, turn)
            is_done = reply.is_done and not self._is_blocked(reply, turn)
            end = ExecutionCompleted(Status.COMPLETED, text(reply.output)) if is_done else None
        else:
            try:
                data = failures.reply_in(outcome) or b"null"
                reply = replies.ORCHESTRATOR.read(data, capitalized=self._capitalized)
                asked = self._new_actions(reply, turn)
            except BadReply:  # as after a timeout. The function's own error is the one to give
                failure = failures.of_orchestrator(outcome)
                turn.actions = [ExecutionCompleted(Status.FAILED, failure=failure)]
                return None
            failure = failures.of_orchestrator(outcome, reply.error, reply.failure_details)
            end = ExecutionCompleted(Status.FAILED, failure=failure)
        turn.actions += asked
        self._custom_status = text(reply.custom_status)
        if end is None or self._calls.open:  # as on Azure, it ends only when nothing is open
            self._remember(turn, asked)
            self._waiting = end is None
        elif end.failure is None and self._listing.continued is not None:
            waits = self._listing.waits
            self._carrying = Carrying(self._shown, self._raised, waits, moved=self._waiting)
            return self._carry(turn, self._carrying)
        else:
            turn.actions.append(end)
        return self._custom_status

    def _show(self, turn: Turn) -> list[events.Action]:
        self._shown, actions = self._calls.show(turn)
        self._parts = self._history.encode(self._shown, turn.time_ms, clock=bool(self._shown))
        return actions

    def _remember(self, turn: Turn, asked: list[events.Action]) -> None:
        self._history.add(self._parts + self._history.encode(asked, turn.time_ms, clock=False))
        self._raised.update(_raised_in(turn))
        self._shown, self._parts = [], []

    def _is_blocked(self, reply: replies.OrchestratorReply, turn: Turn) -> bool:
        """PowerShell's separate SDK also says that it is done while it waits for an event."""
        if not self._capitalized or reply.schema_version == NULL or reply.output != NULL:
            return False
        return any(
            self._listing.awaits_event(group[-1], self._raised + Counter(_raised_in(turn)))
            for group in reply.actions
            if group
        )

    def _read(self, outcome: Outcome) -> replies.OrchestratorReply:
        return replies.ORCHESTRATOR.read(replies.returned(outcome), capitalized=self._capitalized)

    def _new_actions(self, reply: replies.OrchestratorReply, turn: Turn) -> list[events.Action]:
        groups = reply.actions  # only PowerShell's built-in library has several
        entries = groups[0] if len(groups) == 1 else [entry for group in groups for entry in group]
        return self._listing.new_actions(entries, turn.time_ms)

    def _carry(self, turn: Turn, carrying: Carrying) -> Event | str | None:
        if (count := carrying.question()) is not None:
            # A last clock makes all of it a replay, so the function's logs are not repeated.
            clock, played = self._parts[:1], self._parts[: count + 1]
            return self._event(self._history.trigger(clock, played=played))
        continued = self._listing.continued
        assert continued is not None
        continued.carried = carrying.carried()
        turn.actions.append(continued)
        return self._custom_status

    def _event(self, trigger: bytes) -> Event:
        metadata = {"instanceId": self._instance}
        return Event(Value("string", trigger), metadata, wants_return=True, opaque=True)


def _raised_in(turn: Turn) -> list[str]:
    return [event.name for event in turn.inputs if type(event) is events.EventRaised]
