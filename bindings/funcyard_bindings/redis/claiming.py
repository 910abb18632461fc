"""What the list and stream triggers share: one loop that settles, renews and claims events.

Each `turn` is a single script, so the events that finish together cost one round trip.
"""

import asyncio
import math
import re
import time
from abc import ABC, abstractmethod
from typing import Any

import msgspec

from funcyard_bindings import network
from funcyard_bindings.contract import Binding, BindingContext, Event, Invoker, Reading, Trigger
from funcyard_bindings.delivery.running import LEAVING_PATIENCE_S, Running, log, pause
from funcyard_bindings.options import lease_s, number, required
from funcyard_bindings.payloads import is_binary, json_value, text_of
from funcyard_bindings.redis.client import Script, open_client
from funcyard_bindings.redis.text import original_bytes
from funcyard_bindings.redis.turn import MOST_IN_A_TURN, Notes, Turn
from funcyard_core.errors import SourceUnavailable

_SHORTEST_POLL_S = 0.01
_SCAN_S = 1
_NO_NOTES = Notes()


class ClaimingTrigger(Trigger, ABC):
    gives_own_bytes = False  # whether an event's value is its content, and not JSON about it

    def __init__(self, function: str, binding: Binding, context: BindingContext) -> None:
        self.client = open_client(binding, context)
        self.key = required(binding, "key")
        self.binary = is_binary(binding)
        self.poison_key = self.beside("-poison")
        self.target = number(binding, "maxBatchSize", 16)
        self.many = str(binding.get("cardinality", "")).lower() == "many"
        self.longest_poll_s = max(
            number(binding, "pollingIntervalInMs", 1000, low=0) / 1000, _SHORTEST_POLL_S
        )
        self.lease_s = lease_s(context)

    def beside(self, suffix: str) -> str:
        """A key that a sharded server keeps with the trigger's own."""
        tagged = re.match(r"[^{]*\{[^}]+\}", self.key)
        return f"{self.key}{suffix}" if tagged else f"{{{self.key}}}{suffix}"

    async def read(self) -> Reading:
        return Reading(await self.backlog(), self.target)

    @abstractmethod
    async def backlog(self) -> int: ...

    @abstractmethod
    async def take_turn(self, turn: bytes) -> list[Any]: ...

    @abstractmethod
    def event(self, id: str, content: bytes) -> Event: ...

    @abstractmethod
    def original(self, content: bytes) -> Any:
        """An event's own bytes, for when its text has lost some."""

    def batch(self, claimed: dict[str, bytes]) -> Event:
        values = [self.event(id, content).value.data for id, content in claimed.items()]
        metadata = {"Key": self.key, "Count": len(values)}
        items = values if self.binary else [value.decode(errors="replace") for value in values]
        if not (self.binary and self.gives_own_bytes) and None in map(text_of, claimed.values()):
            metadata |= original_bytes(self.key, [*map(self.original, claimed.values())])
        # Bytes travel as base64, and a worker's channel makes bytes of them again.
        return Event(json_value(items), metadata)

    async def count(self, script: Script, keys: list[str], arguments: list[str]) -> int:
        async def read() -> int:
            count = await self.client.evaluate(script, keys, arguments, network.CONNECT_S)
            if not isinstance(count, int) or not 0 <= count < 2**63:
                raise SourceUnavailable(f"The server that holds {self.key!r} is not Redis.")
            return count

        return await network.measure(read)

    async def listen(self, invoker: Invoker) -> None:
        await _Claims(self, invoker).listen()


