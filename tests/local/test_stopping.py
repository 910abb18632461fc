"""How a run ends, and what the next one finds."""

import contextlib
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

from funcyard_cli.local.runs import find_runs
from tests.support.local import LocalRun, wait_until
from tests.support.local_apps import PROBE, descendants, wait_until_gone

TIMER = """
    @app.timer_trigger(schedule="0 0 0 1 1 *", arg_name="timer")
    def yearly(timer):
        print("past due:", timer.past_due)
"""


def test_sigkill_leaves_no_process_and_no_folder(tmp_path):
    settings = {"FUNCTIONS_WORKER_PROCESS_COUNT": "2"}
    with LocalRun.of_app(tmp_path, {"function_app.py": PROBE}, settings=settings) as run:
        child = int(run.get("/api/child").text)
        processes, folder = descendants(run), find_runs()[run.port].parent
        assert {child, *run.pids("worker-1")} <= {process.pid for process in processes}
        run.process.kill()
        wait_until_gone(processes)
        assert not folder.exists()


def test_ctrl_c_lets_calls_finish_and_the_next_run_has_the_keys_and_timers(tmp_path):
    files, options = {"function_app.py": PROBE + TIMER}, {"args": ["--enable-auth"]}
    with LocalRun.of_app(tmp_path, files, **options) as run, ThreadPoolExecutor() as threads:
        key = run.keys()["host.master"]
        assert run.get("/api/secret").status == 401
        [state] = tmp_path.glob("state/funcyard/apps/*.json")
        wait_until(lambda: "yearly" in state.read_text(), "the timer's state")
        held = threads.submit(run.get, f"/api/hold?until={tmp_path}/go")
        run.wait_for_log("holding")
        processes = descendants(run)
        run.process.send_signal(signal.SIGINT)
        run.wait_for_log("Stopping")
        (tmp_path / "go").touch()
        assert held.result().text == "released"
        assert run.process.wait(60) == 0
        wait_until_gone(processes)
        assert key not in run.log_text
        assert not run.find_logs("still running")

    # As if it had last run some years ago.
    state.write_text(re.sub(r'"last": "\d{4}-\d\d-\d\d', '"last": "2020-06-01', state.read_text()))
    with LocalRun.of_app(tmp_path, files, **options) as run, ThreadPoolExecutor() as threads:
        assert run.get(f"/api/secret?code={key}").text == "secret"
        run.wait_for_log("past due: True")
        held = threads.submit(run.get, f"/api/hold?until={tmp_path}/never")
        run.wait_for_log("holding")
        processes = descendants(run)
        run.process.send_signal(signal.SIGINT)
        run.wait_for_log("Stopping")
        assert run.stop() == 0
        assert not run.find_logs("still running")
        wait_until_gone(processes)
        with contextlib.suppress(ConnectionError):
            assert held.result().status >= 500


def test_a_call_that_outlasts_the_wait_is_cancelled_and_its_worker_exits_in_order(tmp_path):
    source = """
    import atexit
    atexit.register(pathlib.Path(os.environ["EXITED"]).touch)

    @app.route(route="endless")
    async def endless(req):
        try:
            print("holding")
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            print("told to stop")
            raise
    """
    impatient = (
        "from funcyard_cli import __main__, local; import funcyard_cli.local.run; "
        "local.run.DRAIN_S = 0.2; __main__.main()"
    )
    options = {
        "command": [sys.executable, "-c", impatient],
        "settings": {"EXITED": str(tmp_path / "exited")},
    }
    files = {"function_app.py": PROBE + source}
    with LocalRun.of_app(tmp_path, files, **options) as run, ThreadPoolExecutor() as threads:
        threads.submit(run.get, "/api/endless")
        run.wait_for_log("holding")
        assert run.stop() == 0
        assert run.find_logs("told to stop")
        assert (tmp_path / "exited").exists()
