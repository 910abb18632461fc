"""Request bodies that the host needs whole: for a retry policy, expressions or the admin API.

A body is first written to a temporary file, as fast as its client sends it, so that a slow client
holds up no other. Once complete it waits for its part of a budget in memory, is read, and keeps
that part until its call ends. Bodies that wait on disk are bounded too: past that, 429.
"""

import asyncio
import contextlib
import logging
from tempfile import TemporaryFile
from typing import IO, Any

from funcyard_core.byte_budget import ByteBudget
from funcyard_core.wire.stream import Cancel, Chunk, Credit, End
from funcyard_host.http.session import Session

log = logging.getLogger("funcyard.host")

MAX_DISK_BYTES = 2 << 30


class NotCollected(Exception):
    """The request cannot run. Its client, if still there, may try again."""


class TooLarge(Exception):
    """The body is over the limit that its receiver set."""


class BodyRoom:
    """What all the whole bodies of an instance share."""

    def __init__(self, memory_bytes: int) -> None:
        self.memory = ByteBudget(memory_bytes)
        self.disk_bytes = 0


class WholeBody:
    """Receives one request's body. Call `close` when nothing needs the body any more."""

    def __init__(
        self,
        room: BodyRoom,
        session: Session,
        request_id: int,
        first: bytes,
        max_bytes: int | None = None,
    ) -> None:
        self.hung_up = False
        """Whether the client left after it had sent everything."""
        self._room, self._session, self._id = room, session, request_id
        self._claim = room.memory.claim()
        self._file: IO[bytes] | None = None
        self._size = 0
        self._max_bytes = max_bytes
        self._received: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        session.streams[request_id] = self
        self._write(first)

    def from_frontend(self, message: Any, blob: bytes) -> None:
        if self._received.done():
            self.hung_up |= type(message) is Cancel
        elif type(message) is Chunk:
            self._write(blob)
            self._session.send(Credit(message.id, len(blob)))
        elif type(message) is End:
            self._received.set_result("")
        elif type(message) is Cancel:
            self._received.set_result("The client hung up before it had sent the whole body.")

    async def read(self) -> bytes:
        if error := await self._received:
            raise NotCollected(error)
        # The budget serves the oldest claim first, and that should be the first to be complete.
        self._claim = self._room.memory.claim()
        await self._claim.take(self._size)
        body = await asyncio.to_thread(self._read_file)
        self._delete_file()
        return body

    def close(self) -> None:
        self._session.streams.pop(self._id, None)
        self._delete_file()
        self._claim.release()

    def _write(self, data: bytes) -> None:
        room = self._room
        self._size += len(data)
        room.disk_bytes += len(data)
        if self._max_bytes is not None and self._size > self._max_bytes:
            self._delete_file()
            error = TooLarge(f"A request to this address may have {self._max_bytes:,} bytes.")
            self._received.set_exception(error)
            return
        # One body alone may be as large as the app allows.
        if room.disk_bytes > max(MAX_DISK_BYTES, self._size):
            self._refuse()
            return
        try:
            self._file = self._file or TemporaryFile()  # noqa: SIM115
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            log.warning("A request's body could not be kept in a temporary file: %s", error)
            self._refuse()

    def _refuse(self) -> None:
        self._delete_file()  # at once, so that the others may go on
        self._received.set_result("This instance has no room for another large body just now.")

    def _read_file(self) -> bytes:
        assert self._file is not None
        self._file.seek(0)
        return self._file.read()

    def _delete_file(self) -> None:
        self._room.disk_bytes -= self._size
        file, self._file, self._size = self._file, None, 0
        if file is not None:
            with contextlib.suppress(OSError):  # it tries again to flush what a full disk refused
                file.close()