class _Claims:
    def __init__(self, trigger: ClaimingTrigger, invoker: Invoker) -> None:
        self._trigger, self._running = trigger, Running(invoker)
        self._held: set[str] = set()
        self._done: list[str] = []
        self._failed: list[str] = []
        self._changed = asyncio.Event()
        self._delay_s = _SHORTEST_POLL_S
        self._renewed_s = self._scan_s = self._last_end_s = -math.inf
        self._due = False  # whether events are known to be waiting for another attempt
        self._alone = False  # whether nothing may run beside the event that is held

    async def listen(self) -> None:
        await self._running.repeat(self._step, self._unfinished)
        if count := len(self._done) + len(self._failed):
            self._running.warn(
                f"{count} of the events in {self._trigger.key} could not be settled, "
                "and will run again."
            )

    def _unfinished(self) -> bool:
        patient = time.monotonic() - self._last_end_s < LEAVING_PATIENCE_S
        return bool(self._held) or (bool(self._done or self._failed or self._due) and patient)

    async def _step(self) -> None:
        trigger, now_s = self._trigger, time.monotonic()
        self._changed.clear()
        unrenewed_s = now_s - self._renewed_s
        if unrenewed_s > trigger.lease_s and (self._held or self._done):
            self._running.warn(
                f"The leases in {trigger.key} could not be renewed in time, "
                "so their events may run twice."
            )
        renewing = unrenewed_s >= trigger.lease_s / 5
        turn = self._turn(renewing, scan=self._due or now_s >= self._scan_s)
        said, *claimed = await trigger.take_turn(msgspec.json.encode(turn))
        notes = msgspec.json.decode(said, type=Notes) if said else _NO_NOTES
        self._running.report("")
        self._report(notes)
        del self._done[: len(turn.done)], self._failed[: len(turn.failed)]
        if renewing:
            self._renewed_s = now_s
        if turn.room and turn.scan:
            self._due, self._scan_s = notes.more, now_s + min(_SCAN_S, trigger.lease_s / 5)
        self._due = (self._due or bool(turn.failed)) and not turn.leaving
        if claimed:
            self._alone = notes.alone
            self._start(dict(zip(map(bytes.decode, claimed[::2]), claimed[1::2], strict=True)))
        if turn.failed or notes.poisoned or self._done or self._changed.is_set():
            return
        if claimed or turn.done:
            self._delay_s = _SHORTEST_POLL_S
        await self._wait()

    def _turn(self, renewing: bool, scan: bool) -> Turn:
        trigger, leaving = self._trigger, self._running.invoker.stopping.is_set()
        room = min(trigger.target - len(self._held), MOST_IN_A_TURN)
        # A turn whose reply is lost is sent again. Had it claimed the events that it marks as
        # failed, they would fail a second time without running.
        if leaving or self._failed or (self._held and (trigger.many or self._alone)):
            room = 0
        return Turn(
            done=self._done[:MOST_IN_A_TURN],
            failed=self._failed[:],
            held=list(self._held) if renewing else [],
            room=room,
            scan=scan,
            busy=bool(self._held),
            many=trigger.many,
            leaving=leaving,
            lease_ms=int(trigger.lease_s * 1000),
        )

    def _report(self, notes: Notes) -> None:
        key = self._trigger.key
        if notes.poisoned:
            log.warning("%d of the events in %s used all their attempts", notes.poisoned, key)
        if notes.refused:
            self._running.warn(
                f"A failed event is kept in {key}, since {self._trigger.poison_key} refuses it. "
                "Check that key's type, and that the user may write to it."
            )
        if notes.missing:
            self._running.warn(f"Events of {key} were deleted before they could be tried again.")

    async def _wait(self) -> None:
        trigger, stopping = self._trigger, self._running.invoker.stopping
        wait_s = min(self._delay_s, trigger.longest_poll_s)
        self._delay_s = 2 * wait_s
        if not self._held:
            await pause(wait_s, stopping)
            return
        # The busy path, where the tasks that `pause` makes would be felt.
        wait_s = min(wait_s, trigger.lease_s / 5)
        timer = asyncio.get_running_loop().call_later(wait_s, self._changed.set)
        await self._changed.wait()
        timer.cancel()

    def _start(self, claimed: dict[str, bytes]) -> None:
        trigger, running = self._trigger, self._running
        # One that is still here had its lease lapse in an outage, and must not run twice.
        here = self._held.union(self._done)
        claimed = {id: content for id, content in claimed.items() if id not in here}
        self._held.update(claimed)
        if not trigger.many:
            for id, content in claimed.items():
                running.start(self._run([id], trigger.event(id, content)))
        elif claimed:
            running.start(self._run(list(claimed), trigger.batch(claimed)))

    async def _run(self, ids: list[str], event: Event) -> None:
        outcome = await self._running.invoker.run(event)
        (self._done if outcome.succeeded else self._failed).extend(ids)
        self._held.difference_update(ids)
        self._last_end_s = time.monotonic()
        self._changed.set()
