"""Bodies that travel as chunks, under the flow control of `funcyard_core.wire.stream`.

All of this runs on the event loop.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

WINDOW_BYTES = 512 << 10
CHUNK_BYTES = 128 << 10

Send = Callable[[tuple[Any, ...], bytes], None]


class Upload:
    """The rest of a request's body. The host sends more only as this is read."""

    def __init__(self, call_id: int, send: Send) -> None:
        self._id = call_id
        self._send = send
        self._chunks: deque[bytes] = deque()
        self._ended = False
        self._changed = asyncio.Event()

    def add(self, chunk: bytes) -> None:
        if chunk:
            self._chunks.append(chunk)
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
        self._send(("credit", self._id, len(chunk)), b"")
        return chunk


class Download:
    """The rest of a response's body."""

    def __init__(self, call_id: int, send: Send) -> None:
        self._id = call_id
        self._send = send
        self._window = WINDOW_BYTES
        self._credited = asyncio.Event()

    def credit(self, size: int) -> None:
        self._window += size
        self._credited.set()

    async def write(self, data: bytes, start: int = 0) -> None:
        view: Any = memoryview(data)  # its slices are joined to the frames without another copy
        for offset in range(start, len(data), CHUNK_BYTES):
            chunk = view[offset : offset + CHUNK_BYTES]
            while self._window < len(chunk):
                self._credited.clear()
                await self._credited.wait()
            self._window -= len(chunk)
            self._send(("chunk", self._id), chunk)
