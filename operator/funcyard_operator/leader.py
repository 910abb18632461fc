"""Leader election through a Lease, and the label that sends hosts and FrontEnds to the leader."""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable

from funcyard_core.resources import LEADER_LABEL
from funcyard_kube.api import Api
from funcyard_kube.errors import ApiError
from funcyard_kube.objects import LEASES, PODS, Json, now

LEASE_NAME = "funcyard-operator"
# A leader stops acting HOLD_S after it sent its last good renewal, and a standby waits LEASE_S
# from when it saw that renewal. Each times itself, so their clocks need not agree.
LEASE_S = 10
HOLD_S = 8
RENEW_S = 2
POLL_S = 1

_log = logging.getLogger("funcyard.operator")


class Election:
    def __init__(
        self, api: Api, namespace: str, pod: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._api = api
        self._namespace = namespace
        self._pod = pod
        self._clock = clock
        self._held_until_s = 0.0
        self._seen: Json | None = None
        self._seen_s = 0.0
        self.in_contact = False

    def leads(self) -> bool:
        return self._clock() < self._held_until_s

    async def win(self) -> None:
        labelled = True  # by an earlier process in this pod, for all we know
        while not await self._claim():
            if labelled:
                with contextlib.suppress(ApiError):
                    await self._label(self._pod, None)
                    labelled = False
            await asyncio.sleep(POLL_S)

    async def hold(self) -> None:
        """Returns once this process may no longer act."""
        wait_s = RENEW_S
        while True:
            await asyncio.sleep(min(wait_s, max(0, self._held_until_s - self._clock())))
            if not self.leads():
                return
            try:
                async with asyncio.timeout(self._held_until_s - self._clock()):
                    wait_s = RENEW_S if await self._claim() else POLL_S
            except TimeoutError:
                return

    async def release(self) -> None:
        """Let a standby take over at once. Call it only when nothing else acts any more."""
        led, self._held_until_s = self.leads(), 0
        if led:
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(RENEW_S):
                    await self._label(self._pod, None)
                    test = {"op": "test", "path": "/spec/holderIdentity", "value": self._pod}
                    patch = [test, test | {"op": "replace", "value": ""}]
                    await self._api.request(
                        "PATCH", LEASES, self._namespace, LEASE_NAME, body=patch
                    )

    async def announce(self) -> None:
        """Keep the controller's Service selecting this pod, and no other."""
        labelled = dataclasses.replace(PODS, labels=LEADER_LABEL)
        while self.leads():
            try:
                pages = self._api.pages(labelled, self._namespace)
                names = {pod["metadata"]["name"] async for page in pages for pod in page["items"]}
                for name in names ^ {self._pod}:
                    await self._label(name, "true" if name == self._pod else None)
            except ApiError as error:
                _log.warning("Cannot label the leader's pod: %s", error)
                await asyncio.sleep(POLL_S)
            else:
                await asyncio.sleep(LEASE_S)

    async def _label(self, pod: str, value: str | None) -> None:
        patch = {"metadata": {"labels": {LEADER_LABEL: value}}}
        await self._api.request("PATCH", PODS, self._namespace, pod, body=patch)

    async def _claim(self) -> bool:
        try:
            # One slow call must leave time for another before the hold ends.
            async with asyncio.timeout(HOLD_S / 2):
                lease = await self._api.get(LEASES, self._namespace, LEASE_NAME)
                self.in_contact = True
                return self._is_free(lease) and await self._write(lease)
        except (ApiError, TimeoutError) as error:
            if getattr(error, "status", 0) != 409:  # the other replica was quicker
                _log.warning("Cannot read or write the Lease: %s", str(error) or "timed out")
            return False

    def _is_free(self, lease: Json | None) -> bool:
        spec = (lease or {}).get("spec", {})
        if spec.get("holderIdentity") == self._pod:
            self._seen, self._seen_s = spec, self._clock()
            return True
        if lease is None:
            # If someone deleted it, its holder is still at work and will make it again.
            return self._seen is None or self.leads() or self._clock() - self._seen_s >= LEASE_S
        self._held_until_s = 0
        if spec != self._seen:
            self._seen, self._seen_s = spec, self._clock()
        return not spec.get("holderIdentity") or self._clock() - self._seen_s >= LEASE_S

    async def _write(self, lease: Json | None) -> bool:
        sent_s = self._clock()
        body = lease or {"metadata": {"name": LEASE_NAME}}
        spec = body.get("spec", {}) | {"leaseDurationSeconds": LEASE_S, "renewTime": now()}
        if spec.get("holderIdentity") != self._pod:
            spec |= {
                "holderIdentity": self._pod,
                "acquireTime": now(),
                "leaseTransitions": spec.get("leaseTransitions", -1) + 1,
            }
        method, name = ("PUT", LEASE_NAME) if lease else ("POST", "")
        await self._api.request(method, LEASES, self._namespace, name, body=body | {"spec": spec})
        self._seen, self._seen_s = spec, self._clock()
        self._held_until_s = sent_s + HOLD_S
        return True
