"""What one applied FunctionApp gives its user."""

import base64

import pytest

from funcyard_core.resources import APP_LABEL, PLAN_LABEL
from tests.support.cluster import name_of, wait
from tests.support.local import resource

TWO_WORKERS = {"FUNCTIONS_WORKER_PROCESS_COUNT": "2"}


@pytest.fixture(scope="module")
def app(module_namespace):
    module_namespace.plan("premium")
    scale = {"alwaysReadyInstances": 1, "maximumInstances": 1}
    return module_namespace.app(plan="premium", settings=TWO_WORKERS, scale=scale).wait_ready()


def stored_keys(app):
    data = app.namespace.get("Secret", f"{app.name}-funcyard-keys")["data"]
    return {name: base64.b64decode(value).decode() for name, value in data.items()}


def test_a_pod_has_a_host_and_its_workers(app):
    [pod] = app.wait_for_instances(1)
    assert [each["name"] for each in pod["spec"]["containers"]] == ["host", "worker-0", "worker-1"]
    assert {APP_LABEL: "app", PLAN_LABEL: "premium"}.items() <= pod["metadata"]["labels"].items()
    for path in ("/api/work", "/api/plain"):
        assert app.get(path).json()["instance"] == name_of(pod)


def test_kubectl_shows_and_explains_it(app):
    app.wait_for_instances(1)
    row = app.namespace.kubectl("get", "functionapps", "--no-headers").stdout.split()
    assert row[:2] + row[3:6] == ["app", "True", "1", "python", f"http://{app.host}"]
    explained = app.namespace.kubectl("explain", "functionapp.spec.scale.idleSeconds").stdout
    assert "Quiet time" in explained


def test_every_process_serves_metrics_and_health_away_from_the_public_port(app, cluster):
    instance = app.get("/api/work").json()["instance"]
    wait(lambda: app.pods()[0]["status"]["containerStatuses"][0]["ready"], "the host's probe")
    assert app.namespace.metric(instance, "funcyard_host_invocations_total", function="work") > 0
    frontends = [name_of(pod) for pod in cluster.component("frontend")]
    counted = ("funcyard_frontend_requests_total", {"namespace": app.namespace.name})
    assert sum(cluster.system.metric(pod, counted[0], **counted[1]) for pod in frontends) > 0
    operators = [name_of(pod) for pod in cluster.component("operator")]
    assert sum(cluster.system.metric(pod, "funcyard_operator_leader") for pod in operators) == 1
    for pod in frontends + operators:
        assert cluster.system.scrape(pod, "/healthz") == "ok\n"
    for path in ("/metrics", "/healthz", "/snapshot"):
        assert app.get(path).status == 404


def test_function_code_has_no_token_and_a_read_only_root(app):
    script = "id -u; ls /run; ls /var/run/secrets; touch /x; touch /tmp/x $HOME/x && echo wrote"
    output = app.post("/api/shell", script).json()["output"]
    assert output.splitlines()[0] == "10001"
    assert "funcyard-token" not in output
    assert "'/var/run/secrets': No such file" in output
    assert "'/x': Read-only file system" in output
    assert output.endswith("wrote")


def test_the_snapshot_lists_an_instances_processes(app, cluster):
    app.wait_for_instances(1)
    [facts] = cluster.snapshot(app.namespace.name)["apps"]
    processes = facts["instances"][0]["processes"]
    assert [each["name"] for each in processes] == ["host", "worker-0", "worker-1"]


def test_a_crash_costs_one_worker_and_no_container(app):
    def pids():
        return {app.get("/api/plain").json()["pid"] for _ in range(10)}

    before = wait(lambda: len(seen := pids()) == 2 and seen, "both workers")
    assert app.get("/api/crash").status == 500
    after = wait(lambda: len(seen := pids()) == 2 and seen, "both workers again")
    assert len(before & after) == 1
    assert not any(each["restartCount"] for each in app.pods()[0]["status"]["containerStatuses"])


def test_keys_and_readiness_survive_sleep_and_only_the_keys_outlive_the_app(namespace):
    app = namespace.app(scale={"idleSeconds": 1}).wait_asleep()
    key = stored_keys(app)["functions.private.default"]
    namespace.kubectl("wait", "--for=condition=Ready", "functionapp/app", "--timeout=20s")
    app.change(scale={"idleSeconds": 300})
    assert app.get(f"/api/private?code={key}").status == 200
    assert app.get("/api/private?code=wrong").status == 401
    assert stored_keys(app)["functions.private.default"] == key

    namespace.delete("FunctionApp", "app")
    wait(lambda: not namespace.list("Pod") and len(namespace.list("Secret")) == 1, "the rest to go")
    assert stored_keys(app)["functions.private.default"] == key
    assert app.get("/api/work").status == 404


def test_imported_keys_work_and_stay_the_users(namespace):
    imported = {"host.master": "from-azure\n"}
    namespace.apply(resource("Secret", "app-funcyard-keys", stringData=imported))
    app = namespace.app().wait_ready()
    assert app.get("/api/private?code=from-azure").status == 200

    namespace.patch("Secret", "app-funcyard-keys", {"stringData": {"host.master": "rotated"}})
    wait(lambda: app.get("/api/private?code=from-azure").status == 401, "the old key to end")
    assert app.get("/api/private?code=rotated").status == 200

    namespace.delete("FunctionApp", "app")
    wait(lambda: not namespace.get("Secret", "app-funcyard-revisions"), "its own Secret to go")
    assert stored_keys(app)["host.master"] == "rotated"
