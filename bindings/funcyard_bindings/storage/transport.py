"""One app's HTTP connections: guarded, never redirected or proxied, and with bounded replies."""

import asyncio
import socket
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import NamedTuple

import aiohttp
from yarl import URL

from funcyard_bindings import network
from funcyard_bindings.contract import BindingContext
from funcyard_core.errors import SourceUnavailable
from funcyard_core.spool import PIECE_BYTES

# Azure's load balancers forget a connection after four idle minutes.
_KEEP_ALIVE_S = 60

Body = bytes | Path  # a file is sent piece by piece


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Transport:
    def __init__(self, context: BindingContext) -> None:
        self._context = context
        self._session: aiohttp.ClientSession | None = None

    def _socket(self, found: aiohttp.AddrInfoType) -> socket.socket:
        # Every dial comes through here, whether the URL held a name or a literal address.
        family, type, protocol, _, address = found
        network.check(self._context, str(address[0]))
        return socket.socket(family, type, protocol)

    def _open(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                # With a limit, a lease's renewal could wait behind a hundred large blobs.
                limit=0,
                socket_factory=self._socket,
                keepalive_timeout=_KEEP_ALIVE_S,
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=network.CONNECT_S),
            auto_decompress=False,
            skip_auto_headers=("Accept-Encoding", "Content-Type"),
        )
        return self._session

    async def send(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: Body | None,
        *,
        limit: int,
        timeout_s: float,
        into: Path | None = None,
    ) -> Reply:
        """Raises SourceUnavailable with the bare cause. Each megabyte moved earns more time.

        With `into`, a successful reply's body replaces that file's content.
        """
        session = self._session or self._open()
        try:
            async with (
                asyncio.timeout(timeout_s + (length(body) >> 20)) as timeout,
                session.request(
                    method,
                    url,
                    headers=headers,
                    data=_read(body) if isinstance(body, Path) else body,
                    allow_redirects=False,
                    ssl=network.tls_context() if url.scheme == "https" else True,
                ) as response,
            ):
                chunks: list[bytes] = []
                size = written = 0
                async for chunk in response.content.iter_any():
                    chunks.append(chunk)
                    size += len(chunk)
                    if (expected := max(size, response.content_length or 0)) > limit:
                        cause = f"its reply is over the limit of {limit >> 10} KiB"
                        raise ReplyTooLarge(cause, expected)
                    timeout.reschedule((timeout.when() or 0) + len(chunk) / 2**20)
                    if into and response.ok and size - written >= PIECE_BYTES:
                        await asyncio.to_thread(_write, into, written, chunks)
                        chunks, written = [], size
                if into and response.ok:
                    await asyncio.to_thread(_write, into, written, chunks)
                    chunks = []
                return Reply(response.status, response.headers, b"".join(chunks))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise SourceUnavailable(network.cause(error)) from None

    async def aclose(self) -> None:
        if self._session is not None:
            await self._session.close()


class ReplyTooLarge(SourceUnavailable):
    """Asking again would not help."""

    def __init__(self, message: str, size_bytes: int) -> None:
        super().__init__(message)
        self.size_bytes = size_bytes


def length(body: Body | None) -> int:
    return body.stat().st_size if isinstance(body, Path) else len(body or b"")


async def _read(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while piece := await asyncio.to_thread(file.read, PIECE_BYTES):
            yield piece


def _write(path: Path, offset: int, chunks: list[bytes]) -> None:
    # Not created here: the download may have been cancelled, and its file deleted.
    with path.open("r+b") as file:
        file.seek(offset)
        file.writelines(chunks)
        file.truncate()  # an earlier attempt may have got further
