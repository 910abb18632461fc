"""What others keep on the cluster costs the operator no memory."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from funcyard_kube.api import MAX_PAGE_BYTES
from funcyard_kube.objects import CONFIG_MAPS
from funcyard_operator.named import NamedObjects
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

        def serves():
            # A FrontEnd learns of a new app only once it has found the new leader.
            reply = app.wait_ready().get("/api/work")
            return reply.status != 404 and reply.json()["version"] == version

        wait(serves, "a rollout")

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


async def test_a_page_is_bounded_in_bytes_and_the_listing_is_whole(api, namespace):
    names = [f"large-{number:02}" for number in range(16)]
    for name in names:
        namespace.apply(resource("ConfigMap", name, data={"a": DATA}))
    pages = [page async for page in api.pages(CONFIG_MAPS, namespace.name)]
    listed = [name_of(body) for page in pages for body in page["items"]]
    assert [name for name in listed if name.startswith("large")] == names
    assert max(len(json.dumps(page)) for page in pages) <= MAX_PAGE_BYTES


async def test_what_changed_in_a_gap_of_the_watch_is_caught_up(api, namespace, monkeypatch):
    watch, news = api.watch, asyncio.Queue()

    def watch_after_a_gap(kind, version):
        monkeypatch.undo()
        namespace.delete("ConfigMap", "deleted")
        namespace.apply(resource("ConfigMap", "changed", data={"a": "2"}))
        return watch(kind, "1")  # which the API server has forgotten

    monkeypatch.setattr(api, "watch", watch_after_a_gap)
    named = NamedObjects(api, CONFIG_MAPS, news.put_nowait)
    deleted, changed = (f"{namespace.name}/{name}" for name in ("deleted", "changed"))
    for key in (deleted, changed):
        body = namespace.apply(resource("ConfigMap", key.partition("/")[2], data={"a": "1"}))
        named.add(key, "app")
        named.observe(body)
    running = asyncio.create_task(named.run())
    try:
        async with asyncio.timeout(30):
            while named.get(deleted) or named.get(changed).data != {"a": b"2"}:
                await news.get()
    finally:
        running.cancel()
    assert named.is_known(deleted)
