"""The head of a function's response, as the express way and as aiohttp write it."""

from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus

from aiohttp import hdrs, web
from aiohttp.http_writer import _serialize_headers

from funcyard_core.server_header import SERVER
from funcyard_frontend.headers import response_headers

BODILESS = frozenset({204, 304})
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class StreamResponse(web.StreamResponse):
    """Unlike aiohttp's, this makes up no Content-Type: browsers download an `octet-stream`."""

    async def _prepare_headers(self) -> None:
        typed = hdrs.CONTENT_TYPE in self.headers
        await super()._prepare_headers()
        if not typed:
            self.headers.pop(hdrs.CONTENT_TYPE, None)


class WholeResponse(StreamResponse, web.Response):
    """The same, for a body that has come whole."""


@lru_cache(maxsize=128)
def start_of_head(status: int, fields: tuple[tuple[str, str], ...], time_s: int) -> bytes:
    """All but the framing. Empty if a header has a line break."""
    headers = response_headers(fields)
    headers.setdefault(hdrs.SERVER, SERVER)
    headers.setdefault(hdrs.DATE, _date(time_s))
    try:
        return _serialize_headers(f"HTTP/1.1 {status} {_PHRASES.get(status, '')}", headers)[:-2]
    except ValueError:
        return b""


@lru_cache(maxsize=1)
def _date(time_s: int) -> str:
    return formatdate(time_s, usegmt=True)
