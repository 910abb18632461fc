"""Runs a host, as its environment describes it."""

import asyncio
import contextlib
import importlib

import uvloop

from funcyard_core import service
from funcyard_host.instance import Instance
from funcyard_host.options import Options

_DIAGNOSTICS_DEADLINE_S = 3
_FIRST_CALLS_S = 0.2


async def _serve_diagnostics(instance: Instance, options: Options) -> None:
    # Importing an HTTP server takes as long as the rest of the start, and a request may be waiting.
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(instance.settled.wait(), _DIAGNOSTICS_DEADLINE_S)
    if instance.phase == "ready":
        await asyncio.sleep(_FIRST_CALLS_S)
    await asyncio.to_thread(importlib.import_module, "prometheus_client.aiohttp")
    await service.serve_diagnostics(
        options.address,
        options.metrics_port,
        lambda: instance.phase in ("placeholder", "ready"),
        instance.inspector,
    )


async def main() -> None:
    options = Options.from_environment()
    service.configure_logging()
    service.log_fields["instance"] = options.instance
    stop = service.stop_signal()
    instance = Instance(options)
    service.spawn(instance.run()).add_done_callback(lambda _: stop.set())
    service.spawn(_serve_diagnostics(instance, options))
    await stop.wait()
    await instance.drain()


if __name__ == "__main__":
    uvloop.run(main())
