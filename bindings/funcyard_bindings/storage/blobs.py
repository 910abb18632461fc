"""The `blob` input and output."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from funcyard_bindings.contract import Binding, BindingContext, Expand
from funcyard_bindings.options import is_deferred, required, shared
from funcyard_bindings.payloads import is_binary, unquoted
from funcyard_bindings.storage.blob_content import MAX_BLOB_BYTES, as_text, read_blob
from funcyard_bindings.storage.client import StorageClient, open_client
from funcyard_bindings.storage.queue_client import checked_name
from funcyard_bindings.storage.transport import Body, Reply
from funcyard_core.errors import AppConfigError
from funcyard_core.values import Value

MAX_NAME_LENGTH = 1024


def split_path(path: str) -> tuple[str, str]:
    container, _, name = path.partition("/")
    if container not in ("$root", "$web", "$logs"):
        checked_name(container, "container")
    return container, name


def _blob_path(path: str, account_url: str) -> tuple[str, str]:
    """A binding's path may also be a blob's URL, as Event Grid gives it."""
    if path.lower().startswith(("http://", "https://")):
        path = path_in_url(path, account_url)
    container, name = split_path(path)
    name = name.lstrip("/")
    if not name:
        raise AppConfigError("A blob binding's path must be a container, a slash and a name.")
    if name.endswith(("/", ".")) or "\\" in name or len(name) > MAX_NAME_LENGTH:
        raise AppConfigError(
            f"{name[:100]!r} cannot name a blob. A name has up to {MAX_NAME_LENGTH} characters, "
            "has no backslash, and does not end with a slash or a dot."
        )
    return container, name


def path_in_url(url: str, account_url: str) -> str:
    """As on Azure, the binding's connection decides the account, and the URL's host is not used."""
    path = unquote(urlsplit(url).path)
    # An emulator has its account's name at the start of the path.
    return path.removeprefix(urlsplit(account_url).path + "/").removeprefix("/")


async def download(client: StorageClient, path: str, etag: str = "") -> Reply | None:
    """A blob of the host's own, in memory. None if it is missing, or no longer has that ETag."""
    headers = {"If-Match": etag} if etag else {}
    reply = await client.request(
        "GET", path, headers=headers, allow=[404, 412], retry=True, limit=MAX_BLOB_BYTES
    )
    return reply if reply.status == 200 else None


async def upload(
    client: StorageClient,
    path: str,
    data: Body,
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
            _blob_path(self._path, self._client.account.url)


class BlobInput(_BlobBinding):
    async def read(self, expand: Expand) -> Value | None:
        if self._deferred:
            return None
        path = "/".join(_blob_path(expand(self._path), self._client.account.url))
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
        container, name = _blob_path(expand(self._path), self._client.account.url)
        data = unquoted(value.data) if value.kind == "json" else value.data
        body = Path(value.path) if value.path else data
        reply = await upload(self._client, f"{container}/{name}", body)
        for watcher in self._watchers:
            watcher(container, name, reply.headers["ETag"])
