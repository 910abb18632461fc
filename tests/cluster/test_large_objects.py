"""What others keep on the cluster costs the operator no memory."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import name_of, wait
from tests.support.local import resource

# Kubernetes allows 1 MiB of data, and 256 KiB of annotations, which a listing of metadata has.
DATA, NOTE = "x" * 600_000, "x" * 200_000
COUNT = 125


def peak_mib(cluster):
    """Of the operator that leads."""
    script = "cat $(grep -lx python /proc/[0-9]*/comm | sed s/comm/status/) | grep VmHWM"
    return int(cluster.system.exec(cluster.leader(), "operator", script).split()[1]) >> 10


def restart_operators(cluster):
    for pod in cluster.component("operator"):
        cluster.system.delete("Pod", name_of(pod))
    cluster.wait_rolled_out("operator")


@pytest.mark.disruptive
def test_unused_config_maps_and_secrets_are_not_read(cluster, namespace):
    def create(number):
        kind, field = (("ConfigMap", "data"), ("Secret", "stringData"))[number % 2]
        body = resource(kind, f"unused-{number}", **{field: {"a": DATA}})
        body["metadata"]["annotations"] = {"note": NOTE}
        cluster.kind(kind).create(namespace=namespace.name, body=body)

    def rolls_out(version):
        namespace.apply(resource("ConfigMap", "used", data={"VERSION": version}))
        wait(lambda: app.wait_ready().get("/api/work").json()["version"] == version, "a rollout")

    restart_operators(cluster)
    namespace.apply(resource("ConfigMap", "used"))
    app = namespace.app(settingsFrom=[{"configMapRef": {"name": "used"}}])
    rolls_out("1")
    before_mib = peak_mib(cluster)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(create, range(2 * COUNT)))
    rolls_out("2")
    watched_mib = peak_mib(cluster)
    restart_operators(cluster)
    rolls_out("3")
    listed_mib = peak_mib(cluster)
    print(f"Peak MiB: {before_mib} before, {watched_mib} watching, {listed_mib} after a restart")
    assert max(watched_mib, listed_mib) < before_mib + 50
    for pod in cluster.component("operator"):
        assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
