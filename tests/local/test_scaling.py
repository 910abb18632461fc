"""Manifests scale in a local run as they do on a cluster."""

import base64
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import yaml
from azure.storage.queue import QueueClient

from tests.support.local import LocalRun, resource, write_files, write_manifest
from tests.support.local_apps import PROBE, ROOT

WORKER = """
    import asyncio, logging
    import azure.functions as func

    app = func.FunctionApp()

    @app.queue_trigger(arg_name="job", queue_name="%QUEUE%", connection="AzureWebJobsStorage")
    async def work(job):
        await asyncio.sleep(0.1)
        logging.info("finished %s", job.get_body().decode())
"""


def wait_until_asleep(run, name=None):
    run.wait(lambda: not run.instances(name), "the app to sleep", timeout_s=120, interval_s=0.25)


def test_load_takes_the_example_to_its_burst_and_back_with_no_failure(tmp_path):
    plan, settings, app = yaml.safe_load_all((ROOT / "examples/scaling.yaml").read_text())
    plan["spec"]["maximumBurst"] = burst = 3
    app["spec"]["scale"]["idleSeconds"] = 1
    replies, allocated, done = [], [], threading.Event()

    def load():
        while not done.is_set():
            replies.append(run.get("/api/hello"))

    def all_have_answered():
        allocated.append(run.snapshot()["plans"][0]["instances"])
        return len({reply.text for reply in replies}) >= burst

    with LocalRun(tmp_path, write_manifest(tmp_path / "app.yaml", plan, settings, app)) as run:
        run.wait_ready()
        wait_until_asleep(run)
        [placeholder] = run.wait(lambda: run.snapshot()["plans"][0]["placeholders"])
        with ThreadPoolExecutor(24) as threads:
            clients = [threads.submit(load) for _ in range(24)]
            try:
                run.wait(all_have_answered, "every instance to answer", interval_s=0.2)
            finally:
                done.set()
        assert [client.result() for client in clients]
        assert {reply.status for reply in replies} == {200}
        assert f"Hello from {placeholder['name']}\n" in {reply.text for reply in replies}
        assert max(allocated) == burst
        wait_until_asleep(run)
        assert run.find_logs(category="funcyard.scaling")


def test_500_messages_wake_an_app_and_each_runs_once(tmp_path, storage):
    queue = QueueClient.from_connection_string(storage.connection_string, f"q{uuid.uuid4().hex}")
    queue.create_queue()
    settings = {"AzureWebJobsStorage": storage.connection_string, "QUEUE": queue.queue_name}
    spec, plan = {"scale": {"idleSeconds": 1}}, {"minimumInstances": 0, "maximumBurst": 2}
    files = {"function_app.py": WORKER}
    with LocalRun.of_app(tmp_path, files, settings=settings, spec=spec, plan=plan) as run:
        wait_until_asleep(run)
        with ThreadPoolExecutor(8) as threads:
            bodies = (base64.b64encode(b"%d" % number).decode() for number in range(500))
            list(threads.map(queue.send_message, bodies))
        run.wait(lambda: len(run.find_logs("^finished")) >= 500, "all messages", interval_s=0.25)
        wait_until_asleep(run)
        finished = [int(record["message"].split()[1]) for record in run.find_logs("^finished")]
        assert sorted(finished) == list(range(500))
        assert queue.get_queue_properties().approximate_message_count == 0


def test_apps_are_told_apart_by_name_and_follow_their_manifest(tmp_path):
    write_files(tmp_path / "code", {"function_app.py": PROBE})

    def app(namespace, **more):
        spec = {"runtime": {"stack": "python"}, "package": {"path": "code"}}
        spec |= {"settings": {"WHO": namespace}, "scale": {"preWarmedInstances": 0}}
        return resource("FunctionApp", "a", namespace, spec=spec | more)

    def who(namespace):
        return run.get("/api/env/WHO", host=f"a.{namespace}.localhost:{run.port}")

    lacking = app("two", settingsFrom=[{"secretRef": {"name": "absent"}}])
    manifest = write_manifest(tmp_path / "apps.yaml", app("one"), lacking)
    with LocalRun(tmp_path, manifest) as run:
        assert [who("one").text, who("two").status, who("three").status] == ["one", 503, 404]
        run.wait_for_log("The Secret 'absent'")
        write_manifest(manifest, app("two"))
        run.wait(lambda: who("two").text == "two", "the mended app")
        run.wait(lambda: [app["namespace"] for app in run.snapshot()["apps"]] == ["two"])
