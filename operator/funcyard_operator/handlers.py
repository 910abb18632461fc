"""kopf's part: it watches, and hands each event to a mirror."""

import asyncio
import dataclasses
import itertools
from collections.abc import Collection, Iterable
from typing import Any

import kopf

from funcyard_kube.api import FIRST_PAGE_SIZE, WATCH_S
from funcyard_kube.objects import Json
from funcyard_operator.mirror import Mirror


async def start_watching(mirrors: Iterable[Mirror], server: str) -> Collection[asyncio.Task[Any]]:
    """Start kopf and return its root tasks, none of which ends unless kopf has failed."""
    registry = kopf.OperatorRegistry()
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # it would need the right to watch CRDs
    settings.process.ultimate_exiting_timeout = None
    settings.queueing.idle_timeout = 0.5
    settings.watching.chunk_size = FIRST_PAGE_SIZE  # an app's inline files may be 1.5 MB
    settings.watching.connect_timeout = 5
    settings.watching.server_timeout = WATCH_S
    settings.watching.client_timeout = WATCH_S + 5
    settings.networking.request_timeout = 30
    settings.networking.error_backoffs = itertools.repeat(2)  # kopf exits when these run out

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.ConnectionInfo | None:
        account = kopf.login_with_service_account(settings=settings)
        return account and dataclasses.replace(account, server=server)

    for mirror in mirrors:
        _watch(mirror, registry, settings)
    return await kopf.spawn_tasks(
        registry=registry, settings=settings, clusterwide=True, standalone=True
    )


def _watch(
    mirror: Mirror, registry: kopf.OperatorRegistry, settings: kopf.OperatorSettings
) -> None:
    kind = mirror.kind
    group, _, version = kind.api_version.rpartition("/")
    if kind.labels:
        settings.watching.label_selectors[group, version, kind.plural] = kind.labels
    if kind.fields:
        settings.watching.field_selectors[group, version, kind.plural] = kind.fields

    # kopf neither retries an event handler nor reports a deletion that fell between two watches,
    # so each mirror also lists its kind from time to time.
    @kopf.on.event(group, version, kind.plural, id=kind.plural, registry=registry)
    async def changed(event: kopf.RawEvent, **_: Any) -> None:
        if event["type"] is None:  # from the listing with which kopf begins a watch
            mirror.relist_soon()
        body: Json = dict(event["object"])
        mirror.observe(body, deleted=event["type"] == "DELETED")
