"""Reads, writes, lists and watches objects, for the services that run in the cluster."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Mapping

import aiohttp
import msgspec

from funcyard_kube.client import Client, check, encode_body, retry_when_busy
from funcyard_kube.errors import ApiError
from funcyard_kube.objects import Json, Kind

TIMEOUT_S = 20
# How long callers wait after a failure before they try again.
RETRY_S = 2
# Each watch ends after this time and is resumed, so a connection that went silent is replaced.
WATCH_S = 20
# The API server limits a page by its number of objects, and one object may be 1.5 MB. So a listing
# begins with a short page, and sizes each later page by the bytes of the one before.
FIRST_PAGE_SIZE = 16
MAX_PAGE_SIZE = 256
MAX_PAGE_BYTES = 8 << 20
MAX_CONCURRENT_REQUESTS = 32


class _PageTooLarge(Exception):
    pass


class Api:
    """The API server's objects, as plain JSON. Every failure is an ApiError.

    Each Api limits its own concurrent requests, so two on one Client do not wait for each other.
    `may_write` is asked just before each write is sent. `on_request` is told each request's method,
    kind and status, which is None if no answer came.
    """

    def __init__(
        self,
        client: Client,
        *,
        timeout_s: float = TIMEOUT_S,
        may_write: Callable[[], bool] = lambda: True,
        on_request: Callable[[str, Kind, int | None], None] = lambda *_: None,
    ) -> None:
        self._client = client
        self._timeout_s = timeout_s
        self._may_write = may_write
        self._on_request = on_request
        self._limit = asyncio.Semaphore(MAX_CONCURRENT_REQUESTS)

    async def get(self, kind: Kind, namespace: str, name: str) -> Json | None:
        try:
            return await self.request("GET", kind, namespace, name)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def request(
        self,
        method: str,
        kind: Kind,
        *where: str,
        body: Json | list[Json] | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Json:
        """`where` is the namespace, the name and the subresource, as far as they are needed.

        A PATCH with a list is a JSON patch, and with an object a merge patch.
        """

        async def attempt() -> Json:
            async with self._limit, self._open(method, kind, *where, body=body, query=query) as got:
                return _decode(await got.read())

        return await retry_when_busy(attempt)

    async def pages(self, kind: Kind, namespace: str = "") -> AsyncIterator[Json]:
        """One consistent listing, a page at a time."""
        size, token = FIRST_PAGE_SIZE, ""
        while True:
            try:
                data = await retry_when_busy(
                    functools.partial(self._read_page, kind, namespace, size, token)
                )
            except _PageTooLarge:
                size = max(1, size // 4)
                continue
            page = _decode(data)
            yield page | {"items": page["items"] or []}  # an empty page of metadata has null
            if not (token := page["metadata"].get("continue")):
                return
            if len(data) < MAX_PAGE_BYTES // 4:
                size = min(size * 2, MAX_PAGE_SIZE)

    async def _read_page(self, kind: Kind, namespace: str, size: int, token: str) -> bytearray:
        query = kind.selectors() | {"limit": str(size), "continue": token}
        data = bytearray()
        async with self._limit, self._open("GET", kind, namespace, query=query) as response:
            async for chunk in response.content.iter_any():
                data += chunk
                if len(data) > MAX_PAGE_BYTES and size > 1:
                    raise _PageTooLarge
        return data

    async def watch(self, kind: Kind, version: str) -> AsyncIterator[Json]:
        """The events after that version, in every namespace, for WATCH_S."""
        query = kind.selectors() | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(WATCH_S),
        }
        async with self._open("GET", kind, query=query, timeout_s=WATCH_S + 5) as response:
            rest = b""
            async for chunk in response.content.iter_any():  # readline refuses long lines
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(_decode, lines):
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
                    yield event

    @contextlib.asynccontextmanager
    async def _open(
        self,
        method: str,
        kind: Kind,
        *where: str,
        body: Json | list[Json] | None = None,
        query: Mapping[str, str] | None = None,
        timeout_s: float | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response, whose body is still to be read."""
        if method != "GET" and not self._may_write():
            raise ApiError(0, "This process no longer leads, so it may not write.")
        params = {name: value for name, value in (query or {}).items() if value}
        accept = "application/json"
        if kind.metadata_only:
            suffix = "List" if "limit" in params else ""
            accept += f";as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1"
        content_type, data = encode_body(method, body)
        status = None
        try:
            async with self._client.open(
                method,
                kind.path(*where),
                params=params,
                headers={"Accept": accept, "Content-Type": content_type},
                data=data,
                timeout=aiohttp.ClientTimeout(total=timeout_s or self._timeout_s),
            ) as response:
                status = response.status
                # Only the API server's 429 is plain text. Any other such refusal comes from a proxy
                # or an unserved path, and its 404 does not mean that the object is absent.
                if status >= 300 and status != 429 and response.content_type != "application/json":
                    raise ApiError(0, f"The API server answered {status}, not in JSON.")
                await check(response)
                yield response
        finally:
            self._on_request(method, kind, status)


def _decode(data: bytes | bytearray) -> Json:
    try:
        return msgspec.json.decode(data, type=Json)
    except msgspec.DecodeError:
        raise ApiError(0, "The API server's answer is not JSON.") from None
