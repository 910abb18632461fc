"""Finding the versions of blobs that a function has not had, a page of its container at a time.

A version has been handed to the function's work queue once it has a receipt. To spare asking for
every receipt on every pass, a bookmark says since when blobs are worth asking about.
"""

import hashlib
import re
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from funcyard_core.sources.storage.blob_pattern import BlobPattern
from funcyard_core.sources.storage.blobs import MAX_NAME_LENGTH, upload
from funcyard_core.sources.storage.client import StorageClient

PAGE_SIZE = 1000
# A blob may show in listings some time after the moment that it is stamped with.
_LATE_S = 120
_PAGE_BYTES = 8 << 20
_REMEMBERED = 10_000
_HOSTS = "azure-webjobs-hosts"
_OWNER = "x-ms-meta-funcyardmessage"


class Version(NamedTuple):
    name: str
    etag: str  # with its quotes
    blob_type: str = "BlockBlob"


class Bookmark(msgspec.Struct, frozen=True):
    version: int
    since_s: float = 0  # whatever was modified before this has a receipt
    marker: str = ""  # where the pass has got to
    pass_start_s: float = 0


@dataclass(frozen=True)
class Page:
    unchecked: list[Version]
    size: int
    next: Bookmark


def _time_s(http_date: str) -> float:
    return parsedate_to_datetime(http_date).timestamp()


class Scan:
    def __init__(
        self,
        blobs: StorageClient,
        container: str,
        pattern: str,
        host: StorageClient,
        function_path: str,
        only_new: bool,
    ) -> None:
        self._blobs, self.host, self._function_path = blobs, host, function_path
        self.only_new = only_new
        self.container = container
        self.pattern = BlobPattern(pattern)
        # The account's host is left out: the controller and the app may know it by different ones.
        watched = f"{function_path}/{blobs.account.name}/{container}/{pattern}"
        self.id = hashlib.sha256(watched.encode()).hexdigest()[:32]
        self.bookmark_path = f"{_HOSTS}/funcyard/blobscans/{function_path}/{self.id}"
        self._checked: dict[int, None] = {}  # oldest first

    async def bookmark(self) -> Bookmark | None:
        reply = await self.host.request("GET", self.bookmark_path, allow=[404], limit=16 << 10)
        if reply.status == 404:
            return None
        try:
            return msgspec.json.decode(reply.body, type=Bookmark)
        except (msgspec.DecodeError, RecursionError):
            return None

    async def page(self, bookmark: Bookmark) -> Page:
        query = {"prefix": self.pattern.prefix, "marker": bookmark.marker}
        reply = await self._blobs.request(
            "GET",
            self.container,
            {"restype": "container", "comp": "list", "maxresults": PAGE_SIZE}
            | {name: value for name, value in query.items() if value},
            allow=[404],
            limit=_PAGE_BYTES,
        )
        listing = self._blobs.parse(reply)
        nodes = listing.findall("Blobs/Blob")
        unchecked = []
        try:
            start_s = bookmark.pass_start_s if bookmark.marker else _time_s(reply.headers["Date"])
            for node in nodes:
                name = node.findtext("Name", "")
                if node.find("Name[@Encoded='true']") is not None:
                    name = unquote(name)
                if self.pattern.match(name) is None:
                    continue
                if _time_s(node.findtext("Properties/Last-Modified", "")) >= bookmark.since_s:
                    etag = '"' + node.findtext("Properties/Etag", "").strip('"') + '"'
                    version = Version(name, etag, node.findtext("Properties/BlobType", ""))
                    if hash(version) not in self._checked:
                        unchecked.append(version)
        except (KeyError, ValueError):
            raise self._blobs.not_storage() from None
        if marker := listing.findtext("NextMarker"):
            return Page(unchecked, len(nodes), Bookmark(1, bookmark.since_s, marker, start_s))
        return Page(unchecked, len(nodes), Bookmark(1, max(bookmark.since_s, start_s - _LATE_S)))

    def _receipt(self, version: Version) -> str:
        """Named as Azure names it, so that those of an app that has moved here still count."""
        folder = f"blobreceipts/{self._function_path}/{version.etag}/{self.container}"
        name = f"{folder}/{version.name}"
        if len(name) > MAX_NAME_LENGTH or re.search(r"/\.\.?(/|$)|[^ -\ufffd]", name):
            name = f"{folder}/{hashlib.sha256(version.name.encode()).hexdigest()}"
        return f"{_HOSTS}/{name}"

    async def owner(self, version: Version) -> str | None:
        """The message that is to run this version. None if it has no receipt."""
        reply = await self.host.request("HEAD", self._receipt(version), allow=[404])
        if reply.status == 404:
            return None
        self._remember(version)
        return reply.headers.get(_OWNER, "")

    async def claim(self, version: Version, message_id: str) -> None:
        """Write the receipt, unless there is one: of several messages, the first to ask wins."""
        headers = {"If-None-Match": "*", _OWNER: message_id}
        await upload(self.host, self._receipt(version), b"", headers, allow=[409, 412])
        self._remember(version)

    def _remember(self, version: Version) -> None:
        self._checked[hash(version)] = None
        if len(self._checked) > _REMEMBERED:
            self._checked = dict.fromkeys(list(self._checked)[_REMEMBERED // 2 :])

    async def first_bookmark(self) -> Bookmark:
        self._checked.clear()
        if not self.only_new:
            return Bookmark(1)
        reply = await self.host.request("HEAD", self.bookmark_path, allow=[404])
        return Bookmark(1, _time_s(reply.headers["Date"]))
