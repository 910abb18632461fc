"""The `blobTrigger` binding.

One instance at a time scans the container. For each new version it sends a message to the
function's work queue and then writes a receipt that names that message. A crash between the two,
or two instances scanning at once, only makes a second message, which the receipt disowns.
"""

import asyncio
import contextlib

import msgspec

from funcyard_core.errors import AppConfigError, SourceUnavailable
from funcyard_core.sources.base import Binding, Listener, SourceContext
from funcyard_core.sources.listening import MAX_ATTEMPTS, Running
from funcyard_core.sources.options import HostOptions, lease_s, required
from funcyard_core.sources.storage.account import Service
from funcyard_core.sources.storage.blob_events import BlobEvents
from funcyard_core.sources.storage.blob_passes import Lookout, Scanner
from funcyard_core.sources.storage.blob_scan import Scan, Version
from funcyard_core.sources.storage.blobs import split_path, watchers
from funcyard_core.sources.storage.client import StorageClient, open_client
from funcyard_core.sources.storage.poller import Poller, Polling, Unreadable, wake_pollers
from funcyard_core.sources.storage.queue_client import MAX_BATCH, Message, Queue
from funcyard_core.sources.storage.queues import encode, uses_base64

POISON_QUEUE = "webjobs-blobtrigger-poison"


class _Work(msgspec.Struct):
    version: int
    blob: Version


class BlobTrigger:
    counts_running = True

    def __init__(self, function: str, binding: Binding, context: SourceContext) -> None:
        self._context, self._connection = context, binding.get("connection")
        self._function_id = f"Host.Functions.{function}"
        self._base64 = uses_base64(context)
        self._blobs = open_client(context, self._connection, "blob")
        self._events = BlobEvents(binding, context)
        host_id = context.settings.get("AzureFunctionsWebHost__hostid") or context.app
        container, pattern = split_path(required(binding, "path"))
        # Event Grid tells only of new blobs, so the scan that stands in for it skips the old.
        only_new = str(binding.get("source", "")).lower() == "eventgrid"
        function_path = f"{host_id}/{self._function_id}"
        host = self._host_client("blob")
        self._scan = Scan(self._blobs, container, pattern, host, function_path, only_new)
        self._queue = Queue(self._host_client("queue"), f"funcyard-blobs-{self._scan.id}")
        options = HostOptions(context, "blobs")
        self.target = options.number("maxDegreeOfParallelism", 8 * context.cores)
        batch_size = min(self.target // 2 or 1, MAX_BATCH)
        attempts = options.number("poisonBlobThreshold", MAX_ATTEMPTS)
        self._polling = Polling(batch_size, self.target - batch_size, attempts)
        lease_s(context)
        self._lookout = Lookout(self._scan)

    def _host_client(self, service: Service) -> StorageClient:
        try:
            return open_client(self._context, None, service)
        except AppConfigError:
            return open_client(self._context, self._connection, service)

    async def backlog(self) -> int:
        return await self._queue.backlog() or await self._lookout.found()

    async def listen(self, listener: Listener) -> None:
        scanning = Running(listener)
        scanner = Scanner(self._scan, scanning, self._offer)
        poller = Poller(
            self._context,
            self._queue,
            self._polling,
            Running(listener, beside=scanning),
            lambda message: self._run(listener, message),
            self._poison,
        )

        async def offer_early(version: Version) -> None:
            with contextlib.suppress(SourceUnavailable):  # the scan will find it
                await self._offer(version)

        def written(container: str, name: str, etag: str) -> None:
            if container == self._scan.container and self._scan.pattern.match(name) is not None:
                scanning.start(offer_early(Version(name, etag)))

        watchers(self._context, self._blobs).add(written)
        try:
            await asyncio.gather(poller.listen(), scanner.run())
        finally:
            watchers(self._context, self._blobs).discard(written)

    async def _offer(self, version: Version) -> None:
        if await self._scan.owner(version) is None:
            text = encode(msgspec.json.encode(_Work(1, version)), in_base64=True)
            await self._scan.claim(version, await self._queue.send(text, expires=False))
            wake_pollers(self._context, self._queue)

    async def _owned(self, message: Message) -> Version | None:
        try:
            data = msgspec.convert(message.text, bytes)
            version = msgspec.json.decode(data, type=_Work).blob
        except msgspec.DecodeError:
            raise Unreadable("does not name a blob") from None
        if (owner := await self._scan.owner(version)) is None:
            await self._scan.claim(version, message.id)
            owner = await self._scan.owner(version)
        return version if owner == message.id else None

    async def _run(self, listener: Listener, message: Message) -> bool:
        if (version := await self._owned(message)) is None:
            return True
        captures = self._scan.pattern.match(version.name) or {}
        path = f"{self._scan.container}/{version.name}"
        try:
            return await self._events.run(listener, path, version.etag, captures)
        except ValueError as error:
            raise Unreadable(f"names a blob that cannot be read ({error})") from None

    async def _poison(self, message: Message) -> None:
        version = None
        with contextlib.suppress(Unreadable):
            version = await self._owned(message)
        if version is None:
            return
        notice = {
            "Type": "BlobTrigger",
            "FunctionId": self._function_id,
            "BlobType": version.blob_type,
            "ContainerName": self._scan.container,
            "BlobName": version.name,
            "ETag": version.etag,
        }
        text = encode(msgspec.json.encode(notice), self._base64)
        try:
            queue = Queue(open_client(self._context, self._connection, "queue"), POISON_QUEUE)
            await queue.send(text)
        except (AppConfigError, SourceUnavailable):  # some kinds of account have no queues
            queue = Queue(self._queue.client, POISON_QUEUE)
            await queue.send(text)
        wake_pollers(self._context, queue)

    async def aclose(self) -> None:
        self._lookout.close()
