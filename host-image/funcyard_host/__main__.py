"""Runs a host, as its environment describes it."""

import uvloop

from funcyard_core import service
from funcyard_host.instance import Instance
from funcyard_host.options import Options


async def main() -> None:
    options = Options.from_environment()
    service.configure_logging()
    service.log_fields["instance"] = options.instance
    stop = service.stop_signal()
    instance = Instance(options)
    service.spawn(instance.run()).add_done_callback(lambda _: stop.set())
    await service.serve_diagnostics(
        options.address,
        options.metrics_port,
        lambda: instance.phase in ("placeholder", "ready"),
        instance.inspector,
    )
    await stop.wait()
    await instance.drain()


if __name__ == "__main__":
    uvloop.run(main())
