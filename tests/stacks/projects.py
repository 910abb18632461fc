"""The files and settings of the apps that these tests run."""

import contextlib
import http.client
import sys
from pathlib import Path

from tests.support.local import write_files

ROOT = Path(__file__).parents[2]
APPS = Path(__file__).parent / "apps"
RPC_MESSAGES = ROOT / "host-image/funcyard_host/channels/functionrpc/messages.py"


def node_app(files, main="*.js", **manifest):
    """It uses the checkout's @azure/functions."""
    package = {"main": main, "dependencies": {"@azure/functions": "4"}} | manifest
    return {"package.json": package, "node_modules": ROOT / "node_modules"} | files


def source(path):
    return {Path(path).name: (APPS / path).read_bytes()}


def http_function(*others, output="res", **trigger):
    request = {"type": "httpTrigger", "direction": "in", "name": "req"} | trigger
    return {"bindings": [request, {"type": "http", "direction": "out", "name": output}, *others]}


def rpc_worker(folder, script, python=sys.executable, profiles=(), **description):
    """Writes a worker's folder, and returns the app settings that select it."""
    description = {
        "language": "python",
        "defaultExecutablePath": str(python),
        "defaultWorkerPath": str(APPS / "rpc_workers" / script),
    } | description
    write_files(folder, {"worker.config.json": {"description": description, "profiles": profiles}})
    return {
        "FUNCTIONS_WORKER_RUNTIME": "python",
        "languageWorkers__python__workerDirectory": str(folder),
        "RPC_MESSAGES": str(RPC_MESSAGES),
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def powershell_worker(folder):
    """The same for a worker that echoes, in the place of Microsoft's for PowerShell."""
    return rpc_worker(folder, "echo_worker.py", language="powershell") | {
        "FUNCTIONS_WORKER_RUNTIME": "powershell",
        "languageWorkers__powershell__workerDirectory": str(folder),
    }


def handler_app(host=(), **options):
    """Its program has no executable bit, as after a zip on Windows."""
    arguments = ["%FUNCTIONS_CUSTOMHANDLER_PORT% --flag", '"two words"', "%UNSET%"]
    description = {"defaultExecutablePath": ".\\bin\\handler", "arguments": arguments}
    return (
        source("handler/handler.py")
        | source("rpc_workers/scenario.py")
        | {
            "host.json": {"version": "2.0", "customHandler": {"description": description} | options}
            | dict(host),
            "bin/handler": f'#!/bin/sh\nexec "{sys.executable}" -B handler.py "$@"\n',
        }
    )


@contextlib.contextmanager
def streamed(run, path):
    connection = http.client.HTTPConnection("127.0.0.1", run.port, timeout=60)
    with contextlib.closing(connection):
        connection.request("GET", path)
        with connection.getresponse() as response:
            yield response


def assert_events_arrive_as_written(run, gate):
    with streamed(run, f"/api/events?gate={gate}") as response:
        assert response.read(13) == b"data: first\n\n"
        gate.touch()
        assert response.read() == b"data: second\n\n"
