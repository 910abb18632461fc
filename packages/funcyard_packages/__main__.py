"""`python -m funcyard_packages`, configured by the chart through the environment."""

import asyncio
import logging
import os
import time

import aiohttp
import uvloop
from aiohttp import web
from obstore.exceptions import BaseError as StorageError
from prometheus_client import Counter, Gauge

from funcyard_core.redaction import redact
from funcyard_core.server_header import hide_server_software
from funcyard_core.service import configure_logging, serve_diagnostics, spawn, stop_signal
from funcyard_packages.cluster import ApiServer, Cluster, ClusterUnavailable
from funcyard_packages.server import Server
from funcyard_packages.storage import DAY_S, PackageStorage, open_storage

logger = logging.getLogger("funcyard.packages")

_COLLECT_EVERY_S = 1800
_SHUTDOWN_DELAY_S = 2
_SHUTDOWN_S = 25

STORED = Gauge("funcyard_packages_stored_bytes", "Size of all packages at the last collection")
COLLECTED = Counter("funcyard_packages_collected", "Packages deleted because no app needs them")


async def collect_forever(shelf: PackageStorage, cluster: Cluster) -> None:
    while True:
        try:
            deleted, size = await shelf.collect(cluster, time.time())
            COLLECTED.inc(deleted)
            STORED.set(size)
            if deleted:
                logger.info("Deleted %d packages that no app needs", deleted)
        except (ClusterUnavailable, StorageError, OSError) as error:
            logger.warning("Old packages were not collected: %s", error)
        await asyncio.sleep(_COLLECT_EVERY_S)


async def main() -> None:
    configure_logging()
    redact.add_settings(os.environ)  # the bucket's credentials, which its errors may quote
    hide_server_software()
    stop = stop_signal()
    try:
        storage = await open_storage(os.environ["FUNCYARD_PACKAGES_URL"])
    except (StorageError, OSError, ValueError) as error:
        logger.critical("The storage cannot be written. Check the chart's `packages`: %s", error)
        raise SystemExit(1) from None
    shelf = PackageStorage(storage, keep_s=float(os.environ["FUNCYARD_KEEP_DAYS"]) * DAY_S)
    quota_bytes = int(float(os.environ["FUNCYARD_NAMESPACE_QUOTA_GIB"]) * 2**30)
    # Idle connections stay, since a new TLS handshake would lengthen a cold start.
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(keepalive_timeout=80)) as http:
        cluster = ApiServer(http)
        application = Server(shelf, cluster, quota_bytes).application()
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=_SHUTDOWN_S)
        await runner.setup()
        await web.TCPSite(runner, None, 8080).start()
        diagnostics = await serve_diagnostics("", 9090, lambda: not stop.is_set())
        collector = spawn(collect_forever(shelf, cluster))
        logger.info("The package store is ready")
        await stop.wait()
        collector.cancel()
        await asyncio.sleep(_SHUTDOWN_DELAY_S)  # until the Service sends no more
        await runner.cleanup()
        diagnostics.close()


if __name__ == "__main__":
    uvloop.run(main())
