"""A .NET app's wake on a placeholder, beside the time its own process needs to start and answer.

Run `python -m benchmarks.dotnet_wake FOLDER...`, where each folder is a built app that answers
GET /api/hello. With `--cluster` the app is published to the cluster of KUBECONFIG, whose node
must be this machine for the ratio to mean anything.
"""

import argparse
import asyncio
import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import uvloop

from benchmarks.cluster_site import DROWSY, wait_for_placeholders
from funcyard_core.wire import worker as wire
from funcyard_host.channels.functionrpc.channel import FunctionRpcChannel
from funcyard_host.channels.functionrpc.launch import Launch
from tests.support.cluster import App, Cluster, wait
from tests.support.local import FUNCYARD, LocalRun

STACK = "dotnet-isolated"
CORES = sorted(os.sched_getaffinity(0))
SETTLE_S = 3  # an idle placeholder imports ahead
# So that the app's other functions load. It is never called.
SETTINGS = {
    "AzureWebJobsStorage": "AccountName=a;AccountKey=YQ==;QueueEndpoint=http://127.0.0.1:9/a"
}
Wake = Callable[[], float]


async def own_start_s(folder: Path, cores: int) -> float:
    """The app's process, from its start to its first answer, with no platform around it.

    It cannot run without the host's end of FunctionRpc, so that is in this process, and ready.
    """
    heard: asyncio.Queue[Any] = asyncio.Queue()

    def receive(message: Any, _: bytes) -> None:
        if not isinstance(message, wire.Log):
            heard.put_nowait(message)

    nothing: Any = SimpleNamespace(host_json={}, environment={}, extensions=None, directory=folder)
    launch = Launch("", str(folder), {}, indexes=True, built_for="")
    channel = FunctionRpcChannel(nothing, receive, nothing, launch, STACK)
    [config] = folder.glob("*.runtimeconfig.json")
    program = config.name.replace(".runtimeconfig.json", ".dll")
    command = ["taskset", "-c", ",".join(map(str, CORES[:cores]))]
    command += ["dotnet", program, *(await channel.stream.listen()).split()]
    environment = {"DOTNET_ROLL_FORWARD": "Major", "FUNCTIONS_WORKER_DIRECTORY": str(folder)}
    environment["FUNCTIONS_APPLICATION_DIRECTORY"] = str(folder)
    began_s = time.perf_counter()
    process = await asyncio.create_subprocess_exec(
        *command, cwd=folder, env=os.environ | environment, stdout=subprocess.DEVNULL
    )
    try:
        async with asyncio.timeout(60):
            await channel.stream.opened.wait()
            channel.send(wire.Load(str(folder), "", {}, [], "0" * 24, 0))
            await heard.get()
            url = "http://app/api/hello"
            channel.send(wire.InvokeHttp(1, "hello", "GET", url, {}, {}, {}, False, None))
            answer = await heard.get()
            assert isinstance(answer, wire.Result) and answer.status == 200, answer
        return time.perf_counter() - began_s
    finally:
        process.kill()
        await process.wait()
        channel.close("done")


def _first_answer_s(app: Any) -> float:
    time.sleep(SETTLE_S)
    began_s = time.perf_counter()
    assert app.get("/api/hello").status == 200
    return time.perf_counter() - began_s


@contextlib.contextmanager
def local_run(home: Path, package: Path) -> Iterator[Wake]:
    def placeholder_waits() -> bool:
        snapshot = run.snapshot()
        phases = [each["phase"] for each in snapshot["plans"][0]["placeholders"]]
        return phases == ["placeholder"] and not snapshot["apps"][0]["instances"]

    def wake() -> float:
        run.wait(placeholder_waits, "a placeholder")
        took_s = _first_answer_s(run)
        run.wait(placeholder_waits, "a placeholder")
        return took_s

    spec = {"runtime": {"stack": STACK}, "package": {"path": str(package)}, "scale": DROWSY}
    with LocalRun.of_app(
        home, {}, settings=SETTINGS, spec=spec, plan={"minimumInstances": 1}
    ) as run:
        run.wait(placeholder_waits, "a placeholder")
        yield wake


@contextlib.contextmanager
def on_cluster(home: Path, folder: Path) -> Iterator[Wake]:
    def wake() -> float:
        took_s = _first_answer_s(app)
        wait(app.pods, "the app's pod")
        wait_for_placeholders(namespace, 1)
        return took_s

    with Cluster(home).new_namespace() as namespace:
        namespace.plan(minimumInstances=1)
        settings = [{"name": name, "value": value} for name, value in SETTINGS.items()]
        (home / "settings.json").write_text(json.dumps(settings))
        command = [*FUNCYARD, "publish", "app", str(folder), "-n", namespace.name]
        command += ["--settings", str(home / "settings.json")]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        (app := App(namespace, "app")).change(scale=DROWSY)
        wait_for_placeholders(namespace, 1)
        yield wake


def compare(title: str, folder: Path, side: Any, cores: list[int], rounds: int) -> None:
    """`cores` is the numbers of cores to give the app's own process, each for a row."""
    owns: dict[int, list[float]] = {count: [] for count in cores}
    wakes = []
    with open(os.devnull, "w") as unwanted, contextlib.redirect_stdout(unwanted), side as wake:
        for _ in range(rounds):
            time.sleep(SETTLE_S)
            for count, samples in owns.items():
                samples.append(uvloop.run(own_start_s(folder, count)))
            wakes.append(wake())
    for count, samples in owns.items():
        ratios = sorted(wake_s / own_s for wake_s, own_s in zip(wakes, samples, strict=True))
        ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        times = "|".join(f"{statistics.median(each) * 1e3:.0f} ms" for each in (wakes, samples))
        print(f"|{folder.name}|{title}|{times}|{count}|{ratio}|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--cluster", action="store_true")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    print("|App|Package|Wake|Its own process|On cores|Ratio (range)|\n|-|-|-|-|-|-|")
    for folder in map(Path.resolve, arguments.folders):
        with tempfile.TemporaryDirectory() as directory:
            home = Path(directory)
            if arguments.cluster:
                sides = {"Published": on_cluster(home, folder)}
            else:
                command = [*FUNCYARD, "pack", str(folder), "--to", str(home / "app.zip")]
                subprocess.run(command, check=True, capture_output=True)
                sides = {
                    "A folder": local_run(home / "folder", folder),
                    "A zip": local_run(home / "zip", home / "app.zip"),
                }
            cores = [len(CORES), 1] if arguments.cluster else [len(CORES)]  # a pod may use one
            for title, side in sides.items():
                compare(title, folder, side, cores, arguments.rounds)


if __name__ == "__main__":
    main()
