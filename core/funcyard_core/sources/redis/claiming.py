"""What the list and stream triggers share: one loop that settles, renews and claims events.

Each turn is a single script, so the events that finish together cost one round trip.
"""

import asyncio
import re
import time
from abc import ABC, abstractmethod
from typing import Any

import msgspec

from funcyard_core.config import integer
from funcyard_core.errors import SourceUnavailable
from funcyard_core.sources import network
from funcyard_core.sources.base import Binding, Event, Listener, SourceContext
from funcyard_core.sources.listening import LEAVING_PATIENCE_S, MAX_ATTEMPTS, Running, log, pause
from funcyard_core.sources.options import lease_s, number, required
from funcyard_core.sources.payloads import is_binary, json_value
from funcyard_core.sources.redis.client import Script, open_client

_SHORTEST_POLL_S = 0.01

# Every turn's script begins so, and returns {events made poison, id, content, id, content, ...}.
TURN = """
local turn = cjson.decode(ARGV[1])
local room, claimed = turn.room, {0}
local function claim(id, content)
  table.insert(claimed, id)
  table.insert(claimed, content)
  room = room - 1
end
"""


class ClaimingTrigger(ABC):
    counts_running = True

    def __init__(self, function: str, binding: Binding, context: SourceContext) -> None:
        self.client = open_client(binding, context)
        self.key = required(binding, "key")
        self.binary = is_binary(binding)
        # Lua cannot pass many thousands of arguments to a command.
        what = f"The {binding['type']} binding's maxBatchSize"
        self.target = integer(binding.get("maxbatchsize", 16), what, 1, 1000)
        self.many = str(binding.get("cardinality", "")).lower() == "many"
        self.longest_poll_s = number(binding, "pollingIntervalInMs", 1000) / 1000
        self.lease_s = lease_s(context)

    def beside(self, suffix: str) -> str:
        """A key that a sharded server keeps with the trigger's own."""
        tagged = re.match(r"[^{]*\{[^}]+\}", self.key)
        return f"{self.key}{suffix}" if tagged else f"{{{self.key}}}{suffix}"

    @abstractmethod
    async def take_turn(self, turn: bytes) -> list[Any]: ...

    @abstractmethod
    def event(self, id: str, content: Any) -> Event: ...

    async def count(self, script: Script, keys: list[str], arguments: list[str]) -> int:
        async def read() -> int:
            count = await self.client.evaluate(script, keys, arguments, network.CONNECT_S)
            if not isinstance(count, int) or not 0 <= count < 2**63:
                raise SourceUnavailable(f"The server that holds {self.key!r} is not Redis.")
            return count

        return await network.measure(read)

    async def listen(self, listener: Listener) -> None:
        await _Claims(self, listener).listen()

    async def aclose(self) -> None:  # noqa: B027
        """Its client is the app's, and is closed with the app."""


class _Claims:
    def __init__(self, trigger: ClaimingTrigger, listener: Listener) -> None:
        self._trigger, self._running = trigger, Running(listener)
        self._held: set[str] = set()
        self._done: list[str] = []
        self._failed: list[str] = []
        self._changed = asyncio.Event()
        self._delay_s = _SHORTEST_POLL_S
        self._renew_s = self._last_end_s = 0.0

    async def listen(self) -> None:
        await self._running.repeat(self._step, self._unfinished)

    def _unfinished(self) -> bool:
        patient = time.monotonic() - self._last_end_s < LEAVING_PATIENCE_S
        return bool(self._held) or (bool(self._done or self._failed) and patient)

    async def _step(self) -> None:
        trigger, running = self._trigger, self._running
        stopping = running.listener.stopping
        self._changed.clear()
        now_s = time.monotonic()
        renewing = now_s >= self._renew_s
        room = trigger.target - len(self._held)
        if stopping.is_set() or (trigger.many and self._held):
            room = 0
        done, failed = self._done[:], self._failed[:]
        turn = {
            "done": done,
            "failed": failed,
            "held": list(self._held) if renewing else [],
            "room": room,
            "lease_ms": trigger.lease_s * 1000,
            "attempts": MAX_ATTEMPTS,
        }
        poisoned, *claimed = await trigger.take_turn(msgspec.json.encode(turn))
        running.report("")
        del self._done[: len(done)], self._failed[: len(failed)]
        if renewing:
            self._renew_s = now_s + trigger.lease_s / 5
        if poisoned:
            log.warning("%d of the events in %s used all their attempts", poisoned, trigger.key)
        self._start(dict(zip(map(bytes.decode, claimed[::2]), claimed[1::2], strict=True)))
        if poisoned or self._changed.is_set():
            return
        if claimed or done or failed:
            self._delay_s = _SHORTEST_POLL_S
        await self._wait()

    async def _wait(self) -> None:
        trigger, stopping = self._trigger, self._running.listener.stopping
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

    def _start(self, claimed: dict[str, Any]) -> None:
        trigger, running = self._trigger, self._running
        # One that is still here had its lease lapse in an outage, and must not run twice.
        here = self._held.union(self._done)
        events = {
            id: trigger.event(id, content) for id, content in claimed.items() if id not in here
        }
        self._held.update(events)
        if not trigger.many:
            for id, event in events.items():
                running.start(self._run([id], event))
        elif events:
            texts = [event.value.data.decode(errors="replace") for event in events.values()]
            batch = Event(json_value(texts), {"Key": trigger.key, "Count": len(texts)})
            running.start(self._run(list(events), batch))

    async def _run(self, ids: list[str], event: Event) -> None:
        succeeded = await self._running.listener.run(event)
        (self._done if succeeded else self._failed).extend(ids)
        self._held.difference_update(ids)
        self._last_end_s = time.monotonic()
        self._changed.set()
