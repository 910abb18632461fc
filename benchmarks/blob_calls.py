"""Counts the calls that an idle blob trigger makes to Storage, awake and asleep.

    python -m benchmarks.blob_calls

It runs in real time against Azurite, which is too slow for 100,000 blobs. So the large container
and the trigger's page are both a hundredth of their size, which leaves the number of pages alone.
"""

import argparse
import asyncio
import contextlib
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import uvloop
from azure.storage.blob import BlobServiceClient

from funcyard_bindings.storage.blobs import scan
from funcyard_monitor.polling import POLL_S
from tests.support import sources
from tests.support.azurite import Azurite
from tests.support.storage_calls import kind_of, tap

SHRINK = 100
SIZES = {"large": 100_000, "small": 100}
SETTLE_S = 30
RECENT_S = 125  # the receipts of younger blobs are looked at once more, by the controller
MONTH_S = 30 * 86_400
# Dollars for 10,000 calls to a hot, locally redundant account.
PRICES = {"list": 0.05, "write": 0.05, "other": 0.004, "queue": 0.004}


async def count(azurite: Azurite, size: str, state: str, seconds: float) -> str:
    settings = {"AzureWebJobsStorage": azurite.connection_string}
    binding = {"type": "blobTrigger", "path": size + "/{name}"}
    host = sources.App(settings, name=f"default/{size}-{state}")
    controller = sources.App(settings, name=f"default/{size}-{state}", instance="")
    calls: Counter[str] = Counter()

    async def watch(trigger: Any, seconds: float) -> None:
        end_s = time.monotonic() + seconds
        while time.monotonic() < end_s:
            # As in the controller, a poll that fails is followed by the next.
            await asyncio.gather(trigger.backlog(), asyncio.sleep(POLL_S), return_exceptions=True)

    async def note(method: str, url: Any) -> None:
        calls[kind_of(method, url)] += 1

    async with contextlib.aclosing(host), contextlib.aclosing(controller):
        listening, trigger = host.listen(binding), controller.monitor(binding)
        await sources.until(lambda: len(listening.events) == SIZES[size] // SHRINK, 600)
        await asyncio.sleep(SETTLE_S)
        if state == "asleep":
            await listening.stop()
        await watch(trigger, SETTLE_S)
        tap(host, note)
        tap(controller, note)
        await watch(trigger, seconds)
        rates = {kind: calls[kind] / seconds for kind in PRICES}
    dollars = sum(rates[kind] * MONTH_S * price / 10_000 for kind, price in PRICES.items())
    columns = "  ".join(f"{kind} {rate:.3f}" for kind, rate in rates.items())
    return f"{size} {state:6}  {columns}  all {sum(rates.values()):.3f}/s  ${dollars:.2f} a month"


async def count_all(azurite: Azurite, seconds: float) -> None:
    runs = [count(azurite, size, state, seconds) for size in SIZES for state in ("awake", "asleep")]
    print(*await asyncio.gather(*runs), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=240)
    seconds = parser.parse_args().seconds
    scan.PAGE_SIZE //= SHRINK
    with (
        tempfile.TemporaryDirectory() as directory,
        Azurite(Path(directory), in_memory=True) as azurite,
        BlobServiceClient.from_connection_string(azurite.connection_string) as service,
    ):
        for name, size in SIZES.items():
            container = service.create_container(name)
            for number in range(size // SHRINK):
                container.upload_blob(f"{number:06}", b"")
        time.sleep(RECENT_S)
        uvloop.run(count_all(azurite, seconds))


if __name__ == "__main__":
    main()
