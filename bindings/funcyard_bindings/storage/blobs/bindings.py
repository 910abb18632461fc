"""The `blob` input and output."""

from collections.abc import Callable
from pathlib import Path

from funcyard_bindings.contract import Binding, BindingContext, Expand
from funcyard_bindings.options import is_deferred, required, shared
from funcyard_bindings.payloads import is_binary, unquoted
from funcyard_bindings.storage.blobs.content import as_text, read_blob
from funcyard_bindings.storage.blobs.paths import blob_path
from funcyard_bindings.storage.blobs.records import upload
from funcyard_bindings.storage.client import StorageClient, open_client
from funcyard_core.values import Value


def watchers(
    context: BindingContext, client: StorageClient
) -> set[Callable[[str, str, str], None]]:
    """Each is told the container, name and ETag of what this host writes to that account."""
    return shared(context, ("blob watchers", client.account.url), set)


class _BlobBinding:
    def __init__(self, binding: Binding, context: BindingContext) -> None:
        self._client = open_client(context, binding.get("connection"), "blob")
        self._watchers = watchers(context, self._client)
        # .NET's SDK writes blobPath on inputs and outputs.
        self._path = str(binding.get("blobpath") or required(binding, "path"))
        self._binding = binding
        self._deferred = is_deferred(binding)
        if "{" not in self._path and not self._deferred:
            blob_path(self._path, self._client.account.url)


class BlobInput(_BlobBinding):
    async def read(self, expand: Expand) -> Value | None:
        if self._deferred:
            return None
        path = "/".join(blob_path(expand(self._path), self._client.account.url))
        value = await read_blob(self._client, path)
        if value is None or is_binary(self._binding):
            return value
        wants_text = str(self._binding.get("datatype", "")).lower() == "string"
        return await as_text(value, path, required=wants_text)


class BlobOutput(_BlobBinding):
    takes_files = True

    async def write(self, value: Value, expand: Expand) -> None:
        if value == Value("json", b"null"):
            return
        container, name = blob_path(expand(self._path), self._client.account.url)
        data = unquoted(value.data) if value.kind == "json" else value.data
        body = Path(value.path) if value.path else data
        reply = await upload(self._client, f"{container}/{name}", body)
        for watcher in self._watchers:
            watcher(container, name, reply.headers["ETag"])
