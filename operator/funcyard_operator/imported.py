"""Keeps Kubernetes from deleting an app's keys and imported settings along with the app.

Earlier releases made the FunctionApp the owner of those Secrets. Owned ones still appear: after an
upgrade, from an older `funcyard` command, and when an old export is restored. The operator removes
the owner reference as soon as it sees one.

In a restore the owner no longer exists, so the garbage collector often deletes the Secret first.
A Secret that is deleted while it still has that owner is therefore made again, from the
deletion's event. One that the user deletes has lost its owner long before, and stays deleted.
"""

import asyncio
import contextlib
import logging
import math
import time
from dataclasses import replace

from funcyard_controller import stored_revisions
from funcyard_core import keys
from funcyard_core.imported import REPLACEABLE_ANNOTATION, SETTINGS_LABEL
from funcyard_core.resources import APP_LABEL
from funcyard_kube.api import RETRY_S, Api
from funcyard_kube.errors import ApiError
from funcyard_kube.objects import SECRETS, Json, Kind, key_of
from funcyard_operator.apps import owner_uid
from funcyard_operator.changes import changes

KEYS = replace(SECRETS, labels=APP_LABEL, fields=f"type!={stored_revisions.SECRET_TYPE}")
SETTINGS = replace(SECRETS, labels=SETTINGS_LABEL)
ATTEMPTS = 5
RELIST_AFTER_FAILURE_S = 60

_log = logging.getLogger("funcyard.operator")


async def keep_imported(api: Api, kind: Kind) -> None:
    """`kind` is KEYS or SETTINGS. Never ends."""
    while True:
        relist_s = math.inf
        async with contextlib.aclosing(changes(api, kind)) as stream:
            async for type_, body in stream:
                if is_owned_import(body) and not await _keep(api, body, type_ == "DELETED"):
                    relist_s = min(relist_s, time.monotonic() + RELIST_AFTER_FAILURE_S)
                if type_ == "BOOKMARK" and time.monotonic() > relist_s:
                    break


def is_owned_import(body: Json) -> bool:
    metadata = body.get("metadata", {})
    labels = metadata.get("labels", {})
    is_keys = metadata.get("name") == keys.secret_name(labels.get(APP_LABEL, ""))
    return (is_keys or SETTINGS_LABEL in labels) and bool(owner_uid(body))


def disowned(secret: Json) -> Json:
    metadata = dict(secret["metadata"])
    owners = metadata["ownerReferences"]
    metadata["ownerReferences"] = [owner for owner in owners if owner["kind"] != "FunctionApp"]
    if SETTINGS_LABEL in metadata["labels"]:
        mark = {REPLACEABLE_ANNOTATION: owner_uid(secret)}
        metadata["annotations"] = metadata.get("annotations", {}) | mark
    return secret | {"metadata": metadata}


async def _keep(api: Api, secret: Json, deleted: bool) -> bool:
    """False if the Secret could not be written."""
    # The event holds the only copy of a deleted Secret, so that is tried several times. A Secret
    # that still exists is found again by the next listing.
    for attempt in range(ATTEMPTS if deleted else 1):
        await asyncio.sleep(attempt * RETRY_S)
        try:
            await (_make_again if deleted else _replace)(api, disowned(secret))
        except ApiError as error:
            if error.status in (404, 409) and not deleted:
                return True  # it has changed or gone, and that event is on its way
            _log.warning("Cannot keep the Secret %s: %s", key_of(secret), error)
            if error.status in (403, 404):  # as when its whole namespace is being deleted
                break
        else:
            _log.info("The Secret %s now outlives its FunctionApp", key_of(secret))
            return True
    return False


async def _replace(api: Api, secret: Json) -> None:
    await api.request("PUT", SECRETS, *key_of(secret).split("/"), body=secret)


async def _make_again(api: Api, secret: Json) -> None:
    namespace, name = key_of(secret).split("/")
    present = await api.get(SECRETS, namespace, name)
    if present is None:
        kept = ("name", "labels", "annotations", "ownerReferences")
        metadata = {field: value for field, value in secret["metadata"].items() if field in kept}
        await api.request("POST", SECRETS, namespace, body=secret | {"metadata": metadata})
    elif not present.get("immutable"):
        # The app was restored meanwhile and given new keys. The old ones win: callers have them.
        await _replace(api, present | {"data": present.get("data", {}) | secret.get("data", {})})
