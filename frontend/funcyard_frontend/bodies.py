"""Moving bodies between a client and a link, holding no more than a window of each."""

import asyncio
import contextlib
from time import monotonic

from aiohttp import web
from aiohttp.http import HttpProcessingError

from funcyard_core.wire import link as wire
from funcyard_core.wire.stream import CHUNK_BYTES, Chunk, Credit, End
from funcyard_frontend.headers import drop_framing
from funcyard_frontend.link import RESPONSE_TIMEOUT_S, Download, Link, Upload, no_response
from funcyard_frontend.refusal import Refusal, client_gone, too_large

CLIENT_TIMEOUT_S = 60
_HANG_UP_CHECK_S = 1
_BROKEN_BODY = (web.RequestPayloadError, HttpProcessingError)


def _refusal(error: Exception) -> Refusal:
    if isinstance(error, TimeoutError):
        return Refusal(408, f"The body made no progress for {CLIENT_TIMEOUT_S} s.")
    if isinstance(error, _BROKEN_BODY):
        return Refusal(400, "The body does not match its Content-Length or chunked framing.")
    return client_gone()


async def read_start(request: web.BaseRequest, limit: int) -> tuple[bytes, bool]:
    """A small body whole, or else what has come of it; and whether there is more."""
    length, content = request.content_length, request.content
    if length is not None and length > limit:
        raise too_large(limit)
    try:
        if not content.is_eof():
            if request.headers.get("Expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0  # or aiohttp takes the response as begun
            if length is not None and length <= CHUNK_BYTES:
                async with asyncio.timeout(CLIENT_TIMEOUT_S):
                    return await content.readexactly(length), False
        body = content.read_nowait(CHUNK_BYTES)
    except (OSError, EOFError, *_BROKEN_BODY) as error:
        raise _refusal(error) from None
    if len(body) > limit:
        raise too_large(limit)
    return body, not content.at_eof()


async def upload(
    request: web.BaseRequest, link: Link, request_id: int, sent: int, limit: int
) -> None:
    """Send the rest of a body. Runs beside the response, until cancelled."""
    window = link.uploads[request_id] = Upload()
    content = request.content
    try:
        while not content.at_eof():
            if window.credit <= 0:
                await _wait_for_credit(request, window)
            most = min(window.credit, CHUNK_BYTES)
            if not (chunk := content.read_nowait(most)):
                async with asyncio.timeout(CLIENT_TIMEOUT_S):
                    chunk = await content.read(most)
            sent += len(chunk)
            if sent > limit:
                raise too_large(limit)
            window.credit -= len(chunk)
            link.channel.send(Chunk(request_id), chunk)
        link.channel.send(End(request_id))
        await asyncio.sleep(RESPONSE_TIMEOUT_S)  # the time to answer counts from here
        link.time_out(request_id)
    except Refusal as refusal:
        link.fail(request_id, refusal)
    except (OSError, *_BROKEN_BODY) as error:
        link.fail(request_id, _refusal(error))
    finally:
        del link.uploads[request_id]


async def _wait_for_credit(request: web.BaseRequest, window: Upload) -> None:
    deadline_s = monotonic() + RESPONSE_TIMEOUT_S
    while window.credit <= 0:
        if request.transport is None:
            raise client_gone()
        if monotonic() > deadline_s:
            raise no_response()
        window.credited.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HANG_UP_CHECK_S):
                await window.credited.wait()


def declared_length(head: wire.Response) -> int | None:
    for name, value in head.headers:
        if name.lower() == "content-length" and value.isdecimal() and len(value) < 19:
            return int(value)
    return None


async def download(
    request: web.BaseRequest, link: Link, head: wire.Response, first: bytes, rest: Download
) -> web.StreamResponse:
    """Write a response as it arrives."""
    response = web.StreamResponse(status=head.status, headers=head.headers)
    drop_framing(response.headers)
    response.content_length = length = declared_length(head)
    bodiless = request.method == "HEAD" or head.status in (204, 304)
    whole = bodiless
    try:
        await response.prepare(request)
        if not bodiless:
            written = await _relay(request, response, link, head.id, first, rest)
            whole = written is not None and length in (None, written)
    except ConnectionError:
        pass
    finally:
        link.fail(head.id, client_gone())  # nothing is left to give up on if it ended
        if not whole and request.transport is not None:
            request.transport.close()  # a proper ending would pass off a part as the whole
    return response


async def _relay(
    request: web.BaseRequest,
    response: web.StreamResponse,
    link: Link,
    request_id: int,
    first: bytes,
    rest: Download,
) -> int | None:
    """The bytes written, or None if either side broke off."""
    await response.write(first)
    written = len(first)
    while request.transport is not None:
        if rest.chunks.empty():
            try:
                async with asyncio.timeout(_HANG_UP_CHECK_S):
                    chunk = await rest.chunks.get()
            except TimeoutError:
                continue
        else:
            chunk = rest.chunks.get_nowait()
        if not chunk:
            return None if chunk is None else written
        await response.write(chunk)
        written += len(chunk)
        rest.unacknowledged -= len(chunk)
        link.channel.send(Credit(request_id, len(chunk)))
    return None
