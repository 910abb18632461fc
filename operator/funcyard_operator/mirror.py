"""Puts news of one kind of object in order: from the watch, listings and our own writes.

The three can overtake each other, so each object's last resourceVersion is kept, and older news is
dropped. A deleted object is remembered until the next listing, so that late news cannot revive it.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import NamedTuple

from funcyard_kube.api import RETRY_S, Api
from funcyard_kube.errors import ApiError
from funcyard_kube.objects import Json, Kind, key_of, version_of

_log = logging.getLogger("funcyard.operator")


class _Seen(NamedTuple):
    version: int
    uid: str | None  # None once deleted


class Mirror:
    """The objects of one kind. Calls `changed` with each newer state, and None on deletion."""

    def __init__(self, kind: Kind, changed: Callable[[str, Json | None], None]) -> None:
        self.kind = kind
        self._changed = changed
        self._seen: dict[str, _Seen] = {}
        self._listed_version = 0
        self._relist_wanted = asyncio.Event()

    def uid(self, key: str) -> str | None:
        seen = self._seen.get(key)
        return seen.uid if seen else None

    def observe(self, body: Json, *, deleted: bool = False) -> None:
        key, metadata, version = key_of(body), body["metadata"], version_of(body)
        # An unknown object did not exist at the last listing, so news older than that is stale.
        seen = self._seen.get(key, _Seen(self._listed_version, None))
        if version < seen.version or (version == seen.version and not (seen.uid and deleted)):
            return
        if seen.uid and (deleted or seen.uid != metadata["uid"]):
            self._seen[key] = _Seen(version, None)
            self._tell(key, None)
        self._seen[key] = _Seen(version, None if deleted else metadata["uid"])
        if not deleted:
            self._tell(key, body)

    def listed(self, version: int, keys: set[str]) -> None:
        """Delete the objects that a whole listing lacked, unless there is newer news of them."""
        self._listed_version = version
        for key, seen in list(self._seen.items()):
            if key not in keys and seen.version <= version:
                del self._seen[key]
                if seen.uid:
                    self._tell(key, None)

    def _tell(self, key: str, body: Json | None) -> None:
        try:
            self._changed(key, body)
        except Exception:  # one tenant's odd object must not stop the listing for the others
            _log.exception("Cannot take in %s %s", self.kind.plural, key)

    def relist_soon(self) -> None:
        """For when the watch has begun anew, and so may have missed deletions."""
        self._relist_wanted.set()

    async def relist(self, api: Api) -> None:
        """Returns once a listing has succeeded."""
        while True:
            keys, version = set(), 0
            try:
                async for page in api.pages(self.kind):
                    version = version_of(page)
                    for body in page["items"]:
                        keys.add(key_of(body))
                        self.observe(body)
            except ApiError as error:
                _log.warning("Cannot list %s: %s", self.kind.plural, error)
                await asyncio.sleep(RETRY_S)
            else:
                return self.listed(version, keys)

    async def relist_forever(self, api: Api, interval_s: float) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._relist_wanted.wait(), interval_s)
            await asyncio.sleep(
                RETRY_S
            )  # a new watch asks for this once per object: list only once
            self._relist_wanted.clear()
            await self.relist(api)
