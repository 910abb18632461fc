"""Serving goes on when nobody reads the logs."""

import json
import signal
import subprocess
import urllib.request

import pytest

from tests.support.local import FUNCYARD, LocalRun, user_environment, write_files

FILES = {
    "function_app.py": """
        import azure.functions as func

        app = func.FunctionApp()

        @app.route(route="loud")
        def loud(req):
            for _ in range(100):
                print("x" * 20_000)
            return "served"
    """
}


def ask_for_more_logs_than_fit(port):
    for _ in range(6):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/api/loud", timeout=30) as reply:
            assert reply.read() == b"served"


@pytest.mark.parametrize("closed", [False, True], ids=["full", "closed"])
def test_the_commands_output(closed, tmp_path):
    command = [*FUNCYARD, "start", write_files(tmp_path / "app", FILES), "-p", "0", "-o", "json"]
    with subprocess.Popen(command, env=user_environment(tmp_path), stdout=subprocess.PIPE) as run:
        try:
            port = json.loads(run.stdout.readline())["port"]
            if closed:
                run.stdout.close()
            ask_for_more_logs_than_fit(port)
            run.send_signal(signal.SIGINT)
            assert run.wait(30) == 0
        finally:
            run.kill()


def test_a_hosts_output(tmp_path):
    with LocalRun.of_app(tmp_path, FILES) as run:
        assert run.get("/api/loud").status == 200
        run.process.send_signal(signal.SIGSTOP)  # the command is the host's reader
        try:
            ask_for_more_logs_than_fit(run.port)
        finally:
            run.process.send_signal(signal.SIGCONT)
        run.wait_for_log("log lines were dropped", app="default/app")
