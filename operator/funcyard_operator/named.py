"""The Secrets, or the ConfigMaps, that apps name. The data of all others is never read.

One watch brings the metadata of every object of the kind. A named object is fetched when that
shows a newer version than the one held. A newly named object is fetched at once, without waiting
for the watch, since it may have been made a moment before its app.

A watch for each named object would need no metadata of the others, but thousands of connections.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from funcyard_core.service import spawn
from funcyard_kube.api import RETRY_S, Api
from funcyard_kube.errors import ApiError
from funcyard_kube.objects import Json, Kind, key_of, version_of
from funcyard_operator.apps import Entries
from funcyard_operator.changes import LISTED, LISTING, changes

# Well below the Api's own limit, so that creating a pod does not queue behind these reads.
MAX_CONCURRENT_FETCHES = 8

_log = logging.getLogger("funcyard.operator")


@dataclass
class _Object:
    apps: set[str] = field(default_factory=set)
    entries: Entries | None = None
    version: int = 0  # of `entries`, or of the deletion
    known: bool = False  # whether it has been read, or is known not to exist
    stale: bool = False
    fetch: asyncio.Task[None] | None = None


class NamedObjects:
    """A cache of the named objects. On a change, calls `changed` with each naming app's key."""

    def __init__(self, api: Api, kind: Kind, changed: Callable[[str], None]) -> None:
        self._api = api
        self._kind = kind
        self._changed = changed
        self._objects: dict[str, _Object] = {}
        self._fetch_limit = asyncio.Semaphore(MAX_CONCURRENT_FETCHES)
        self._listed = asyncio.Event()

    def get(self, key: str) -> Entries | None:
        return self._objects[key].entries

    def is_known(self, key: str) -> bool:
        return self._objects[key].known

    def add(self, key: str, app: str) -> None:
        if key not in self._objects:
            self._objects[key] = _Object()
            if self._listed.is_set():
                self._refresh(key)
        self._objects[key].apps.add(app)

    def remove(self, key: str, app: str) -> None:
        named = self._objects[key]
        named.apps.discard(app)
        if not named.apps:
            del self._objects[key]
            if named.fetch is not None:
                named.fetch.cancel()

    def observe(self, body: Json) -> None:
        """Take in a whole object, unless no app names it or a newer state is held."""
        named = self._objects.get(key_of(body))
        if named is not None and version_of(body) > named.version:
            self._set(named, Entries.of(self._kind, body), version_of(body))

    async def synced(self) -> None:
        """Returns once each object that was named before `run` began has been read."""
        await self._listed.wait()
        if fetches := [named.fetch for named in self._objects.values() if named.fetch]:
            await asyncio.wait(fetches)

    async def run(self) -> None:
        unlisted: set[str] = set()
        async for type_, body in changes(self._api, replace(self._kind, metadata_only=True)):
            if type_ == LISTING:
                unlisted = set(self._objects)
            elif type_ == LISTED:
                self._end_listing(unlisted)
            elif type_ != "BOOKMARK" and (named := self._objects.get(key := key_of(body))):
                unlisted.discard(key)
                if type_ == "DELETED" and version_of(body) >= named.version:
                    self._set(named, None, version_of(body))
                elif version_of(body) > named.version:
                    self._refresh(key)

    def _end_listing(self, unlisted: set[str]) -> None:
        for key in unlisted & self._objects.keys():
            named = self._objects[key]
            if named.entries is not None:
                self._refresh(key)  # it was deleted, or else made after the listing began
            elif named.fetch is None and not named.known:
                self._set(named, None, named.version)
        self._listed.set()

    def _set(self, named: _Object, entries: Entries | None, version: int) -> None:
        named.entries, named.version, named.known = entries, version, True
        for app in list(named.apps):
            self._changed(app)

    def _refresh(self, key: str) -> None:
        named = self._objects[key]
        named.stale = True
        if named.fetch is None:
            named.fetch = spawn(self._fetch(key, named))

    async def _fetch(self, key: str, named: _Object) -> None:
        try:
            while named.stale:
                try:
                    async with self._fetch_limit:
                        named.stale, before = False, named.version
                        body = await self._api.get(self._kind, *key.split("/"))
                except ApiError as error:
                    _log.warning("Cannot read %s %s: %s", self._kind.plural, key, error)
                    named.stale = True
                    await asyncio.sleep(RETRY_S)
                    continue
                if body is not None:
                    self.observe(body)
                elif named.version == before:
                    self._set(named, None, before)
                else:
                    named.stale = True  # news came meanwhile, and a 404 has no version to compare
        finally:
            named.fetch = None
