"""This checkout beside another, in one run: warm HTTP, and the wake on a message.

Run `python -m benchmarks.beside_checkout OTHER [NAME...]`, where OTHER is a checkout in which
`make setup` has run. A name is `wake`, or one of `benchmarks.warm_http`'s scenarios.
"""

import argparse
import base64
import contextlib
import json
import math
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from azure.storage.queue import QueueClient

from benchmarks import servers, warm_http
from funcyard_monitor.polling import POLL_S
from tests.support.azurite import Azurite

WAKES = 20
ASLEEP_AFTER_S = 7  # idleSeconds, the scale-in, and a new placeholder's start and imports


class SleepingApp:
    def __init__(self, jobs: QueueClient, done: QueueClient) -> None:
        self._jobs, self._done = jobs, done
        self._instances: set[str] = set()
        self._asleep_s = time.time() + 2 * ASLEEP_AFTER_S

    def wake_s(self, phase: float) -> float:
        """From sending a message until its function begins.

        The message is sent at this fraction of the polling period. Waiting for the next poll is
        most of a wake, and evenly spread phases keep that wait out of the comparison's noise.
        """
        period = math.ceil(max(self._asleep_s, time.time()) / POLL_S)
        time.sleep((period + phase) * POLL_S - time.time())
        self._jobs.send_message(base64.b64encode(b'["job", 0]').decode())
        sent_s = time.time()
        result = self._result()
        if result["instance"] in self._instances:
            raise RuntimeError("The app was still awake")
        self._instances.add(result["instance"])
        self._asleep_s = time.time() + ASLEEP_AFTER_S
        return float(result["began_s"] - sent_s)

    def _result(self) -> Any:
        for _ in range(60):
            time.sleep(0.5)
            if message := self._done.receive_message():
                self._done.delete_message(message)
                return json.loads(base64.b64decode(message.content))
        raise TimeoutError("The message did not run")


@contextlib.contextmanager
def _sleeping_app(python: str, connection: str, placeholders: int) -> Iterator[SleepingApp]:
    jobs, done = (QueueClient.from_connection_string(connection, uuid.uuid4().hex) for _ in "ab")
    jobs.create_queue()
    done.create_queue()
    settings = {"AzureWebJobsStorage": connection, "JOBS": jobs.queue_name, "DONE": done.queue_name}
    changes = {
        "package": {"path": str(servers.APPS / "small")},
        "settings": settings,
        "scale": {"idleSeconds": 1},
    }
    plan = {"minimumInstances": placeholders}
    with servers.funcyard("python", changes, pin=False, python=python, plan=plan):
        yield SleepingApp(jobs, done)


def compare_wakes(other: str, placeholders: int) -> str:
    with (
        tempfile.TemporaryDirectory() as directory,
        Azurite(Path(directory), in_memory=True) as azurite,
        _sleeping_app(sys.executable, azurite.connection_string, placeholders) as ours,
        _sleeping_app(other, azurite.connection_string, placeholders) as theirs,
    ):
        pairs = [(ours.wake_s(n / WAKES), theirs.wake_s(n / WAKES)) for n in range(WAKES)]
    own_s, other_s = (statistics.mean(column) for column in zip(*pairs, strict=True))
    title = f"A message wakes an app, {'with a' if placeholders else 'with no'} placeholder"
    return f"|{title}|mean, s|{own_s:.2f}|{other_s:.2f}|{own_s / other_s:.2f}|||"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("names", nargs="*", default=["async", "def", "node", "real", "wake"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=int, default=3)
    arguments = parser.parse_args()
    other = str(arguments.other.absolute() / ".venv/bin/python")
    print("|Scenario|Figure|This|Other|Ratio (range)|Failed|Instances|\n|-|-|-|-|-|-|-|")
    for name in arguments.names:
        if name == "wake":
            for placeholders in (1, 0):
                print(compare_wakes(other, placeholders), flush=True)
        else:
            scenario = warm_http.SCENARIOS[name]
            scenario = replace(scenario, theirs=partial(scenario.ours, python=other))
            print(warm_http.compare(scenario, arguments.rounds, arguments.seconds), flush=True)


if __name__ == "__main__":
    main()
