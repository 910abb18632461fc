"""Sampling processes while instances come and go, and judging whether they are flat."""

import contextlib
import itertools
import os
import time
from collections import defaultdict

import psutil
from prometheus_client.parser import text_string_to_metric_families

SOAK_S = int(os.environ.get("SOAK_SECONDS", 20 * 60))
ROUND_S = 10
# How far a floor may rise. A leak of one task, socket or series a round is many times this.
SLACK = {"memory KiB": 3 << 10, "sockets": 3, "tasks": 3, "series": 3}


def measure(pid, metrics=None, counted=lambda labels: True):
    """`metrics` is the text of the process's /metrics, if it has one."""
    links = []
    for descriptor in os.scandir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(descriptor))
    figures = {
        "memory KiB": psutil.Process(pid).memory_info().rss >> 10,
        "sockets": sum(link.startswith("socket:") for link in links),
    }
    if metrics is not None:
        samples = [s for family in text_string_to_metric_families(metrics) for s in family.samples]
        [tasks] = [sample.value for sample in samples if sample.name == "funcyard_tasks"]
        figures |= {"tasks": int(tasks), "series": sum(counted(s.labels) for s in samples)}
    return figures


def soak(churn, sample):
    """Alternate `churn(round)` with `sample()`, which gives each process's figures by its name."""
    history, end_s = defaultdict(list), time.monotonic() + SOAK_S
    for number in itertools.count():
        began_s = time.monotonic()
        if began_s > end_s:
            break
        churn(number)
        for process, figures in sample().items():
            for name, value in figures.items():
                history[process, name].append(value)
        time.sleep(max(0, began_s + ROUND_S - time.monotonic()))

    print(f"{number} rounds in {SOAK_S} s. The floor of each quarter:")
    grown = []
    for (process, name), values in history.items():
        # A leak lifts the floor, and a busy moment does not. The first quarter is warming up.
        floors = [min(values[number * n // 4 : number * (n + 1) // 4]) for n in range(4)]
        print(f"{process:40}{name:12}", *(f"{floor:8}" for floor in floors))
        if floors[3] - floors[1] > SLACK[name]:
            grown.append((process, name, floors))
    assert not grown
