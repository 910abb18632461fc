"""Tells the controller what exists on the cluster."""

import asyncio
import contextlib
import logging
from dataclasses import replace

from pydantic import ValidationError

from funcyard_controller.driver import Fleet, FunctionApp, Plan
from funcyard_core.imported import SETTINGS_LABEL
from funcyard_core.resources import APP_LABEL
from funcyard_kube.api import Api
from funcyard_kube.errors import ApiError
from funcyard_kube.objects import APPS, CONFIG_MAPS, PLANS, PODS, SECRETS, Json
from funcyard_operator import apps, imported, restoring
from funcyard_operator.accounts import Accounts
from funcyard_operator.app_secrets import AppSecrets
from funcyard_operator.apps import Entries, Ref
from funcyard_operator.mirror import Mirror
from funcyard_operator.named import NamedObjects
from funcyard_operator.pod_status import instance_from_pod

# A pod that we wrongly believe in takes room in its plan, so pods are listed more often.
POD_RELIST_S = 30
RELIST_S = 180

_log = logging.getLogger("funcyard.operator")


class Cluster:
    """Of all the cluster's Secrets and ConfigMaps, it reads only those that an app refers to."""

    fleet: Fleet

    def __init__(self, api: Api) -> None:
        self._api = api
        self._plans: dict[str, Plan] = {}
        self._apps: dict[str, FunctionApp] = {}
        self.pod_addresses: dict[str, str] = {}
        self._keys_marks: dict[str, str] = {}
        self._told: dict[str, FunctionApp] = {}
        self._to_tell: dict[str, None] = {}
        self._to_refit: set[str] = set()  # to be told even though the FunctionApp is the same
        self._has_news = asyncio.Event()
        self._named = {kind: NamedObjects(api, kind, self._note) for kind in (SECRETS, CONFIG_MAPS)}
        self.accounts = Accounts(api, self._account_changed)
        self.app_secrets = AppSecrets(api, self._named[SECRETS])
        self._marker = restoring.Marker(api, self.app_secrets)
        self.synced = asyncio.Event()
        mirrors = (
            Mirror(PLANS, self._plan_changed),
            Mirror(APPS, self._app_changed),
            Mirror(PODS, self._pod_changed),
        )
        self.mirrors = {mirror.kind: mirror for mirror in mirrors}

    def plan_uid(self, key: str) -> str:
        return self._plans[key].uid if key in self._plans else ""

    async def run(self, fleet: Fleet) -> None:
        """Give the fleet the whole picture, set `synced`, and keep the picture true."""
        self.fleet = fleet
        followers: list[NamedObjects | Accounts] = [*self._named.values(), self.accounts]
        async with asyncio.TaskGroup() as tasks:
            # Apps first, since they say which Secrets and ConfigMaps to read.
            for kind in (PLANS, APPS):
                await self.mirrors[kind].relist(self._api)
            await self._read_own_secrets()
            for follower in followers:
                tasks.create_task(follower.run())
            for follower in followers:
                await follower.synced()
            await self._tell_noted()
            await self.mirrors[PODS].relist(self._api)
            self.synced.set()
            for kind, mirror in self.mirrors.items():
                interval_s = POD_RELIST_S if kind is PODS else RELIST_S
                tasks.create_task(mirror.keep_true(self._api, interval_s))
            for kind in (imported.KEYS, imported.SETTINGS):
                tasks.create_task(imported.keep_imported(self._api, kind))
            tasks.create_task(self._marker.run())
            while await self._has_news.wait():
                await self._tell_noted()

    async def _read_own_secrets(self) -> None:
        """Those that funcyard made are most of what apps name. A listing saves a call for each."""
        with contextlib.suppress(ApiError):  # they are then read one by one
            for label in (APP_LABEL, SETTINGS_LABEL):
                async for page in self._api.pages(replace(SECRETS, labels=label)):
                    for body in page["items"]:
                        self._named[SECRETS].observe(body)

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
        if body is None or "deletionTimestamp" in body["metadata"]:
            if before is not None:
                del self._apps[key], self._keys_marks[key]
                self._set_refs(key, apps.refs(before), set())
                self._marker.forget(before)
                self._to_tell.pop(key, None)
                self._to_refit.discard(key)
            if self._told.pop(key, None):
                self.fleet.remove_app(key)
        elif _is_new(body, before) or restoring.keys_mark(body) != self._keys_marks[key]:
            app = self._apps[key] = apps.app_from_body(body)
            self._keys_marks[key] = restoring.keys_mark(body)
            self._set_refs(key, apps.refs(before) if before else set(), apps.refs(app))
            self._note(key)

    def _set_refs(self, key: str, old: set[Ref], new: set[Ref]) -> None:
        for ref in old - new:
            self._named[ref.kind].remove(ref.key, key)
        for ref in new - old:
            self._named[ref.kind].add(ref.key, key)

    def _entries(self, ref: Ref) -> Entries | None:
        return self._named[ref.kind].get(ref.key)

    def _account_changed(self, account: str) -> None:
        """The controller then works out its apps' pods anew, and replaces those that differ."""
        namespace = account.partition("/")[0]
        for key, app in self._told.items():
            if app.namespace == namespace:
                self._to_refit.add(key)
                self._note(key)

    def _note(self, key: str) -> None:
        self._to_tell[key] = None
        self._has_news.set()

    async def _tell_noted(self) -> None:
        """One app a turn of the event loop, since a thousand may name one large ConfigMap."""
        while self._to_tell:
            del self._to_tell[key := next(iter(self._to_tell))]
            try:
                self._tell(key)
            except Exception:  # one tenant's odd object must not stop the others
                _log.exception("Cannot take in the app %s", key)
            await asyncio.sleep(0)
        self._has_news.clear()

    def _tell(self, key: str) -> None:
        app, mark, told = self._apps[key], self._keys_marks[key], self._told.get(key)
        if not all(self._named[ref.kind].is_known(ref.key) for ref in apps.refs(app)):
            return
        waited = told is not None and apps.awaits_keys(told)
        app = apps.complete(app, self._entries, with_revisions=told is None or waited)
        if not app.keys and (problem := restoring.missing_keys(app, mark)):
            app = replace(app, problem=problem)
        if app.keys and restoring.needs_marking(app, mark, self._entries(apps.revisions_ref(app))):
            self._marker.request(app)
        if waited and not apps.awaits_keys(app):
            # The controller starts afresh, and so reads revisions that were restored meanwhile.
            self.fleet.remove_app(key)
        if told is None or _state(told) != _state(app) or key in self._to_refit:
            self._told[key] = app
            self._to_refit.discard(key)
            self.fleet.set_app(app)


def _state(app: FunctionApp) -> object:
    """What the controller must hear of when it changes."""
    return app.uid, app.generation, app.settings, app.keys, str(app.problem)


def _is_new(body: Json, before: FunctionApp | Plan | None) -> bool:
    """False for a change of status, labels or annotations alone."""
    return before is None or before.generation != body["metadata"]["generation"]
