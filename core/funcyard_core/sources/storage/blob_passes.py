"""Passes over a container: a host's, which hands on what it finds, and the controller's."""

import asyncio
import contextlib
import time
import uuid
import weakref
from collections.abc import Awaitable, Callable, Mapping

import msgspec

from funcyard_core.errors import SourceUnavailable
from funcyard_core.sources.listening import Heartbeat, Running, pause
from funcyard_core.sources.storage.blob_scan import PAGE_SIZE, Bookmark, Scan, Version
from funcyard_core.sources.storage.blobs import upload

_SCANNER_REST_S = 2
_LOOKOUT_REST_S = 4
_LEASE_S = 15  # the shortest that Storage grants
_OFFERS_AT_ONCE = 16
_CHECKS_A_POLL = 50


class Scanner:
    """Scans while it holds the bookmark's lease. That saves work; receipts keep it right."""

    def __init__(
        self, scan: Scan, running: Running, offer: Callable[[Version], Awaitable[None]]
    ) -> None:
        self._scan, self._running, self._offer = scan, running, offer
        self._stopping = running.listener.stopping
        self._lease_id = str(uuid.uuid4())
        self._held = {"x-ms-lease-id": self._lease_id}

    async def run(self) -> None:
        await self._running.repeat(self._step)
        with contextlib.suppress(SourceUnavailable):
            await self._lease("release", self._held)

    async def _lease(self, action: str, terms: Mapping[str, str]) -> int:
        headers = {"x-ms-lease-action": action, **terms}
        reply = await self._scan.host.request(
            "PUT", self._scan.bookmark_path, {"comp": "lease"}, headers=headers, allow=[404, 409]
        )
        return reply.status

    async def _acquire(self) -> int:
        """Asking again with the same id renews."""
        terms = {"x-ms-lease-duration": str(_LEASE_S), "x-ms-proposed-lease-id": self._lease_id}
        return await self._lease("acquire", terms)

    async def _save(self, bookmark: Bookmark, condition: Mapping[str, str]) -> None:
        data = msgspec.json.encode(bookmark)
        await upload(self._scan.host, self._scan.bookmark_path, data, condition, allow=[409, 412])

    async def _step(self) -> None:
        status = await self._acquire()
        if status == 404:
            await self._save(await self._scan.first_bookmark(), {"If-None-Match": "*"})
            more = True
        elif status == 409:
            more = False
        else:
            with Heartbeat(_LEASE_S, self._acquire):
                more = await self._read_page()
        self._running.report("")
        await pause(0.1 if more else _SCANNER_REST_S, self._stopping)

    async def _read_page(self) -> bool:
        bookmark = await self._scan.bookmark() or await self._scan.first_bookmark()
        try:
            page = await self._scan.page(bookmark)
        except SourceUnavailable:
            if bookmark.marker:  # which Storage may no longer accept
                await self._save(Bookmark(1, bookmark.since_s), self._held)
            raise
        for start in range(0, len(page.unchecked), _OFFERS_AT_ONCE):
            if self._stopping.is_set():
                return False
            await asyncio.gather(*map(self._offer, page.unchecked[start : start + _OFFERS_AT_ONCE]))
        # A small container's bookmark need not be written on every pass.
        if page.next.marker or bookmark.marker or page.next.since_s > bookmark.since_s + 30:
            await self._save(page.next, self._held)
        return bool(page.next.marker)


class Lookout:
    """Tells the controller whether any version lacks a receipt. It writes nothing."""

    # These take turns, so that the process reads about a page a second however many there are.
    _large: "weakref.WeakSet[Lookout]" = weakref.WeakSet()

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._this_page = self._next_page = Bookmark(1)
        self._unchecked: list[Version] = []
        self._found = False
        self._due_s = self._rest_s = 0.0

    async def found(self) -> int:
        """1 or 0: the host that this wakes finds out how many there are."""
        if time.monotonic() >= self._due_s:
            self._found = await self._look()
            if not self._unchecked:
                self._due_s = time.monotonic() + self._rest_s
        return int(self._found)

    async def _look(self) -> bool:
        if not self._unchecked and not await self._read_page():
            return True
        deadline_s = time.monotonic() + 2
        for _ in range(_CHECKS_A_POLL):
            if not self._unchecked or time.monotonic() > deadline_s:
                break
            if await self._scan.owner(self._unchecked[-1]) is None:
                # Stay on this page until a host has dealt with it, or the blob is gone.
                self._next_page, self._unchecked = self._this_page, []
                return True
            self._unchecked.pop()
        return False

    async def _read_page(self) -> bool:
        """False if a host must first record which blobs count as new."""
        place, self._next_page = self._next_page, Bookmark(1)  # a failure begins the pass again
        if not place.marker:
            stored = await self._scan.bookmark()
            if stored is None and self._scan.only_new:
                return False
            place = Bookmark(1, stored.since_s if stored else 0)
        page = await self._scan.page(place)
        self._this_page, self._next_page, self._unchecked = place, page.next, page.unchecked
        if page.size > PAGE_SIZE // 10:
            self._large.add(self)
        share_s = page.size / PAGE_SIZE * len(self._large)
        self._rest_s = share_s if page.next.marker else max(share_s, _LOOKOUT_REST_S)
        return True

    def close(self) -> None:
        self._large.discard(self)
