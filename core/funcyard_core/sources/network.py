"""Dialling the addresses that an app chose."""

import asyncio
import functools
import ipaddress
import os
import socket
import ssl

from funcyard_core.errors import SourceUnavailable
from funcyard_core.sources.base import SourceContext

CONNECT_S = 5
# The controller measures every app's sources, so one that hangs must not hold it for long.
MEASURE_S = 10


@functools.cache
def tls_context() -> ssl.SSLContext:
    """Trusts the system's authorities, or those in the process's SSL_CERT_FILE."""
    return ssl.create_default_context()


def check(context: SourceContext, address: str) -> None:
    """Put a numeric address to the guard in its one plain spelling."""
    if context.check_address is not None:
        found = socket.getaddrinfo(address, None, flags=socket.AI_NUMERICHOST)
        parsed = ipaddress.ip_address(str(found[0][4][0]).partition("%")[0])
        context.check_address(str(getattr(parsed, "ipv4_mapped", None) or parsed))


async def dial(context: SourceContext, host: str, port: int) -> socket.socket:
    """Connect to an address that was checked: a second look-up could answer differently."""
    loop = asyncio.get_running_loop()
    found = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for *_, address in found:
        check(context, str(address[0]))
    failure = OSError()
    for family, type, protocol, _, address in found:
        connection = socket.socket(family, type, protocol)
        connection.setblocking(False)
        try:
            async with asyncio.timeout(CONNECT_S):
                await loop.sock_connect(connection, address)
            return connection
        except BaseException as error:
            connection.close()
            if not isinstance(error, OSError):
                raise
            failure = error
    raise failure


def cause(error: BaseException) -> str:
    """What went wrong, in words of our own: a library's may quote a URL with its secret."""
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, SourceUnavailable):
            return str(link).rstrip(".")
        if isinstance(link, ssl.SSLCertVerificationError):
            return "its TLS certificate is not trusted, or is for another name"
        if isinstance(link, ssl.SSLError):
            return "TLS failed"
        if isinstance(link, socket.gaierror):
            return "its name is not known"
        if isinstance(link, TimeoutError):
            return "it did not answer in time"
        if type(link).__module__ == "builtins" and isinstance(link, OSError) and link.errno:
            return os.strerror(link.errno).lower()
        link = link.__cause__ or link.__context__
    return f"the connection failed ({type(error).__name__})"
