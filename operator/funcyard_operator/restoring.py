"""Makes an export of a FunctionApp safe to restore, in whatever order its objects are applied.

An app that has keys gets an annotation, its mark, with its name and uid. An export keeps the
mark, but the restored app has another uid. Such an app waits for its keys instead of being given
new ones, with which it would be Ready and yet refuse every caller.

A restored Secret of revisions has no owner. The app is made its owner, so that both go together.
"""

import asyncio
import logging

from funcyard_controller import stored_revisions
from funcyard_controller.driver import FunctionApp, Problem
from funcyard_core import keys
from funcyard_core.reasons import Reason
from funcyard_core.resources import GROUP
from funcyard_kube.api import RETRY_S, Api
from funcyard_kube.errors import ApiError
from funcyard_kube.objects import APPS, Json
from funcyard_operator.app_secrets import AppSecrets
from funcyard_operator.apps import Entries

KEYS_ANNOTATION = f"{GROUP}/has-keys"

_log = logging.getLogger("funcyard.operator")


def keys_mark(body: Json) -> str:
    return str(body["metadata"].get("annotations", {}).get(KEYS_ANNOTATION, ""))


def own_mark(app: FunctionApp) -> str:
    return f"{app.name}/{app.uid}"


def needs_marking(app: FunctionApp, mark: str, stored: Entries | None) -> bool:
    """Whether an app that has keys lacks its mark, or does not own `stored`, its revisions."""
    unowned = (
        stored is not None and stored.type == stored_revisions.SECRET_TYPE and not stored.owner_uid
    )
    return unowned or mark != own_mark(app)


def missing_keys(app: FunctionApp, mark: str) -> Problem | None:
    """The Problem of an app without keys, if it was restored. A renamed copy gets new keys."""
    if mark == own_mark(app) or not mark.startswith(f"{app.name}/"):
        return None
    return Problem(
        Reason.KEYS_MISSING,
        f"The app was restored from an export, but its Secret {keys.secret_name(app.name)} was "
        "not. Restore that too or, for new keys, run `kubectl annotate functionapp "
        f"{app.name} -n {app.namespace} {KEYS_ANNOTATION}-`.",
    )


class Marker:
    """Writes the annotation and the owner in the background, one app at a time."""

    def __init__(self, api: Api, secrets: AppSecrets) -> None:
        self._api = api
        self._secrets = secrets
        self._waiting: dict[str, FunctionApp] = {}  # by uid
        self._woken = asyncio.Event()

    def request(self, app: FunctionApp) -> None:
        self._waiting[app.uid] = app
        self._woken.set()

    def forget(self, app: FunctionApp) -> None:
        self._waiting.pop(app.uid, None)

    async def run(self) -> None:
        while await self._woken.wait():
            self._woken.clear()
            for uid in list(self._waiting):
                if (app := self._waiting.get(uid)) and await self._mark(app):
                    self.forget(app)
            if self._waiting and not self._woken.is_set():
                await asyncio.sleep(5 * RETRY_S)
                self._woken.set()

    async def _mark(self, app: FunctionApp) -> bool:
        """False if it should be tried again."""
        # A uid cannot be changed, so the patch fails on a newer app of the same name.
        patch = {"metadata": {"uid": app.uid, "annotations": {KEYS_ANNOTATION: own_mark(app)}}}
        try:
            await self._api.request("PATCH", APPS, app.namespace, app.name, body=patch)
            await self._secrets.adopt_revisions(app)
        except ApiError as error:
            if error.status == 404:
                return True
            _log.warning("Cannot mark the app %s/%s: %s", app.namespace, app.name, error)
            return False
        return True
