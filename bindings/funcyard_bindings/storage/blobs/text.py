"""Decoding a blob's bytes as text, as Azure's host does."""

import asyncio
import codecs
import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from funcyard_bindings.delivery.running import log
from funcyard_core import spool
from funcyard_core.values import Value

# The byte order marks that .NET's StreamReader knows. UTF-16's is a prefix of UTF-32's.
_ENCODINGS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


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
