"""Posts Kubernetes Events in the background. A repeat raises the first one's count."""

import asyncio
import contextlib
import logging

from funcyard_controller.driver import FunctionApp
from funcyard_core.redaction import redact
from funcyard_core.resources import API_VERSION
from funcyard_kube.api import Api
from funcyard_kube.errors import ApiError
from funcyard_kube.objects import EVENTS, Json, now

MAX_WAITING = 1000
MAX_REMEMBERED = 1000

_log = logging.getLogger("funcyard.operator")


class Events:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._waiting: asyncio.Queue[Json] = asyncio.Queue(MAX_WAITING)
        self._posted: dict[
            tuple[str, str, str], tuple[str, int]
        ] = {}  # each Event's name and count

    def record(self, app: FunctionApp, reason: str, message: str, *, warning: bool = False) -> None:
        event = {
            "metadata": {"generateName": f"{app.name}-"},
            "involvedObject": {
                "apiVersion": API_VERSION,
                "kind": "FunctionApp",
                "namespace": app.namespace,
                "name": app.name,
                "uid": app.uid,
            },
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": redact(message)[:1024],
            "source": {"component": "funcyard-operator"},
            "firstTimestamp": now(),
            "lastTimestamp": now(),
            "count": 1,
        }
        with contextlib.suppress(asyncio.QueueFull):
            self._waiting.put_nowait(event)

    async def run(self) -> None:
        while True:
            event = await self._waiting.get()
            try:
                await self._post(event)
            except ApiError as error:
                _log.debug("An event was not posted: %s", error)

    async def _post(self, event: Json) -> None:
        app = event["involvedObject"]
        key = (app["uid"], event["reason"], event["message"])
        name, count = self._posted.pop(key, ("", 0))
        posted = None
        if name:
            patch = {"count": count + 1, "lastTimestamp": event["lastTimestamp"]}
            with contextlib.suppress(ApiError):  # events expire
                posted = await self._api.request(
                    "PATCH", EVENTS, app["namespace"], name, body=patch
                )
        posted = posted or await self._api.request("POST", EVENTS, app["namespace"], body=event)
        self._posted[key] = (posted["metadata"]["name"], posted["count"])
        if len(self._posted) > MAX_REMEMBERED:
            del self._posted[next(iter(self._posted))]
