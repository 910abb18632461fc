"""What the store asks the API server. It reads no Secret and changes nothing."""

import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import aiohttp

from funcyard_packages import ticket

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_AUDIENCE = "funcyard"
_APP_LABEL = "funcyard.io/app"
_METADATA_ONLY = "application/json;as={};g=meta.k8s.io;v=v1"


class ClusterUnavailable(Exception):
    pass


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    uid: str


@dataclass(frozen=True)
class App:
    proof: str = ""
    # None while the status lags the spec, so that what a rollback needs is not known.
    needs: frozenset[str] | None = frozenset()


class Cluster(Protocol):
    async def identify(self, token: str) -> Pod | None: ...

    async def app_of(self, pod: Pod) -> str | None:
        """The name of the app that the pod runs, "" for a placeholder, None if it has gone."""

    async def app(self, namespace: str, name: str) -> App | None: ...

    async def architectures(self) -> list[str]: ...


class ApiServer:
    """Four plain requests, for which the Kubernetes library would double the store's memory."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
        self._url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        self._session = session
        self._tls = ssl.create_default_context(cafile=_SERVICE_ACCOUNT / "ca.crt")
        # Python 3.13 asks for extensions that many clusters' authorities lack.
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT

    async def identify(self, token: str) -> Pod | None:
        review = await self._ask(
            "/apis/authentication.k8s.io/v1/tokenreviews",
            body={"spec": {"token": token, "audiences": [_AUDIENCE]}},
        )
        status = review.get("status", {})
        if not status.get("authenticated") or _AUDIENCE not in status.get("audiences", ()):
            return None
        extra = status["user"].get("extra", {})
        match (
            status["user"]["username"].split(":"),
            extra.get("authentication.kubernetes.io/pod-name"),
            extra.get("authentication.kubernetes.io/pod-uid"),
        ):
            case ["system", "serviceaccount", namespace, _], [name], [uid]:
                return Pod(namespace, name, uid)
        return None

    async def app_of(self, pod: Pod) -> str | None:
        found = await self._ask(
            f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}",
            accept=_METADATA_ONLY.format("PartialObjectMetadata"),
        )
        if not found or found["metadata"]["uid"] != pod.uid:
            return None
        return str(found["metadata"].get("labels", {}).get(_APP_LABEL, ""))

    async def app(self, namespace: str, name: str) -> App | None:
        found = await self._ask(
            f"/apis/funcyard.io/v1alpha1/namespaces/{namespace}/functionapps/{name}"
        )
        return app_from(found) if found else None

    async def architectures(self) -> list[str]:
        present = []
        for name in ("amd64", "arm64"):
            nodes = await self._ask(
                f"/api/v1/nodes?limit=1&labelSelector=kubernetes.io/arch={name}",
                accept=_METADATA_ONLY.format("PartialObjectMetadataList"),
            )
            present += [name] if nodes.get("items") else []
        return present

    async def _ask(
        self, path: str, *, body: object = None, accept: str = "application/json"
    ) -> dict[str, Any]:
        """Empty if there is no such object."""
        token = (_SERVICE_ACCOUNT / "token").read_text()  # the kubelet renews it
        try:
            async with self._session.request(
                "POST" if body else "GET",
                self._url + path,
                json=body,
                headers={"Authorization": f"Bearer {token}", "Accept": accept},
                ssl=self._tls,
                timeout=aiohttp.ClientTimeout(total=10),
            ) as response:
                if response.status == 404:
                    return {}
                response.raise_for_status()
                return dict(await response.json())
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ClusterUnavailable(str(error) or "it timed out") from None


def app_from(resource: Mapping[str, Any]) -> App:
    metadata, status = resource["metadata"], resource.get("status", {})
    digests = [resource["spec"]["package"].get("stored", ""), *status.get("storedPackages", ())]
    current = status.get("observedGeneration") == metadata["generation"]
    return App(
        proof=metadata.get("annotations", {}).get(ticket.ANNOTATION, ""),
        needs=frozenset(digest.lower() for digest in digests if digest) if current else None,
    )
