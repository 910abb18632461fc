"""The serving revision runs from the folder that is being edited."""

import os
import signal

from tests.support.local import LocalRun, write_files
from tests.support.local_apps import PROBE


def test_a_worker_that_restarts_into_broken_code_gives_503_until_the_next_edit(tmp_path):
    with LocalRun.of_app(tmp_path, {"function_app.py": PROBE}) as run:
        [worker] = run.pids("worker-0")
        write_files(run.folder, {"function_app.py": "def broken(:"})
        run.wait_for_condition("Ready", "False")
        assert run.get("/api/version").text == "one"
        os.kill(worker, signal.SIGKILL)
        run.wait_for_log("could not load the app again .*SyntaxError")
        assert run.get("/api/version", timeout_s=30).status == 503
        write_files(run.folder, {"function_app.py": PROBE.replace('"one"', '"two"')})
        run.wait(lambda: run.get("/api/version").text == "two", "the mended code")
