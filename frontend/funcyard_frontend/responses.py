"""Writing a function's response through aiohttp, with no header that the function left out."""

from collections.abc import Iterable

from aiohttp import hdrs
from aiohttp.http import StreamWriter
from multidict import CIMultiDict

from funcyard_frontend.headers import response_headers

BODILESS = frozenset({204, 304})


def headers_for_aiohttp(fields: Iterable[tuple[str, str]]) -> CIMultiDict[str]:
    """A missing Content-Type is given as an empty one, which `ResponseWriter` takes out again.

    aiohttp would otherwise call the body an `octet-stream`, and browsers download those.
    """
    headers = response_headers(fields)
    headers.setdefault(hdrs.CONTENT_TYPE, "")
    return headers


class ResponseWriter(StreamWriter):
    async def write_headers(self, status_line: str, headers: CIMultiDict[str]) -> None:
        if headers.get(hdrs.CONTENT_TYPE) == "":
            del headers[hdrs.CONTENT_TYPE]
        await super().write_headers(status_line, headers)
