"""Follows one kind of object: a listing, and then a watch that begins where the listing ended.

kopf does this for apps, plans and pods. It cannot ask for metadata alone, nor bound a page in
bytes. Secrets, ConfigMaps and service accounts need both, since most belong to other software.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator
from typing import NamedTuple

from funcyard_kube.api import RETRY_S, Api
from funcyard_kube.errors import ApiError
from funcyard_kube.objects import Json, Kind

# The start and the end of a listing. They have no object, unlike a watch's own types of event:
# ADDED, MODIFIED, DELETED and BOOKMARK.
LISTING, LISTED = "LISTING", "LISTED"

_log = logging.getLogger("funcyard.operator")


class Change(NamedTuple):
    type: str
    body: Json


async def changes(api: Api, kind: Kind) -> AsyncGenerator[Change]:
    """Never ends. After a gap it lists again, and what that listing lacks has been deleted."""
    version = ""
    while True:
        try:
            if not version:
                yield Change(LISTING, {})
                async for page in api.pages(kind):
                    for body in page["items"]:
                        yield Change("ADDED", body)
                version = page["metadata"]["resourceVersion"]
                yield Change(LISTED, {})
            async for event in api.watch(kind, version):
                version = event["object"]["metadata"]["resourceVersion"]
                yield Change(event["type"], event["object"])
        except ApiError as error:
            if error.status == 410:  # the API server has forgotten that version
                version = ""
            else:
                _log.warning("Cannot follow %s: %s", kind.plural, error)
            await asyncio.sleep(RETRY_S)
