"""Bodies that travel as chunks, under the flow control of `funcyard_core.wire.stream`.

All of this runs on the event loop.
"""

import asyncio
import contextlib
import io
from collections import deque
from collections.abc import Callable
from typing import Any

WINDOW_BYTES = 1 << 20
CREDIT_BYTES = WINDOW_BYTES // 2
FIRST_PART_BYTES = 256 << 10
_MAX_RESERVED_BYTES = 128 << 20
_HUGE_PAGE_BYTES = 2 << 20

Send = Callable[[tuple[Any, ...], bytes], None]


class _Receiver:
    """The part of an upload that gives the host credit for the bytes that have been consumed."""

    def __init__(self, call_id: int, send: Send) -> None:
        self._id = call_id
        self._send = send
        self._owed = 0

    def _consumed(self, size: int) -> None:
        self._owed += size
        if self._owed >= CREDIT_BYTES:
            self._send(("credit", self._id, self._owed), b"")
            self._owed = 0


def _reserve(size: int) -> bytes:
    block = bytes(size)
    # Faulting small pages in, one by one, is half of what a large body costs this process.
    if size >= 2 * _HUGE_PAGE_BYTES:
        with contextlib.suppress(ImportError, AttributeError):  # not on macOS, nor in every build
            import ctypes
            import mmap

            skipped = -id(block) % mmap.PAGESIZE
            start, length = ctypes.c_void_p(id(block) + skipped), ctypes.c_size_t(size - skipped)
            ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)
    return block


class WholeUpload(_Receiver):
    """A request's whole body, gathered in the same bytes object that the function will get."""

    def __init__(self, call_id: int, send: Send, first: bytes, length: int) -> None:
        super().__init__(call_id, send)
        # Reserved at once, since growing would copy the body. Unwritten pages cost no memory.
        self._body = io.BytesIO(_reserve(min(length, _MAX_RESERVED_BYTES)))
        self._body.write(first)

    def add(self, chunk: bytes | memoryview) -> None:
        self._consumed(self._body.write(chunk))

    def take(self) -> bytes:
        self._body.truncate()
        return self._body.getvalue()


class Upload(_Receiver):
    """The rest of a request's body. The host sends more only as this is read."""

    def __init__(self, call_id: int, send: Send) -> None:
        super().__init__(call_id, send)
        self._chunks: deque[bytes] = deque()
        self._ended = False
        self._changed = asyncio.Event()

    def add(self, chunk: bytes | memoryview) -> None:
        if chunk:
            self._chunks.append(bytes(chunk))
            self._changed.set()

    def end(self) -> None:
        self._ended = True
        self._changed.set()

    async def read(self) -> bytes:
        """The next chunk, or nothing at the end."""
        while not self._chunks:
            if self._ended:
                return b""
            self._changed.clear()
            await self._changed.wait()
        chunk = self._chunks.popleft()
        self._consumed(len(chunk))
        return chunk


class Download:
    """The rest of a response's body, which is sent only as the host gives credit for it."""

    def __init__(self, call_id: int, send: Send) -> None:
        self._id = call_id
        self._send = send
        self._window = WINDOW_BYTES
        self._credited = asyncio.Event()

    def credit(self, size: int) -> None:
        self._window += size
        self._credited.set()

    async def write(self, data: bytes) -> None:
        rest: Any = memoryview(data)
        while rest:
            while not self._window:
                self._credited.clear()
                await self._credited.wait()
            chunk, rest = rest[: self._window], rest[self._window :]
            self._window -= len(chunk)
            self._send(("chunk", self._id), chunk)
