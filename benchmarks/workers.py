"""CPU-bound calls on one instance, with two workers beside one. `python -m benchmarks.workers`"""

import statistics
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from benchmarks import servers

CALLS = 40
ROUNDS = 3


def _seconds_for_calls(server: servers.Server) -> float:
    def call(_: int) -> None:
        urllib.request.urlopen(f"http://127.0.0.1:{server.port}/api/compute").close()

    began_s = time.perf_counter()
    with ThreadPoolExecutor(4) as clients:
        list(clients.map(call, range(CALLS)))
    return time.perf_counter() - began_s


def main() -> None:
    def instance(workers: int) -> dict[str, object]:
        settings = {"FUNCTIONS_WORKER_PROCESS_COUNT": str(workers)}
        return {"settings": settings, "scale": {"maximumInstances": 1}}

    with (
        servers.funcyard("python", instance(1), pin=False) as one,
        servers.funcyard("python", instance(2), pin=False) as two,
    ):
        ratios = [_seconds_for_calls(one) / _seconds_for_calls(two) for _ in range(ROUNDS)]
    print(f"Two workers are {statistics.median(ratios):.2f} times as fast as one.")


if __name__ == "__main__":
    main()
