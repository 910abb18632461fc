"""The peak memory of a host and its worker while large values pass through them. Linux only.

    python -m benchmarks.large_values [CASE ...]

Each case has a new instance and a new Azurite. A peak is the kernel's VmHWM for the process.
"""

import argparse
import re
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from azure.storage.blob import BlobServiceClient

from benchmarks.servers import APPS
from tests.support.azurite import Azurite
from tests.support.local import LocalRun


class Case(NamedTuple):
    stack: str
    function: str
    size_bytes: int
    copies: int = 1


CASES = {
    "python-scan": Case("python", "scan", 900 << 20),
    "python-copy": Case("python", "copy", 900 << 20),
    "node-copy": Case("node", "copy", 900 << 20),
    "python-many": Case("python", "hold", 100 << 20, 24),
    "python-response": Case("python", "respond", 200_000_000),
    "node-response": Case("node", "respond", 200_000_000),
}


def peak_mib(pid: int) -> int:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) >> 10


def store_blobs(service: BlobServiceClient, case: Case) -> None:
    container = service.create_container(case.function)
    first = container.upload_blob("0", b"\xff" * case.size_bytes)
    for index in range(1, case.copies):
        container.get_blob_client(str(index)).start_copy_from_url(first.url)


def measure(case: Case, home: Path) -> str:
    files = {path.name: path.read_bytes() for path in (APPS / f"large_{case.stack}").glob("*.*")}
    modules = {"node_modules": APPS.parents[1] / "node_modules"} if case.stack == "node" else {}
    with Azurite(home / "storage") as azurite:
        service = BlobServiceClient.from_connection_string(azurite.connection_string)
        done = service.create_container("done")
        if case.function != "respond":
            store_blobs(service, case)
        settings = {"AzureWebJobsStorage": azurite.connection_string}
        spec = {"runtime": {"stack": case.stack}, "scale": {"maximumInstances": 1}}
        plan = {"tier": "Consumption"}
        with LocalRun.of_app(home, files | modules, settings=settings, spec=spec, plan=plan) as run:
            began_s = time.monotonic()
            if case.function == "respond":
                assert len(run.get(f"/api/respond?bytes={case.size_bytes}").body) == case.size_bytes
            else:
                run.wait(lambda: len(list(done.list_blobs())) == case.copies, "outputs", 600, 0.5)
            took_s = time.monotonic() - began_s
            host, worker = (peak_mib(run.pids(name)[0]) for name in ("host", "worker-0"))
    return f"host {host} MiB, worker {worker} MiB, {took_s:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    results = []
    for name in parser.parse_args().cases or CASES:
        with tempfile.TemporaryDirectory() as home:
            results.append(f"{name}: {measure(CASES[name], Path(home))}")
    print(*results, sep="\n")


if __name__ == "__main__":
    main()
