"""The time from `funcyard start` to its first response, and from an edit to the new code's.

Run `python -m benchmarks.local_start [RUNS]`. Beside it stands the least that any server built
on aiohttp could take: starting Python and importing the library.
"""

import contextlib
import http.client
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

APP = """
import azure.functions as func

app = func.FunctionApp()

@app.route(route="hello")
def hello(req):
    return "%s"
"""


def _wait_for(port: int, text: str) -> None:
    deadline_s = time.monotonic() + 60
    while time.monotonic() < deadline_s:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        with contextlib.closing(connection), contextlib.suppress(ConnectionRefusedError):
            connection.request("GET", "/api/hello")
            if connection.getresponse().read().decode() == text:
                return
        time.sleep(0.01)
    raise TimeoutError(f"The app never answered {text!r}")


def _timed(action: Callable[[], object]) -> float:
    started_s = time.monotonic()
    action()
    return time.monotonic() - started_s


def _python(*arguments: str) -> float:
    command = [sys.executable, *arguments]
    return _timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def _measure(folder: Path) -> dict[str, float]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "function_app.py").write_text(APP % "first")
    command = [sys.executable, "-m", "funcyard_cli", "start", str(folder), "--port", str(port)]
    environment = os.environ | {"XDG_STATE_HOME": str(folder / ".state")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as run:
        try:
            start_s = _timed(lambda: _wait_for(port, "first"))
            time.sleep(1)  # for what the processes put off until after their first call
            (folder / "function_app.py").write_text(APP % "edited")
            edit_s = _timed(lambda: _wait_for(port, "edited"))
        finally:
            run.terminate()
    return {
        "start to first response": start_s,
        "edit to new response": edit_s,
        "funcyard --help": _python("-m", "funcyard_cli", "--help"),
        "import aiohttp.web": _python("-c", "import aiohttp.web"),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        runs = [_measure(Path(folder)) for _ in range(int(sys.argv[1]) if sys.argv[1:] else 5)]
    for name in runs[0]:
        print(f"{name:<26}{statistics.median(run[name] for run in runs):.2f} s")


if __name__ == "__main__":
    main()
