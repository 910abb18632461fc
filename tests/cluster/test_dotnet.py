""".NET apps on their worker images."""

import http.client
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.test_publish import User
from tests.cluster.test_stacks import package_of  # noqa: F401
from tests.dotnet.helpers import fields, post_json, queued
from tests.dotnet.project import BUILD_ENVIRONMENT, write_project
from tests.support import dotnet
from tests.support.cluster import App, name_of, wait

pytestmark = pytest.mark.dotnet


@pytest.fixture(scope="module", autouse=True)
def _wanted(request):
    dotnet.skip_unless_wanted(request.config)


def test_a_published_app_answers_as_in_a_local_run(
    namespace,
    storage,
    package_of,  # noqa: F811
    tmp_path,
):
    namespace.plan()
    app = namespace.app(
        runtime={"stack": "dotnet-isolated", "version": "8.0"},
        package=package_of(dotnet.published("web", tmp_path / "web")),
        settings={"AzureWebJobsStorage": storage.connection_string},
        scale={"alwaysReadyInstances": 1, "maximumInstances": 1},
    ).wait_ready()

    def facts():
        return fields(app.get("/api/facts"))

    assert app.get("/api/hello").text == "hello"
    assert app.get("/api/data").headers["Content-Type"] is None
    assert fields(post_json(app, "/api/field", {"item": "tea"})) == {"item": "tea"}
    assert fields(app.get("/api/items/7?colour=red&colour=green"))["colour"] == "green"
    # These need the image's ICU and time zones.
    assert (facts()["money"], facts()["zone"]) == ("1.234,50 €", "01:00:00")

    assert post_json(app, "/api/order", {"item": "tea", "count": 2}).status == 202
    assert queued(storage.connection_string, "web-orders") == [{"Item": "tea", "Count": 2}]

    with pytest.raises(http.client.IncompleteRead) as broken:
        app.get("/api/events?fail=1")
    assert broken.value.partial == b"data: 0\n\n"
    [pod] = app.pods()
    wait(lambda: "broke off" in namespace.logs(name_of(pod), "host"), "the function's error")

    def hang_up():
        # Again if need be: a client that leaves before the function starts cancels nothing.
        with pytest.raises(TimeoutError):
            app.get("/api/slow?ms=60000", timeout_s=2)
        return facts()["cancelled"]

    wait(hang_up, "a function to be cancelled")


def test_several_workers_wake_from_zero_and_drain(namespace, package_of, tmp_path):  # noqa: F811
    namespace.plan()
    app = namespace.app(
        runtime={"stack": "dotnet-isolated"},
        package=package_of(dotnet.published("web", tmp_path / "web")),
        settings={"FUNCTIONS_WORKER_PROCESS_COUNT": "2"},
        scale={"maximumInstances": 1, "idleSeconds": 1},
    ).wait_asleep()

    def busy_workers():
        [facts] = namespace.cluster.snapshot(namespace.name)["apps"]
        processes = (process for each in facts["instances"] for process in each["processes"])
        return sum(p["calls"] > 0 for p in processes if p["name"].startswith("worker"))

    with ThreadPoolExecutor(2) as threads:
        replies = [threads.submit(app.get, "/api/slow?ms=12000") for _ in range(2)]
        wait(lambda: busy_workers() == 2, "a call on each worker")
        [pod] = map(name_of, app.pods())
        confined = "id -u; awk '$2 == \"/\" { print substr($4, 1, 2) }' /proc/mounts"
        assert namespace.exec(pod, "worker-1", confined).split() == ["10001", "ro"]
        namespace.evict(pod)
        assert not any(reply.done() for reply in replies)
        assert app.get("/api/hello").text == "hello"
        assert [reply.result().text for reply in replies] == ["done", "done"]
    wait(lambda: pod not in map(name_of, app.pods()), "the evicted pod to go")


def test_a_manifest_needs_no_version(namespace, package_of, tmp_path):  # noqa: F811
    namespace.plan()
    package = package_of(dotnet.published("plain", tmp_path / "built for 10"))
    app = namespace.app(runtime={"stack": "dotnet-isolated"}, package=package).wait_ready()
    assert app.get("/api/hello").text == "hello"


def test_a_project_is_published_for_its_own_version(namespace, tmp_path):
    namespace.plan()
    user = User(namespace, tmp_path)
    user.environment |= BUILD_ENVIRONMENT
    user.run("publish", "app", write_project(tmp_path))
    app = App(namespace, "app")
    assert app.get("/api/hello").text.startswith("hello")
    [pod] = app.pods()
    assert "/worker-dotnet-isolated-10.0:" in pod["spec"]["containers"][-1]["image"]
