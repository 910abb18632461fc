"""A Redis list or stream as a source for the delivery loop.

Settlements are buffered here, and leave with the next `take` in one script call (see `sync`). The
same call looks for events that are due again: once a second, and whenever some are known to be.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass

import msgspec

from funcyard_bindings.contract import Invoker, Outcome, Trigger
from funcyard_bindings.delivery.heartbeat import RENEWALS_A_LEASE
from funcyard_bindings.delivery.loop import deliver
from funcyard_bindings.delivery.policy import FIRST, Attempts, Rules
from funcyard_bindings.delivery.running import Running
from funcyard_bindings.delivery.source import PollDelay, Source
from funcyard_bindings.redis.key import SHORTEST_POLL_S, EventKey
from funcyard_bindings.redis.sync import MOST_IN_A_SYNC, Release, Request, Summary
from funcyard_core.errors import SourceUnavailable

_SCAN_S = 1
_NOTHING = Summary()


@dataclass(slots=True, eq=False)
class Claim:
    """An item or entry that this instance holds."""

    id: str
    content: bytes
    attempts: Attempts = FIRST

    def __str__(self) -> str:
        return self.id


class KeyTrigger(Trigger):
    """The trigger of a list or a stream."""

    def __init__(self, key: EventKey) -> None:
        self._key = key

    async def listen(self, invoker: Invoker) -> None:
        await deliver(RedisSource(self._key, invoker))


class RedisSource(Source[Claim]):
    """One listener on a list or a stream."""

    def __init__(self, key: EventKey, invoker: Invoker) -> None:
        super().__init__(key.key, Running(invoker), Rules(), key.lease_s)
        self.batched = key.many
        self.poll_delay = PollDelay(SHORTEST_POLL_S, key.longest_poll_s)
        self._key, self._invoker = key, invoker
        self._held: set[str] = set()
        self._done: list[str] = []
        self._released: list[Release] = []
        self._syncing = asyncio.Lock()
        self._renewed_s = self._scan_s = -math.inf
        self._due = False  # whether events are likely to be waiting for another attempt

    def room(self, held: int) -> int:
        if self.batched and held:
            return 0
        return max(0, min(self._key.capacity - held, MOST_IN_A_SYNC))

    async def take(self, room: int) -> list[Claim]:
        if not (room or self._done or self._released):
            return []
        summary, contents = await self._sync(room)
        claims = list(map(Claim, summary.ids, contents))
        if summary.attempts:
            for claim, counts in zip(claims, summary.attempts, strict=True):
                claim.attempts = Attempts(*counts)
            # One that is still here had its lease run out in an outage, and must not run twice.
            here = self._held.union(self._done, (release.id for release in self._released))
            claims = [claim for claim in claims if claim.id not in here]
        self._held.update([claim.id for claim in claims])
        return claims

    def attempts(self, message: Claim) -> Attempts:
        return message.attempts

    def run(self, messages: Sequence[Claim]) -> Awaitable[Outcome]:
        if self.batched:
            return self._invoker.run(self._key.batch({m.id: m.content for m in messages}))
        return self._invoker.run(self._key.event(messages[0].id, messages[0].content))

    async def renew(self, messages: Sequence[Claim]) -> None:
        await self._sync(renew=True)

    async def complete(self, message: Claim) -> None:
        self._done.append(message.id)
        self.changed.set()

    async def retry(self, message: Claim, attempts: Attempts) -> None:
        self._released.append(Release(message.id, attempts.failures))
        self.changed.set()

    async def hand_back(self, message: Claim) -> None:
        await self.retry(message, message.attempts)

    async def poison(self, message: Claim) -> None:
        summary, _ = await self._sync(poison=[message.id])
        self.changed.set()
        if summary.refused:
            raise SourceUnavailable(
                f"{self._key.poison_key} refuses it. Check that key's type, and that the user "
                "may write to it."
            )

    async def postpone(self, message: Claim, attempts: Attempts) -> bool:
        self._released.append(Release(message.id, attempts.failures, at_once=False))
        self.changed.set()
        return True

    def forget(self, message: Claim) -> None:
        self._held.discard(message.id)

    async def close(self) -> None:
        async def send_the_rest() -> None:
            # With events due there is one more sync, in which a list gets its items back.
            while self._done or self._released or self._due:
                await self._sync()

        await self.running.settle(send_the_rest, 0)

    async def _sync(
        self, room: int = 0, renew: bool = False, poison: Sequence[str] = ()
    ) -> tuple[Summary, list[bytes]]:
        """Send what is buffered. The buffers are emptied only when Redis has answered."""
        async with self._syncing:
            now_s, renewal_s = time.monotonic(), self.lease_s / RENEWALS_A_LEASE
            if now_s - self._renewed_s > self.lease_s and self._held:
                self.running.warn(
                    f"The leases in {self.name} could not be renewed in time, "
                    "so their events may run twice."
                )
            # After an outage the leases come first, or this call could claim its own events again.
            renew = renew or now_s - self._renewed_s >= renewal_s
            scan = room > 0 and (self._due or bool(self._released) or now_s >= self._scan_s)
            request = Request(
                lease_ms=int(self.lease_s * 1000),
                done=self._done[:MOST_IN_A_SYNC],
                renew=list(self._held) if renew else [],
                release=self._released[:],
                poison=list(poison),
                leaving=self._invoker.stopping.is_set(),
                # Each due event gets a call of its own, and batches run one at a time.
                due_room=0 if not scan else 1 if self.batched else room,
                room=room,
            )
            said, *contents = await self._key.sync(msgspec.json.encode(request))
            summary = msgspec.json.decode(said, type=Summary) if said else _NOTHING
            del self._done[: len(request.done)], self._released[: len(request.release)]
            if renew:
                self._renewed_s = now_s
            if scan:
                self._due, self._scan_s = bool(summary.attempts), now_s + min(_SCAN_S, renewal_s)
            else:
                self._due = (self._due or bool(request.release)) and not request.leaving
        if self._done:
            self.changed.set()
        if summary.missing:
            self.running.warn(f"Events of {self.name} were deleted before their next attempt.")
        return summary, contents
