"""Tells the controller what exists on the cluster."""

import asyncio
import logging
from functools import partial

from pydantic import ValidationError

from funcyard_core.controller.driver import App, Fleet, Plan
from funcyard_core.service import spawn
from funcyard_operator import apps
from funcyard_operator.api import APPS, CONFIG_MAPS, PLANS, PODS, SECRETS, Api, ApiError, Json, Kind
from funcyard_operator.apps import Entries, Ref
from funcyard_operator.mirror import RETRY_S, Mirror
from funcyard_operator.pod_status import instance_from_pod

# A pod that we wrongly believe in takes room in its plan, so pods are listed more often.
POD_RELIST_S = 30
RELIST_S = 180

_log = logging.getLogger("funcyard.operator")


class Cluster:
    """Of all the cluster's Secrets and ConfigMaps, it keeps only those that an app refers to."""

    fleet: Fleet

    def __init__(self, api: Api) -> None:
        self._api = api
        self._plans: dict[str, Plan] = {}
        self._apps: dict[str, App] = {}
        self.pod_addresses: dict[str, str] = {}
        self._told: dict[str, object] = {}
        self._users: dict[Ref, set[str]] = {}
        self._entries: dict[Ref, Entries] = {}
        self._fetching: dict[Ref, asyncio.Task[None]] = {}
        self._synced = False
        # In the order of the first listing: apps say which Secrets and ConfigMaps to keep.
        mirrors = (
            Mirror(PLANS, self._plan_changed),
            Mirror(APPS, self._app_changed),
            Mirror(SECRETS, partial(self._entries_changed, SECRETS)),
            Mirror(CONFIG_MAPS, partial(self._entries_changed, CONFIG_MAPS)),
            Mirror(PODS, self._pod_changed),
        )
        self.mirrors = {mirror.kind: mirror for mirror in mirrors}

    def plan_uid(self, key: str) -> str:
        return self._plans[key].uid if key in self._plans else ""

    async def sync(self, fleet: Fleet) -> None:
        """Give the fleet the whole picture, from one listing of each kind."""
        self.fleet = fleet
        for mirror in self.mirrors.values():
            await mirror.relist(self._api)
        self._synced = True
        for key in self._apps:
            self._tell(key)

    async def keep_true(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for kind, mirror in self.mirrors.items():
                interval_s = POD_RELIST_S if kind is PODS else RELIST_S
                tasks.create_task(mirror.keep_true(self._api, interval_s))

    def _pod_changed(self, key: str, body: Json | None) -> None:
        if body is None:
            self.pod_addresses.pop(key, None)
            self.fleet.remove_instance(key)
        else:
            self.pod_addresses[key] = body.get("status", {}).get("podIP", "")
            self.fleet.set_instance(instance_from_pod(body))

    def _plan_changed(self, key: str, body: Json | None) -> None:
        if body is None or "deletionTimestamp" in body["metadata"]:
            if self._plans.pop(key, None):
                self.fleet.remove_plan(key)
        elif _is_new(body, self._plans.get(key)):
            try:
                self._plans[key] = apps.plan_from_body(body)
            except ValidationError as error:
                _log.error("The FunctionPlan %s does not fit this release: %s", key, error)
            else:
                self.fleet.set_plan(self._plans[key])

    def _app_changed(self, key: str, body: Json | None) -> None:
        before = self._apps.get(key)
        old = apps.refs(before) if before else set()
        if body is None or "deletionTimestamp" in body["metadata"]:
            self._apps.pop(key, None)
            self._release(old, key)
            if self._told.pop(key, None):
                self.fleet.remove_app(key)
        elif _is_new(body, before):
            app = self._apps[key] = apps.app_from_body(body)
            new = apps.refs(app)
            self._release(old - new, key)
            for ref in new - old:
                self._want(ref, key, surely=ref in apps.settings_refs(app))
            self._tell(key)

    def _want(self, ref: Ref, key: str, *, surely: bool) -> None:
        """With `surely`, ask even if the watch has not shown it: it may have come with the app."""
        first = ref not in self._users
        self._users.setdefault(ref, set()).add(key)
        exists = surely or self.mirrors[ref.kind].uid(ref.key)
        if first and self._synced and exists and ref not in self._fetching:
            self._fetching[ref] = spawn(self._fetch(ref))

    def _release(self, refs: set[Ref], key: str) -> None:
        for ref in refs:
            self._users[ref].discard(key)
            if not self._users[ref]:
                del self._users[ref]
                self._entries.pop(ref, None)

    async def _fetch(self, ref: Ref) -> None:
        mirror = self.mirrors[ref.kind]
        while ref in self._users and ref not in self._entries:
            try:
                body = await self._api.get(ref.kind, *ref.key.split("/"))
            except ApiError as error:
                _log.warning("Cannot read %s %s: %s", ref.kind.plural, ref.key, error)
                await asyncio.sleep(RETRY_S)
                continue
            if body is not None:
                mirror.observe(body, again=True)
            if body is None or not mirror.uid(ref.key):
                break
        del self._fetching[ref]
        for key in self._users.get(ref, ()):
            self._tell(key)

    def _entries_changed(self, kind: Kind, key: str, body: Json | None) -> None:
        ref = Ref(kind, key)
        if ref not in self._users:
            return
        if body is None:
            self._entries.pop(ref, None)
        else:
            self._entries[ref] = Entries.of(kind, body)
        for user in self._users[ref]:
            self._tell(user)

    def _tell(self, key: str) -> None:
        if not self._synced or not self._fetching.keys().isdisjoint(apps.refs(self._apps[key])):
            return
        app = apps.complete(self._apps[key], self._entries.get)
        state = (app.uid, app.generation, app.settings, app.keys, str(app.problem))
        if self._told.get(key) != state:
            self._told[key] = state
            self.fleet.set_app(app)


def _is_new(body: Json, before: App | Plan | None) -> bool:
    """False for a change of status, labels or annotations alone."""
    return before is None or before.generation != body["metadata"]["generation"]
