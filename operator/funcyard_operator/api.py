"""The API server, in plain JSON.

kubernetes.aio brings the credentials and the transport. Its generated models stay unused: loading
them costs more memory than a thousand apps do.
"""

import asyncio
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
PAGE_SIZE = 250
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

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = f"namespaces/{namespace}" if namespace else ""
        parts = (root, self.api_version, scope, self.plural, name, subresource)
        return "/" + "/".join(filter(None, parts))


APPS = Kind(API_VERSION, "functionapps")
PLANS = Kind(API_VERSION, "functionplans")
PODS = Kind("v1", "pods", labels=f"{MANAGER_LABEL}=funcyard,{PLAN_LABEL}")
SECRETS = Kind("v1", "secrets", fields="type!=helm.sh/release.v1")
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
        query = {"limit": PAGE_SIZE, "labelSelector": kind.labels, "fieldSelector": kind.fields}
        while True:
            page = await self.request("GET", kind, namespace, query=query)
            yield page
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    async def request(
        self,
        method: str,
        kind: Kind,
        namespace: str = "",
        name: str = "",
        subresource: str = "",
        *,
        body: Json | list[Json] | None = None,
        query: Mapping[str, object] | None = None,
    ) -> Json:
        """A PATCH with a list is a JSON patch, and with an object a merge patch."""
        content_type = "application/json"
        if method == "PATCH":
            content_type = f"application/{'json' if isinstance(body, list) else 'merge'}-patch+json"
        async with self._turns:
            if method != "GET" and not self._may_write():
                raise ApiError(0, "This operator no longer leads.")
            prepared = await self._client.param_serialize(
                method,
                kind.path(namespace, name, subresource),
                query_params=[item for item in (query or {}).items() if item[1]],
                header_params={"Accept": "application/json", "Content-Type": content_type},
                body=body,
                auth_settings=["BearerToken"],
            )
            try:
                response = await self._client.call_api(*prepared, _request_timeout=TIMEOUT_S)
                data: bytes = await response.read()  # type: ignore[no-untyped-call]
            except (aiohttp.ClientError, TimeoutError) as error:
                _REQUESTS.labels(method, kind.plural, "none").inc()
                cause = str(error) or "timed out"
                raise ApiError(0, f"The API server did not answer: {cause}") from None
        _REQUESTS.labels(method, kind.plural, response.status).inc()
        try:
            answer = msgspec.json.decode(data, type=Json)
        except msgspec.DecodeError:
            raise ApiError(0, f"The API server answered {response.status}, not in JSON.") from None
        if response.status >= 300:
            raise ApiError(response.status, answer.get("message", response.reason))
        return answer


def key_of(body: Json) -> str:
    return f"{body['metadata']['namespace']}/{body['metadata']['name']}"


def created_s(body: Json) -> float:
    return datetime.fromisoformat(body["metadata"]["creationTimestamp"]).timestamp()


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def owned_by(kind: str, name: str, uid: str) -> list[Json]:
    # `kubectl drain` refuses to evict a pod that has no controller.
    return [{"apiVersion": API_VERSION, "kind": kind, "name": name, "uid": uid, "controller": True}]
