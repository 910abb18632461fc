"""One app's HTTP connections: guarded, never redirected or proxied, and with bounded replies."""

import asyncio
import socket
import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from funcyard_bindings import network
from funcyard_bindings.contract import BindingContext
from funcyard_core.errors import SourceUnavailable

# Azure's load balancers forget a connection after four idle minutes.
_KEEP_ALIVE_S = 60


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def open_session(
    tls: ssl.SSLContext | bool = True, socket_factory: Any = None, **options: Any
) -> aiohttp.ClientSession:
    """A session that takes no proxy from the environment, keeps no cookies and decodes nothing."""
    return aiohttp.ClientSession(
        # With a limit, a lease's renewal could wait behind a hundred other requests.
        connector=aiohttp.TCPConnector(
            limit=0, ssl=tls, socket_factory=socket_factory, keepalive_timeout=_KEEP_ALIVE_S
        ),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=network.CONNECT_S),
        auto_decompress=False,
        skip_auto_headers=("Accept-Encoding", "Content-Type"),
        **options,
    )


class Transport:
    """The connections of one app's StorageClients."""

    def __init__(self, context: BindingContext) -> None:
        self._context = context
        self._session: aiohttp.ClientSession | None = None

    def _socket(self, found: aiohttp.AddrInfoType) -> socket.socket:
        # Every dial comes through here, whether the URL held a name or a literal address.
        family, type, protocol, _, address = found
        network.check(self._context, str(address[0]))
        return socket.socket(family, type, protocol)

    async def send(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None, *, limit: int
    ) -> Reply:
        """Raises SourceUnavailable with the bare cause. Each megabyte read earns a second more."""
        self._session = self._session or open_session(socket_factory=self._socket)
        try:
            async with (
                asyncio.timeout(network.REPLY_S) as timeout,
                self._session.request(
                    method,
                    url,
                    headers=headers,
                    data=body,
                    allow_redirects=False,
                    ssl=network.tls_context() if url.scheme == "https" else True,
                ) as response,
            ):
                chunks, size = [], 0
                async for chunk in response.content.iter_any():
                    chunks.append(chunk)
                    size += len(chunk)
                    if max(size, response.content_length or 0) > limit:
                        raise SourceUnavailable(f"its reply is over the limit of {limit >> 10} KiB")
                    timeout.reschedule((timeout.when() or 0) + len(chunk) / 2**20)
                return Reply(response.status, response.headers, b"".join(chunks))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise SourceUnavailable(network.cause(error)) from None

    async def aclose(self) -> None:
        if self._session is not None:
            await self._session.close()
