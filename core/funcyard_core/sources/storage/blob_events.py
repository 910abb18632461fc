"""Reading the blob that a trigger has found, and running the function on it."""

from collections.abc import Mapping
from typing import Any

from funcyard_core.sources.base import Binding, Event, Listener, SourceContext
from funcyard_core.sources.options import is_deferred
from funcyard_core.sources.storage.blobs import content, download
from funcyard_core.sources.storage.client import iso_time, open_client


class BlobEvents:
    def __init__(self, binding: Binding, context: SourceContext) -> None:
        self._blobs = open_client(context, binding.get("connection"), "blob")
        self._binary = str(binding.get("datatype", "")).lower() != "string"
        self._deferred = is_deferred(binding)

    async def run(
        self, listener: Listener, path: str, etag: str, captures: Mapping[str, str]
    ) -> bool:
        """False if the function failed. Raises ValueError for a blob that can never be read."""
        if self._deferred:
            condition = {"If-Match": etag} if etag else {}
            head = await self._blobs.request(
                "HEAD", path, headers=condition, allow=[404, 412], retry=True
            )
            reply = head if head.status == 200 else None
        else:
            reply = await download(self._blobs, path, etag)
        if reply is None:
            return True  # deleted, or replaced by a version that has its own message
        metadata = {
            "BlobTrigger": path,
            "Uri": self._blobs.url(path),
            "Properties": _properties(reply.headers, int(reply.headers["Content-Length"])),
            "Metadata": {
                name[len("x-ms-meta-") :]: value
                for name, value in reply.headers.items()
                if name.lower().startswith("x-ms-meta-")
            },
            **captures,
        }
        return await listener.run(Event(content(reply.body, self._binary), metadata))


def _properties(headers: Mapping[str, str], length: int) -> dict[str, Any]:
    blob_type = headers.get("x-ms-blob-type", "")
    return {
        "BlobType": {"BlockBlob": 0, "PageBlob": 1, "AppendBlob": 2}.get(blob_type),
        "ContentLength": length,
        "Length": length,
        "ContentType": headers.get("Content-Type"),
        "ContentEncoding": headers.get("Content-Encoding"),
        "ContentLanguage": headers.get("Content-Language"),
        "ContentDisposition": headers.get("Content-Disposition"),
        "ContentHash": headers.get("Content-MD5"),
        "CacheControl": headers.get("Cache-Control"),
        "ETag": headers.get("ETag"),
        "LastModified": iso_time(headers.get("Last-Modified")),
        "CreatedOn": iso_time(headers.get("x-ms-creation-time")),
        "AccessTier": headers.get("x-ms-access-tier"),
        "VersionId": headers.get("x-ms-version-id"),
    }
