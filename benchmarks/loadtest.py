"""Step, spike and queue-backlog scenarios on the cluster of KUBECONFIG, with a report.

python -m benchmarks.loadtest [SCENARIO...] [--output DIRECTORY]

Each has a plan and a sleeping app of its own. The cluster must suit benchmarks.cluster. It exits
with 1 if a call failed or a plan passed its maximumBurst.
"""

import argparse
import asyncio
import contextlib
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import uvloop

from benchmarks.cluster_site import HEADERS, Site, open_site, small_app, wait_for_placeholders
from benchmarks.loadtest_report import Call, Count, Run, write_report
from tests.support.cluster import TIMEOUT_S, wait
from tests.support.cluster_load import PodCount, Queues

MAXIMUM_BURST = 8
IDLE_S = 12  # short, so that a run shows the way back to zero
HTTP_CALL_MS = 500
JOB_MS = 4000
JOBS = 600

Drive = Callable[[Site, Any, Queues], list[Call]]


class Scenario(NamedTuple):
    title: str
    drive: Drive


async def _offer(site: Site, app: Any, stages: list[tuple[float, float]]) -> list[Call]:
    """Random arrivals that wait for no earlier answer. A stage is (seconds, requests a second)."""
    url = "http://{}:{}/api/work?ms={}".format(*site.cluster.frontend, HTTP_CALL_MS)
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=900),  # under the usual limit of open files
        headers=HEADERS | {"Host": app.host},
        timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
    )

    async def call(due_s: float) -> Call:
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with session.get(url) as response:
                await response.read()
                return Call(due_s, time.time(), response.status == 200)
        return Call(due_s, time.time(), False)

    gaps, calls = random.Random(1), []
    due_s = end_s = time.time()
    async with session:
        for seconds, per_second in stages:
            due_s, end_s = end_s, end_s + seconds
            while (due_s := due_s + gaps.expovariate(per_second)) < end_s:
                await asyncio.sleep(due_s - time.time())
                calls.append(asyncio.create_task(call(due_s)))
        return await asyncio.gather(*calls)


def _http(stages: list[tuple[float, float]], site: Site, app: Any, _: Queues) -> list[Call]:
    return uvloop.run(_offer(site, app, stages))


def _backlog(site: Site, app: Any, queues: Queues) -> list[Call]:
    sent_s = []
    for job in range(JOBS):
        sent_s.append(time.time())
        queues.send([job], JOB_MS)
    wait(lambda: not queues.backlog(), "an empty queue", 600)
    ended_s = {each["job"]: each["began_s"] + JOB_MS / 1000 for each in queues.done()}
    return [Call(at_s, ended_s.get(job, at_s), job in ended_s) for job, at_s in enumerate(sent_s)]


SCENARIOS = {
    "step": Scenario(
        f"Step: 10 to 160 requests a second, of {HTTP_CALL_MS} ms each",
        partial(_http, [(10, 10), (10, 60), (10, 110), (10, 160)]),
    ),
    "spike": Scenario(
        f"Spike: 5, 400 and 5 requests a second, of {HTTP_CALL_MS} ms each",
        partial(_http, [(5, 5), (12, 400), (10, 5)]),
    ),
    "backlog": Scenario(f"Queue backlog: {JOBS} messages of {JOB_MS / 1000:g} s each", _backlog),
}


@contextlib.contextmanager
def _counting(app: Any, pods: Any) -> Iterator[list[Count]]:
    counts, stop = [], threading.Event()

    def count() -> None:
        while not stop.is_set():
            counts.append(Count(time.time(), len(pods.names), app.status.get("readyInstances", 0)))
            stop.wait(0.5)

    with ThreadPoolExecutor(1) as thread:
        counting = thread.submit(count)
        try:
            yield counts
        finally:
            stop.set()
        counting.result()


def run(site: Site, name: str) -> Run:
    scenario, queues = SCENARIOS[name], Queues(site.storage)
    with site.cluster.new_namespace() as namespace:
        namespace.plan(minimumInstances=1, maximumBurst=MAXIMUM_BURST)
        app = small_app(namespace, name, scale={"idleSeconds": IDLE_S}, settings=queues.settings)
        app.wait_ready()
        wait_for_placeholders(namespace, 1)
        with PodCount(namespace) as pods, _counting(app, pods) as counts:
            calls = scenario.drive(site, app, queues)
            wait_for_placeholders(namespace, 1)
    return Run(name, scenario.title, calls, counts, pods.peak, MAXIMUM_BURST)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"of {', '.join(SCENARIOS)}; by default all")
    parser.add_argument("--output", type=Path, default=Path("build/loadtest"))
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - SCENARIOS.keys():
        parser.error(f"no such scenario: {', '.join(unknown)}")
    runs = []
    with open_site() as site:
        for name in arguments.scenarios or SCENARIOS:
            print(f"{SCENARIOS[name].title}...", flush=True)
            runs.append(run(site, name))
    report = write_report(runs, arguments.output)
    print(f"\n{report.read_text()}\nThe report is {report}.")
    sys.exit(any(each.failed or each.peak_pods > each.maximum_burst for each in runs))


if __name__ == "__main__":
    main()
