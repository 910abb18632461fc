"""A host's passes over a container, which queue what they find.

The instance that holds the bookmark's lease scans. That only saves work: receipts keep it right.
Its place is in memory, and is saved now and then, since a write costs as much as a listing.

It rests between pages, except after one that had new blobs, and until its first whole pass is
over: the controller may have woken it for a blob on any page.
"""

import asyncio
import time
import uuid
from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from funcyard_bindings.delivery.heartbeat import Heartbeat
from funcyard_bindings.delivery.running import Running, log, pause
from funcyard_bindings.options import lease_s
from funcyard_bindings.storage.blobs import inherited_queues
from funcyard_bindings.storage.blobs.first_scan import first_bookmark
from funcyard_bindings.storage.blobs.listing import Listed
from funcyard_bindings.storage.blobs.records import upload
from funcyard_bindings.storage.blobs.scan import Bookmark, Scan
from funcyard_core.errors import SourceUnavailable

_SHORTEST_REST_S = 2.0
_HURRIED_REST_S = 0.1
_STANDBY_REST_S = 5.0
_SAVE_EVERY_S = 120
_OFFERS_AT_ONCE = 16


class Scanner:
    """`standing_by` is called each time that another instance is found to hold the lease."""

    def __init__(self, scan: Scan, running: Running, standing_by: Callable[[], None]) -> None:
        self._scan, self._running, self._standing_by = scan, running, standing_by
        self._stopping = running.invoker.stopping
        self._lease_s = min(max(lease_s(scan.context), 15), 60)  # what Storage grants
        self._lease_id = str(uuid.uuid4())
        self._held = {"x-ms-lease-id": self._lease_id}
        self._place: Bookmark | None = None  # None without the lease
        self._renew_s = self._save_s = self._inherit_s = 0.0  # when each is next due
        self._hurried_passes = 0

    async def run(self) -> None:
        await self._running.repeat(self._step)
        if self._place is None:
            return
        try:
            await self._save(self._place)
            await self._lease("release", self._held)
        except SourceUnavailable as error:
            log.warning(
                "The scan of %s rests until its lease ends. %s", self._scan.container, error
            )

    async def _lease(self, action: str, terms: Mapping[str, str]) -> int:
        headers = {"x-ms-lease-action": action, **terms}
        reply = await self._scan.host.request(
            "PUT", self._scan.bookmark_path, {"comp": "lease"}, headers=headers, allow=[404, 409]
        )
        return reply.status

    async def _acquire(self) -> int:
        """Asking again with the same id renews."""
        terms = {
            "x-ms-lease-duration": str(self._lease_s),
            "x-ms-proposed-lease-id": self._lease_id,
        }
        status = await self._lease("acquire", terms)
        if status < 300:
            self._renew_s = time.monotonic() + self._lease_s / 3
        return status

    async def _renew(self) -> None:
        if await self._acquire() >= 300:
            self._lose_lease()

    def _lose_lease(self) -> None:
        if self._place is not None:
            self._place = None
            log.warning("This instance lost its lease on the scan of %s", self._scan.container)

    async def _write(self, bookmark: Bookmark, condition: Mapping[str, str]) -> bool:
        data, path = msgspec.json.encode(bookmark), self._scan.bookmark_path
        return (await upload(self._scan.host, path, data, condition, allow=[409, 412])).status < 300

    async def _save(self, bookmark: Bookmark) -> None:
        self._save_s = time.monotonic() + _SAVE_EVERY_S
        if not await self._write(bookmark, self._held):
            self._lose_lease()

    async def _step(self) -> None:
        if self._place is None:
            rest_s = await self._begin()
        elif time.monotonic() >= self._renew_s:
            await self._renew()
            rest_s = 0
        else:
            with Heartbeat(self._lease_s, self._renew, self._running.warn):
                await self._inherit(self._place)
                rest_s = await self._read_page(self._place) if self._place else 0
        self._running.report("")
        await pause(rest_s, self._stopping)

    async def _begin(self) -> float:
        """Try for the lease. Returns how long to rest."""
        status = await self._acquire()
        if status == 404:
            await self._write(await first_bookmark(self._scan), {"If-None-Match": "*"})
            return _HURRIED_REST_S
        if status == 409:
            self._standing_by()
            return _STANDBY_REST_S
        place = (await self._scan.stored()).bookmark or await first_bookmark(self._scan)
        inherited = await inherited_queues.find_inherited(self._scan, place)
        self._place = replace(place, inherited=inherited)
        self._save_s = self._inherit_s = 0
        self._hurried_passes = 2 if place.marker else 1
        return 0

    async def _inherit(self, place: Bookmark) -> None:
        if time.monotonic() < self._inherit_s:
            return
        self._inherit_s = time.monotonic() + inherited_queues.LOOK_EVERY_S
        inherited = dict(place.inherited)
        for name, left in place.inherited.items():
            try:
                if await inherited_queues.may_have_work(self._scan, name, left):
                    take = inherited_queues.take_work(self._scan, name, self._stopping)
                    inherited[name] = await take
            except SourceUnavailable as error:  # new blobs need not wait for that queue
                self._running.warn(f"The blobs that wait in {name} cannot be taken yet. {error}")
                self._inherit_s = time.monotonic() + _STANDBY_REST_S
        if self._place is not None and inherited != place.inherited:
            self._place, self._save_s = replace(place, inherited=inherited), 0

    async def _read_page(self, place: Bookmark) -> float:
        """Returns how long to rest. After a failure, the same page is read again."""
        page = await self._scan.page(place)
        queued = 0
        for start in range(0, len(page.recent), _OFFERS_AT_ONCE):
            if self._stopping.is_set():
                return 0
            queued += await self._offer(page.recent[start : start + _OFFERS_AT_ONCE], place)
        if self._place is None:
            return 0
        self._place = page.next
        if time.monotonic() >= self._save_s or (queued and page.next.marker):
            await self._save(page.next)
        if not page.next.marker:
            self._hurried_passes = max(self._hurried_passes - 1, 0)
        if self._hurried_passes or (queued and page.next.marker):
            return _HURRIED_REST_S
        return max(page.next.rest_s, _SHORTEST_REST_S)

    async def _offer(self, blobs: list[Listed], place: Bookmark) -> int:
        return sum(await asyncio.gather(*(self._scan.offer(b.version, place) for b in blobs)))
