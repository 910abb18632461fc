"""The `blob` input and output."""

import codecs
from collections.abc import Callable, Iterable, Mapping

from funcyard_core.errors import AppConfigError
from funcyard_core.sources.base import Binding, Expand, SourceContext
from funcyard_core.sources.options import is_deferred, required, shared
from funcyard_core.sources.payloads import is_binary, payload, unquoted
from funcyard_core.sources.storage.client import StorageClient, open_client
from funcyard_core.sources.storage.queue_client import checked_name
from funcyard_core.sources.storage.transport import Reply
from funcyard_core.values import Value

# A blob reaches a worker whole, in a frame of at most 1 GiB.
MAX_BLOB_BYTES = 1000 << 20
MAX_NAME_LENGTH = 1024


def split_path(path: str) -> tuple[str, str]:
    container, _, name = path.partition("/")
    if container not in ("$root", "$web", "$logs"):
        checked_name(container, "container")
    return container, name


def _blob_path(path: str) -> tuple[str, str]:
    container, name = split_path(path)
    if not name:
        raise AppConfigError("A blob binding's path must be a container, a slash and a name.")
    return container, name


async def download(client: StorageClient, path: str, etag: str = "") -> Reply | None:
    """None if the blob is missing, or no longer has that ETag."""
    headers = {"If-Match": etag} if etag else {}
    reply = await client.request(
        "GET", path, headers=headers, allow=[404, 412], retry=True, limit=MAX_BLOB_BYTES
    )
    return reply if reply.status == 200 else None


async def upload(
    client: StorageClient,
    path: str,
    data: bytes,
    headers: Mapping[str, str] = {},
    allow: Iterable[int] = (),
) -> Reply:
    return await client.write(
        "PUT",
        path,
        headers={"x-ms-blob-type": "BlockBlob", **headers},
        body=data,
        parent=(path.partition("/")[0], {"restype": "container"}),
        allow=allow,
    )


def content(data: bytes, binary: bool) -> Value:
    value = payload(data, binary)
    return Value("string", data.removeprefix(codecs.BOM_UTF8)) if value.kind == "string" else value


def watchers(context: SourceContext, client: StorageClient) -> set[Callable[[str, str, str], None]]:
    """Each is told the container, name and ETag of what this host writes to that account."""
    return shared(context, ("blob watchers", client.account.url), set)


class _BlobBinding:
    def __init__(self, binding: Binding, context: SourceContext) -> None:
        self._client = open_client(context, binding.get("connection"), "blob")
        self._watchers = watchers(context, self._client)
        # .NET's SDK writes blobPath on inputs and outputs.
        self._path = str(binding.get("blobpath") or required(binding, "path"))
        self._binary = is_binary(binding)
        self._deferred = is_deferred(binding)
        if "{" not in self._path and not self._deferred:
            _blob_path(self._path)


class BlobInput(_BlobBinding):
    async def read(self, expand: Expand) -> Value | None:
        if self._deferred:
            return None
        reply = await download(self._client, "/".join(_blob_path(expand(self._path))))
        return content(reply.body, self._binary) if reply else None


class BlobOutput(_BlobBinding):
    async def write(self, value: Value, expand: Expand) -> None:
        if value == Value("json", b"null"):
            return
        container, name = _blob_path(expand(self._path))
        data = unquoted(value.data) if value.kind == "json" else value.data
        reply = await upload(self._client, f"{container}/{name}", data)
        for watcher in self._watchers:
            watcher(container, name, reply.headers["ETag"])
