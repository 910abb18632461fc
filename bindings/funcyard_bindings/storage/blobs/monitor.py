"""The monitor's measure of a blob trigger. It writes nothing.

The monitor asks about once a second, and Storage bills every call, so most answers come from
memory. The work queue is read each time only while there is work. The container is listed only
while no host holds the bookmark's lease.
"""

import asyncio
import time
import weakref

from msgspec.structs import replace

from funcyard_bindings.contract import Binding, BindingContext, Reading
from funcyard_bindings.options import shared
from funcyard_bindings.storage.blobs import inherited_queues
from funcyard_bindings.storage.blobs.listing import Listed
from funcyard_bindings.storage.blobs.scan import PAGE_REST_S, Bookmark, Scan, Stored
from funcyard_bindings.storage.blobs.work_queue import exists, parallelism
from funcyard_bindings.storage.queue_client import Queue

_SHORTEST_REST_S = 4.0
_ASLEEP_SLOWDOWN = 3  # without a host, the bookmark and the queue seldom change
_BUSY_S = 10.0
_CHECKS_A_POLL = 50
_CHECKING_S = 2
_PAGES_AT_ONCE = 4  # for one app, since a page takes megabytes
_NAMES_A_SECOND = 2500  # for the whole process, since parsing takes its CPU
_LARGE = 500  # names on a page


class BlobMonitor:
    _large: "weakref.WeakSet[BlobMonitor]" = weakref.WeakSet()

    def __init__(self, function: str, binding: Binding, context: BindingContext) -> None:
        self._scan = Scan(function, binding, context)
        self._target = parallelism(context)
        self._reading = shared(context, BlobMonitor, lambda: asyncio.Semaphore(_PAGES_AT_ONCE))
        self._stored = Stored(None, leased=False)
        self._place: Bookmark | None = None
        self._unchecked: list[Listed] = []  # of the last page that was read
        self._found: Listed | None = None  # a version that no host has queued
        self._waiting = 0  # in inherited queues
        self._busy_until_s = 0.0
        self._state_s = self._inherit_s = self._page_s = 0.0  # when each is next due

    async def read(self) -> Reading:
        return Reading(await self._backlog(), self._target)

    async def _backlog(self) -> int:
        now_s = time.monotonic()
        is_due, is_busy = now_s >= self._state_s, now_s < self._busy_until_s
        if (is_due or is_busy) and (queued := await self._scan.work.queue.backlog()):
            self._busy_until_s = now_s + _BUSY_S
            return queued
        if is_due:
            await self._read_state(now_s)
        bookmark, leased = self._stored
        if bookmark is not None and not leased and not self._found and not self._waiting:
            await self._look(bookmark)
        if wanted := self._waiting or int(self._found is not None):
            # The host that this wakes finds out how much work there is, and fills the queue.
            self._busy_until_s = now_s + _BUSY_S
            self._state_s = min(self._state_s, now_s + _SHORTEST_REST_S)
        return wanted

    async def _read_state(self, now_s: float) -> None:
        bookmark, leased = self._stored = await self._scan.stored()
        if bookmark is None or leased:
            self._place, self._unchecked = None, []
            self._large.discard(self)
        if bookmark is None:
            # A host must decide where the scan begins. Until then, older ones may be at work.
            self._scan.forget()
            names = await inherited_queues.version_1_queues(self._scan)
            backlogs = [await Queue(self._scan.queues, name).backlog() for name in names]
            self._waiting = sum(backlogs) or 1
        elif leased:
            self._waiting = 0
        elif self._waiting or now_s >= self._inherit_s:
            self._waiting = int(await self._inherits_work(bookmark))
            self._inherit_s = now_s + inherited_queues.LOOK_EVERY_S
        if self._found and not (bookmark and await self._is_waiting(self._found, bookmark)):
            self._found = None
        rest_s = min((self._place or bookmark or Bookmark()).rest_s, PAGE_REST_S)
        self._state_s = now_s + max(rest_s * (1 if leased else _ASLEEP_SLOWDOWN), _SHORTEST_REST_S)

    async def _inherits_work(self, bookmark: Bookmark) -> bool:
        for name, left in bookmark.inherited.items():
            if await inherited_queues.may_have_work(self._scan, name, left):
                return True
        return False

    async def _is_waiting(self, blob: Listed, bookmark: Bookmark) -> bool:
        return (
            blob.modified_s >= bookmark.since_s
            and await self._scan.is_new(blob.version, bookmark)
            and await exists(self._scan.blobs, self._scan.container, blob.version)
        )

    async def _look(self, bookmark: Bookmark) -> None:
        if not self._unchecked and time.monotonic() >= self._page_s:
            await self._read_page(bookmark)
        deadline_s = time.monotonic() + _CHECKING_S
        for _ in range(_CHECKS_A_POLL):
            if not self._unchecked or time.monotonic() > deadline_s:
                return
            if await self._scan.is_new(self._unchecked[-1].version, bookmark):
                self._found = self._unchecked.pop()
                return
            self._unchecked.pop()

    async def _read_page(self, bookmark: Bookmark) -> None:
        """The place moves only once the page is read, so a failure costs that page alone."""
        place = self._place or bookmark
        began_s = time.monotonic()
        async with self._reading:
            page = await self._scan.page(
                replace(place, since_s=max(place.since_s, bookmark.since_s))
            )
        self._place, self._unchecked = page.next, page.recent
        if page.size >= _LARGE:
            self._large.add(self)
        share_s = page.size * len(self._large) / _NAMES_A_SECOND
        self._page_s = began_s + max(page.next.rest_s, share_s, _SHORTEST_REST_S)

    async def aclose(self) -> None:
        self._large.discard(self)
