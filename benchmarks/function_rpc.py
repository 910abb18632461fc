"""Apps on Microsoft's workers, in this checkout beside another: warm HTTP, by process.

Run `python -m benchmarks.function_rpc OTHER STACK FOLDER...`, where OTHER is a checkout in which
`make setup` has run, and each folder is a built app that answers GET /api/hello. Java and
PowerShell need `--worker`, the folder of Microsoft's worker.
"""

import argparse
import contextlib
import statistics
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import psutil

from benchmarks import servers, warm_http
from benchmarks.load import Request, flat_out
from benchmarks.servers import Server

HELLO = Request("/api/hello")
WARM_TURN_S = 10
LOADS = {
    "64 connections": (HELLO, 64, "per_cpu_second"),
    "A browser's headers": (Request("/api/hello?page=2", warm_http.BROWSER), 64, "per_cpu_second"),
    "One connection": (HELLO, 1, "p50_ms"),
}


def _cpu_s_by_role(server: Server) -> Counter[str]:
    used: Counter[str] = Counter()
    for process in server.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            line = " ".join(process.cmdline())
            role = "worker" if "--workerId" in line else "host" if "_host" in line else "FrontEnd"
            used[role] += round(sum(process.cpu_times()[:2]) * 1e6)
    return used


def shares(server: Server, seconds: int) -> str:
    """Microseconds of CPU for a request, by process."""
    before = _cpu_s_by_role(server)
    count = flat_out(server, HELLO, 64, seconds).per_second * seconds
    used = _cpu_s_by_role(server) - before
    return ", ".join(f"{role} {micros / count:.0f}" for role, micros in used.items())


def compare(name: str, ours: Server, theirs: Server, rounds: int, seconds: int) -> None:
    print(f"|{name}|64 connections|µs|{shares(ours, seconds)}|{shares(theirs, seconds)}|||")
    for title, (request, connections, figure) in LOADS.items():
        load = partial(flat_out, request=request, connections=connections, seconds=seconds)
        samples = [(load(ours), load(theirs)) for _ in range(rounds)]
        figures = [(getattr(own, figure), getattr(other, figure)) for own, other in samples]
        own, other = (statistics.median(column) for column in zip(*figures, strict=True))
        ratios = sorted(own / other for own, other in figures)
        ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        failed = " / ".join(str(sum(pair[side].failed for pair in samples)) for side in (0, 1))
        print(f"|{name}|{title}|{warm_http.UNITS[figure]}|{own:.5g}|{other:.5g}|{ratio}|{failed}|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("stack")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--worker", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--warm-seconds", type=int, default=50, help="for the JIT compilers")
    arguments = parser.parse_args()
    servers.require("wrk", "taskset")
    settings = {"DOTNET_ROLL_FORWARD": "Major"}
    if arguments.worker:
        name = f"languageWorkers__{arguments.stack}__workerDirectory"
        settings[name] = str(arguments.worker.absolute())
    print("|App|Load|Figure|This|Other|Ratio (range)|Failed|\n|-|-|-|-|-|-|-|")
    for folder in arguments.folders:
        changes = {"package": {"path": str(folder.absolute())}, "settings": settings}
        start = partial(servers.funcyard, arguments.stack, changes)
        other = str(arguments.other.absolute() / ".venv/bin/python")
        with start(python=sys.executable) as ours, start(python=other) as theirs:
            # In turns, since a side that waited for a minute would scale in and start cold again.
            for server in (ours, theirs) * (arguments.warm_seconds // WARM_TURN_S):
                flat_out(server, HELLO, 64, WARM_TURN_S)
            for server in (ours, theirs):
                warm_http.wait_until_idle(server)
            compare(folder.name, ours, theirs, arguments.rounds, arguments.seconds)


if __name__ == "__main__":
    main()
