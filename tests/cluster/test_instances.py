"""One instance, when a process or a container of it fails."""

from tests.support.cluster import is_ready, name_of, wait
from tests.support.local import resource

ONE = {"alwaysReadyInstances": 1, "maximumInstances": 1, "preWarmedInstances": 0}


def restarts(app):
    [pod] = app.pods()
    return {each["name"]: each["restartCount"] for each in pod["status"]["containerStatuses"]}


def signal_host(app, signal):
    [facts] = app.namespace.cluster.snapshot(app.namespace.name)["apps"]
    [instance] = facts["instances"]
    host = next(each for each in instance["processes"] if each["name"] == "host")
    app.namespace.exec(instance["name"], "worker-0", f"kill -{signal} {host['pid']}")


def test_a_restarted_host_gets_its_app_again(namespace):
    app = namespace.app(settings={"VERSION": "1"}, scale=ONE).wait_ready()
    [pod] = app.wait_for_instances(1)
    signal_host(app, "KILL")
    wait(lambda: restarts(app)["host"] == 1, "the host's restart")
    answer = app.get("/api/work").json()
    assert (answer["instance"], answer["version"]) == (name_of(pod), "1")
    assert restarts(app) == {"host": 1, "worker-0": 0}


def test_a_frozen_host_does_not_keep_the_app_down(namespace):
    app = namespace.app(scale=ONE).wait_ready()
    wait(lambda: is_ready(app.pods()[0]), "the host's probes")
    signal_host(app, "STOP")
    wait(lambda: restarts(app)["host"] == 1, "the host's restart", timeout_s=45)
    assert app.get("/api/work").status == 200


def test_running_out_of_memory_costs_one_worker(namespace):
    namespace.plan(resources={"limits": {"memory": "512Mi"}})
    app = namespace.app(settings={"FUNCTIONS_WORKER_PROCESS_COUNT": "2"}, scale=ONE).wait_ready()

    def both_workers():
        pids = {app.get("/api/plain").json()["pid"] for _ in range(10)}
        return len(pids) == 2 and pids

    before = wait(both_workers, "both workers")
    assert app.get("/api/hog").status == 500
    assert len(before & wait(both_workers, "both workers again")) == 1
    assert restarts(app)["host"] == 0


def test_in_process_there_are_no_worker_containers(namespace):
    app = namespace.app(runtime={"stack": "python", "inProcess": True}, scale=ONE).wait_ready()
    assert app.get("/api/plain").status == 200
    assert [each["name"] for each in app.pods()[0]["spec"]["containers"]] == ["host"]


def test_function_code_gets_the_volumes_and_identity_that_its_app_asks_for(namespace):
    annotations = {
        "azure.workload.identity/client-id": "a-client",
        "azure.workload.identity/tenant-id": "a-tenant",
    }
    account = resource("ServiceAccount", "orders")
    account["metadata"]["annotations"] = annotations
    namespace.apply(account)
    namespace.apply(resource("ConfigMap", "rates", data={"vat": "20"}))
    app = namespace.app(
        serviceAccountName="orders",
        automountServiceAccountToken=True,
        volumes=[{"name": "rates", "configMap": {"name": "rates"}}],
        volumeMounts=[{"name": "rates", "mountPath": "/etc/rates"}],
    ).wait_ready()
    script = (
        "test -s $AZURE_FEDERATED_TOKEN_FILE && "
        "test -s /var/run/secrets/kubernetes.io/serviceaccount/token && "
        "echo $AZURE_CLIENT_ID $AZURE_TENANT_ID $(cat /etc/rates/vat)"
    )
    assert app.post("/api/shell", script).json()["output"] == "a-client a-tenant 20"
