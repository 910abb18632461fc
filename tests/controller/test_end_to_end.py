"""The controller with real hosts, workers and a FrontEnd, through `funcyard start`."""

import base64
import itertools
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from azure.storage.queue import QueueClient

from tests.support.local import LocalRun

HEAD = """
import json, logging, os, time
import azure.functions as func

app = func.FunctionApp(http_auth_level=func.AuthLevel.ANONYMOUS)
"""
HELLO = f"""{HEAD}
@app.route("hello")
def hello(req):
    return "one " + os.environ["WEBSITE_INSTANCE_ID"]
"""
TIMER = f"""{HELLO}
@app.timer_trigger("timer", "*/2 * * * * *")
def tick(timer):
    logging.info("tick %s", json.dumps([time.time(), timer.past_due]))
"""
JOB = f"""{HEAD}
@app.queue_trigger("message", "%JOBS%", "AzureWebJobsStorage")
def job(message):
    logging.info("began")
    while not os.path.exists(message.get_body().decode()):
        time.sleep(0.05)
    logging.info("ended")
"""


@contextmanager
def steady_traffic(run):
    replies, stop = [], threading.Event()

    def send():
        while not stop.wait(0.02):
            replies.append(run.get("/api/hello"))

    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(send)
        try:
            yield replies
        finally:
            stop.set()
        sending.result()


def test_a_sleeping_app_wakes_in_the_placeholder_that_waited(tmp_path):
    spec = {"scale": {"idleSeconds": 1}}
    with LocalRun.of_app(tmp_path, {"function_app.py": HELLO}, spec=spec, plan={}) as run:

        def waiting():
            [plan] = run.snapshot()["plans"]
            return [p["name"] for p in plan["placeholders"] if p["phase"] == "placeholder"]

        [name] = run.wait(lambda: not run.instances() and waiting(), "a placeholder")
        assert run.get("/api/hello").text == f"one {name}"


def test_edits_roll_out_under_traffic_and_timers_fire_once_on_two_instances(tmp_path):
    spec = {"scale": {"alwaysReadyInstances": 2, "preWarmedInstances": 0}}
    with LocalRun.of_app(tmp_path, {"function_app.py": TIMER}, spec=spec) as run:
        source = run.folder / "function_app.py"
        run.wait_for_log("^tick")
        with steady_traffic(run) as replies:
            source.write_text(f"import nowhere\n{TIMER}")
            assert "nowhere" in run.wait_for_condition("Ready", "False")["message"]
            source.write_text(TIMER.replace('"one ', '"two '))
            run.wait_for_condition("Ready", "True")
            run.wait(lambda: replies[-1].text.startswith("two"), "the new revision")
            run.wait_for_log("^tick", since=len(run.logs))
        assert {reply.status for reply in replies} == {200}
        ticks = [json.loads(log["message"][5:])[0] // 2 for log in run.find_logs("^tick")]
        # A run that a loaded machine delays may share its two seconds with the next.
        assert all(later > first for first, later in zip(ticks, ticks[2:], strict=False))
        assert sum(a == b for a, b in itertools.pairwise(ticks)) <= 1


def test_a_message_wakes_the_app_and_its_long_job_outlasts_scale_in(tmp_path, storage):
    name, signal = f"jobs-{uuid.uuid4().hex}", tmp_path / "finish"
    settings = {"JOBS": name, "AzureWebJobsStorage": storage.connection_string}
    settings["FUNCYARD_LEASE_SECONDS"] = "6"
    spec = {"scale": {"idleSeconds": 1}}
    with (
        QueueClient.from_connection_string(storage.connection_string, name) as queue,
        LocalRun.of_app(tmp_path, {"function_app.py": JOB}, settings=settings, spec=spec) as run,
    ):
        run.wait(lambda: not run.instances(), "the app to sleep")
        queue.create_queue()
        queue.send_message(base64.b64encode(bytes(signal)).decode())
        began = run.wait_for_log("^began")
        # An edit drains the instance, as a scale-in would if it had no idle one to take.
        (run.folder / "function_app.py").write_text(f"{JOB}\n# edited\n")
        [draining] = run.wait(lambda: run.instances(phase="draining"), "a drain")
        assert (draining["name"], draining["eventCalls"]) == (began["instance"], 1)
        signal.touch()
        run.wait(lambda: not run.instances(), "the app to sleep again")
        assert (len(run.find_logs("^began")), len(run.find_logs("^ended"))) == (1, 1)
        assert queue.get_queue_properties().approximate_message_count == 0
