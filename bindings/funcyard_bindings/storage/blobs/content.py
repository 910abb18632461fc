"""A blob's content as a value: in memory if it is small, or else in a file of the spool."""

import asyncio
import codecs
import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from funcyard_bindings.delivery.running import log
from funcyard_bindings.storage.client import StorageClient
from funcyard_bindings.storage.transport import ReplyTooLarge
from funcyard_core import spool
from funcyard_core.values import Value

MAX_BLOB_BYTES = 1000 << 20
# The marks that .NET's StreamReader knows. UTF-16's is the start of UTF-32's, so it comes later.
_ENCODINGS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


async def read_blob(
    client: StorageClient, path: str, etag: str = "", size_bytes: int = 0
) -> Value | None:
    """Its bytes, or None if it is missing or no longer has that ETag.

    A large blob waits for its part of the budget, and is then one of the current `spool.Files`.
    Giving its size, where that is known, saves a request.
    """

    async def get(limit: int, into: Path | None = None) -> Value | None:
        headers = {"If-Match": etag} if etag else {}
        reply = await client.request(
            "GET", path, headers=headers, allow=[404, 412], retry=True, limit=limit, into=into
        )
        return Value("bytes", reply.body, str(into or "")) if reply.status == 200 else None

    if size_bytes <= spool.LARGE_BYTES:
        try:
            return await get(spool.LARGE_BYTES)
        except ReplyTooLarge as error:
            size_bytes = error.size_bytes
    if size_bytes > MAX_BLOB_BYTES:
        raise ValueError(
            f"The blob is over the {MAX_BLOB_BYTES >> 20} MiB that a binding can carry. "
            "Read it in code, with the Storage SDK."
        )
    files = spool.current_files()
    await files.claim.take(size_bytes)
    return await get(MAX_BLOB_BYTES, Path(files.new_path()))


async def as_text(value: Value, path: str, *, required: bool) -> Value:
    """The text that Azure's host reads from these bytes.

    That host replaces whatever is not text with U+FFFD. Here the value then stays bytes, unless
    text is `required`.
    """
    try:
        return await _decoded(value, "strict")
    except UnicodeDecodeError:
        if not required:
            return value
    log.warning(
        "The blob %r is not UTF-8 text, so the function gets U+FFFD for some of its bytes. "
        'Give the binding "dataType": "binary" to get them all.',
        path,
    )
    return await _decoded(value, "replace")


async def _decoded(value: Value, errors: str) -> Value:
    if not value.path:
        return Value("string", b"".join(_utf8_pieces(io.BytesIO(value.data), errors)))
    path = spool.current_files().new_path()

    def rewrite() -> None:
        with open(value.path, "rb") as source, open(path, "r+b") as target:
            target.writelines(_utf8_pieces(source, errors))
        Path(value.path).unlink()

    await asyncio.to_thread(rewrite)
    return Value("string", b"", path)


def _utf8_pieces(source: BinaryIO, errors: str) -> Iterator[bytes]:
    start = source.read(4)
    source.seek(0)
    marked = (name for name, marks in _ENCODINGS.items() if start.startswith(marks))
    with io.TextIOWrapper(source, next(marked, "utf-8-sig"), errors, newline="") as text:
        while piece := text.read(spool.PIECE_BYTES):
            yield piece.encode()
