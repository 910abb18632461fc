"""The Kubernetes side of leader election: the Lease object, and the label on the leader's pod."""

import asyncio
import contextlib
import dataclasses
import logging

from funcyard_core.resources import LEADER_LABEL
from funcyard_kube.api import Api
from funcyard_kube.errors import ApiError
from funcyard_kube.objects import LEASES, PODS, Json, now
from funcyard_operator.election import LEASE_S, POLL_S, RELEASE_TIMEOUT_S, Lease

LEASE_NAME = "funcyard-operator"

_LABELLED_PODS = dataclasses.replace(PODS, labels=LEADER_LABEL)

_log = logging.getLogger("funcyard.operator")


class ApiLeaseStore:
    """The LeaseStore on a cluster. The API server refuses a PUT of an outdated object."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace

    async def read(self) -> Lease | None:
        body = await self._api.get(LEASES, self._namespace, LEASE_NAME)
        return _lease(body) if body else None

    async def swap(self, before: Lease | None, holder: str) -> Lease:
        body: Json = before.body if before else {"metadata": {"name": LEASE_NAME}}
        spec: Json = body.get("spec", {})
        if holder not in ("", spec.get("holderIdentity")):
            transitions = spec.get("leaseTransitions", -1) + 1
            spec = spec | {"acquireTime": now(), "leaseTransitions": transitions}
        # A new renewTime makes each renewal a change, and so gives the Lease a new version.
        spec = spec | {
            "holderIdentity": holder,
            "leaseDurationSeconds": LEASE_S,
            "renewTime": now(),
        }
        method, name = ("PUT", LEASE_NAME) if before else ("POST", "")
        body = body | {"spec": spec}
        return _lease(await self._api.request(method, LEASES, self._namespace, name, body=body))


def _lease(body: Json) -> Lease:
    holder = body.get("spec", {}).get("holderIdentity", "")
    return Lease(holder, body["metadata"]["resourceVersion"], body)


class LeaderLabel:
    """The label that the controller's Service selects, so that callers reach only the leader."""

    def __init__(self, api: Api, namespace: str, pod: str) -> None:
        self._api = api
        self._namespace = namespace
        self._pod = pod

    async def keep(self) -> None:
        """Keep the label on this pod and off every other. The leader runs this until cancelled."""
        while True:
            try:
                pages = self._api.pages(_LABELLED_PODS, self._namespace)
                names = {pod["metadata"]["name"] async for page in pages for pod in page["items"]}
                if self._pod not in names:
                    await self._set(self._pod, "true")
                for name in names - {self._pod}:
                    await self._set(name, None)
            except ApiError as error:
                _log.warning("Cannot label the leader's pod: %s", error)
                await asyncio.sleep(POLL_S)
            else:
                await asyncio.sleep(LEASE_S)

    async def remove(self) -> bool:
        """Take the label off this pod. False if that failed or took too long."""
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(RELEASE_TIMEOUT_S):
                await self._set(self._pod, None)
                return True
        return False

    async def remove_stale(self) -> None:
        """Take off a label that an earlier process in this pod may have left. For a standby."""
        # A restarted leader wins again within this time, and then cancels this and keeps its label.
        await asyncio.sleep(POLL_S / 2)
        while not await self.remove():
            await asyncio.sleep(POLL_S)

    async def _set(self, pod: str, value: str | None) -> None:
        patch = {"metadata": {"labels": {LEADER_LABEL: value}}}
        await self._api.request("PATCH", PODS, self._namespace, pod, body=patch)
