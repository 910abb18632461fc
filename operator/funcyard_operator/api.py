"""The API server, in plain JSON.

kubernetes.aio brings the credentials and the transport. Its generated models stay unused: loading
them costs more memory than a thousand apps do.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import aiohttp
import msgspec
from kubernetes.aio.client.api_client import ApiClient
from prometheus_client import Counter

from funcyard_core.resources import API_VERSION, PLAN_LABEL

Json = dict[str, Any]

MANAGER_LABEL = "app.kubernetes.io/managed-by"
TIMEOUT_S = 20
RETRY_S = 2
# A watch that went silent is replaced within this time, and resumes where it was.
WATCH_S = 20
# The API server counts a page in objects, each of which may be 1.5 MB. So a listing begins with
# a short page, and goes by the size of what comes.
FIRST_PAGE_SIZE = 16
MAX_PAGE_SIZE = 256
MAX_PAGE_BYTES = 8 << 20
MAX_CONCURRENT_REQUESTS = 32

_REQUESTS = Counter(
    "funcyard_operator_api_requests", "Calls to the API server", ["method", "resource", "code"]
)


@dataclass(frozen=True)
class Kind:
    api_version: str
    plural: str
    # The objects of this kind that concern the operator.
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = f"namespaces/{namespace}" if namespace else ""
        parts = (root, self.api_version, scope, self.plural, name, subresource)
        return "/" + "/".join(filter(None, parts))

    def selectors(self) -> dict[str, object]:
        return {"labelSelector": self.labels, "fieldSelector": self.fields}


APPS = Kind(API_VERSION, "functionapps")
PLANS = Kind(API_VERSION, "functionplans")
PODS = Kind("v1", "pods", labels=f"{MANAGER_LABEL}=funcyard,{PLAN_LABEL}")
SECRETS = Kind("v1", "secrets")
CONFIG_MAPS = Kind("v1", "configmaps")
EVENTS = Kind("v1", "events")
SERVICES = Kind("v1", "services")
SERVICE_ACCOUNTS = Kind("v1", "serviceaccounts")
LEASES = Kind("coordination.k8s.io/v1", "leases")
TOKEN_REVIEWS = Kind("authentication.k8s.io/v1", "tokenreviews")


class ApiError(Exception):
    """With status 0 there was no answer, so a write may have happened."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _PageTooLarge(Exception):
    pass


class Api:
    def __init__(self, client: ApiClient, may_write: Callable[[], bool] = lambda: True) -> None:
        self._client = client
        self._may_write = may_write
        self._turns = asyncio.Semaphore(MAX_CONCURRENT_REQUESTS)

    async def get(self, kind: Kind, namespace: str, name: str) -> Json | None:
        try:
            return await self.request("GET", kind, namespace, name)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(self, kind: Kind, namespace: str = "") -> AsyncIterator[Json]:
        """One consistent listing, a page at a time."""
        size, token = FIRST_PAGE_SIZE, None
        while True:
            query = kind.selectors() | {"limit": size, "continue": token}
            data = bytearray()
            try:
                async with self._turns, self._open("GET", kind, namespace, query=query) as response:
                    async for chunk in response.content.iter_any():
                        data += chunk
                        if len(data) > MAX_PAGE_BYTES and size > 1:
                            raise _PageTooLarge
            except _PageTooLarge:
                size = max(1, size // 4)
                continue
            page = _decode(data)
            yield page | {"items": page["items"] or []}  # of metadata, an empty page has null
            if not (token := page["metadata"].get("continue")):
                return
            if len(data) < MAX_PAGE_BYTES // 4:
                size = min(size * 2, MAX_PAGE_SIZE)

    async def watch(self, kind: Kind, version: str) -> AsyncIterator[Json]:
        """The events after that version, in every namespace, for WATCH_S."""
        query = kind.selectors() | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": WATCH_S,
        }
        async with self._open("GET", kind, query=query, timeout_s=WATCH_S + 5) as response:
            rest = b""
            async for chunk in response.content.iter_any():  # readline refuses long lines
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(_decode, lines):
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
                    yield event

    async def request(
        self,
        method: str,
        kind: Kind,
        *where: str,
        body: Json | list[Json] | None = None,
        query: Mapping[str, object] | None = None,
    ) -> Json:
        """`where` is the namespace, the name and the subresource, as far as they are needed.

        A PATCH with a list is a JSON patch, and with an object a merge patch.
        """
        async with self._turns, self._open(method, kind, *where, body=body, query=query) as answer:
            return _decode(await answer.read())

    @contextlib.asynccontextmanager
    async def _open(
        self,
        method: str,
        kind: Kind,
        *where: str,
        body: Json | list[Json] | None = None,
        query: Mapping[str, object] | None = None,
        timeout_s: int = TIMEOUT_S,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response, still to be read. Any failure is an ApiError."""
        if method != "GET" and not self._may_write():
            raise ApiError(0, "This operator no longer leads.")
        content_type = accept = "application/json"
        if method == "PATCH":
            content_type = f"application/{'json' if isinstance(body, list) else 'merge'}-patch+json"
        if kind.metadata_only:
            suffix = "List" if query and "limit" in query else ""
            accept += f";as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1"
        prepared = await self._client.param_serialize(
            method,
            kind.path(*where),
            query_params=[item for item in (query or {}).items() if item[1]],
            header_params={"Accept": accept, "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        code: int | str = "none"
        try:
            answer = await self._client.call_api(*prepared, _request_timeout=timeout_s)
            async with answer.response as response:
                code = response.status
                if response.status >= 300:
                    refusal = _decode(await response.read(), response.status)
                    raise ApiError(response.status, refusal.get("message", response.reason))
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "timed out"
            raise ApiError(0, f"The API server did not answer: {cause}") from None
        finally:
            _REQUESTS.labels(method, kind.plural, code).inc()


def _decode(data: bytes | bytearray, status: int = 200) -> Json:
    try:
        return msgspec.json.decode(data, type=Json)
    except msgspec.DecodeError:
        raise ApiError(0, f"The API server answered {status}, not in JSON.") from None


def key_of(body: Json) -> str:
    return f"{body['metadata']['namespace']}/{body['metadata']['name']}"


def version_of(body: Json) -> int:
    """Within one resource type, versions are increasing integers."""
    return int(body["metadata"]["resourceVersion"])


def created_s(body: Json) -> float:
    return datetime.fromisoformat(body["metadata"]["creationTimestamp"]).timestamp()


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def owned_by(kind: str, name: str, uid: str) -> list[Json]:
    # `kubectl drain` refuses to evict a pod that has no controller.
    return [{"apiVersion": API_VERSION, "kind": kind, "name": name, "uid": uid, "controller": True}]
