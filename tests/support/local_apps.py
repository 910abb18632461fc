"""What the tests of local runs share."""

from pathlib import Path

import psutil

from tests.support.local import is_alive, wait_until

ROOT = Path(__file__).parents[2]

PROBE = """
    import asyncio, os, pathlib, subprocess, sys
    import azure.functions as func

    app = func.FunctionApp(http_auth_level=func.AuthLevel.ANONYMOUS)
    VERSION = "one"

    @app.route(route="version")
    def version(req):
        return VERSION

    @app.route(route="env/{name}")
    def env(req):
        return os.environ.get(req.route_params["name"], "unset")

    @app.route(route="prefix")
    def prefix(req):
        return sys.prefix

    @app.route(route="secret", auth_level=func.AuthLevel.FUNCTION)
    def secret(req):
        return "secret"

    @app.route(route="child")
    def child(req):
        return str(subprocess.Popen(["sleep", "600"]).pid)

    @app.route(route="hold")
    async def hold(req):
        print("holding")
        while not pathlib.Path(req.params["until"]).exists():
            await asyncio.sleep(0.02)
        return "released"
"""


def descendants(run):
    return psutil.Process(run.process.pid).children(recursive=True)


def wait_until_gone(processes):
    wait_until(lambda: not any(map(is_alive, processes)), "every process to end")
