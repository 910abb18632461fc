"""The control plane with 10, 100 and 1,000 sleeping apps, and FrontEnds by the cost of a request.

This restarts the operator and the FrontEnds, so it is not for a cluster that is in use.
"""

import base64
import contextlib
import gzip
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from azure.storage.queue import QueueServiceClient
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.cluster_site import DROWSY, HEADERS, Site, small_app, wait_for_placeholders
from benchmarks.load import Request, Sample, flat_out
from benchmarks.servers import Server
from funcyard_controller import stored_revisions
from funcyard_core import keys
from funcyard_core.resources import APP_LABEL
from funcyard_operator.cluster import RELIST_S
from tests.support.cluster import App, name_of, wait
from tests.support.cluster_load import Queues
from tests.support.local import resource, wait_until

FEW, SOME, MANY = 10, 100, 1000
QUEUE_EVERY = 10
LOAD_S = 4
CONNECTIONS = 64
_CPU, _MEMORY = "process_cpu_seconds_total", "process_resident_memory_bytes"


def _pods(site: Site, *components: str) -> list[str]:
    return [name_of(pod) for each in components for pod in site.cluster.component(each)]


def _total(site: Site, pods: list[str], metric: str) -> float:
    """Without parsing the whole page, which with many apps would take the node's CPU."""
    lines = (line for pod in pods for line in site.cluster.system.scrape(pod).splitlines())
    return sum(float(line.split()[1]) for line in lines if line.startswith(f"{metric} "))


@dataclass
class _FrontEnds(Server):
    site: Site = field(kw_only=True)

    def cpu_s(self) -> float:
        return _total(self.site, _pods(self.site, "frontend"), _CPU)


def _load(site: Site, app: Any, port: int, connections: int) -> Sample:
    directory = Path(site.storage.directory)
    server = _FrontEnds(directory, port=port, address=site.cluster.node_address, site=site)
    sample = flat_out(
        server, Request("/api/work", HEADERS | {"Host": app.host}), connections, LOAD_S
    )
    site.failed += sample.failed
    return sample


class Fleet:
    """Two apps that really started, and copies of what they stored, as from a backup.

    A new app is started once to learn its functions, and a small node cannot do that 1,000 times.
    """

    def __init__(self, site: Site, namespace: Any) -> None:
        self.site, self.namespace = site, namespace
        self._queues = QueueServiceClient.from_connection_string(site.storage.connection_string)
        settings = Queues(site.storage).settings
        self._queue = settings["JOBS"]
        namespace.plan(minimumInstances=1)
        scale = DROWSY | {"maximumInstances": 1}
        small_app(namespace, "app-0", scale=scale, settings=settings).wait_asleep()
        small_app(namespace, "app-1", scale=scale).wait_asleep()
        self._stored = [self._backup("app-0"), self._backup("app-1")]
        self.size = 2

    def _backup(self, name: str) -> tuple[Any, Any, bytes]:
        get = self.namespace.get
        packed = get("Secret", stored_revisions.secret_name(name))["data"][
            stored_revisions.SECRET_KEY
        ]
        stored_keys = get("Secret", keys.secret_name(name))["data"]
        return get("FunctionApp", name)["spec"], stored_keys, base64.b64decode(packed)

    def _copy(self, index: int) -> list[Any]:
        name, (spec, stored_keys, packed) = f"app-{index}", self._stored[index % QUEUE_EVERY > 0]
        if not index % QUEUE_EVERY:
            queue = self._queues.create_queue(f"{self._queue}-{index}").queue_name
            spec = spec | {"settings": spec["settings"] | {"JOBS": queue}}
            text = gzip.decompress(packed).decode().replace(self._queue, queue)
            packed = gzip.compress(text.encode())
        data = {stored_revisions.SECRET_KEY: base64.b64encode(packed).decode()}
        secrets = [
            resource("Secret", keys.secret_name(name), data=stored_keys),
            resource(
                "Secret",
                stored_revisions.secret_name(name),
                data=data,
                type=stored_revisions.SECRET_TYPE,
            ),
        ]
        for secret in secrets:
            secret["metadata"]["labels"] = {APP_LABEL: name}
        return [*secrets, resource("FunctionApp", name, spec=spec)]

    def grow(self, size: int) -> None:
        def create(body: Any) -> None:
            self.site.cluster.kind(body["kind"]).create(namespace=self.namespace.name, body=body)

        with ThreadPoolExecutor(4) as threads:
            for bodies in zip(*map(self._copy, range(self.size, size)), strict=True):
                list(threads.map(create, bodies))
        self.size = size

        def all_asleep() -> bool:
            statuses = (each.get("status", {}) for each in self.namespace.list("FunctionApp"))
            conditions = (c for status in statuses for c in status.get("conditions", ()))
            return sum(c["reason"] == "Asleep" for c in conditions) == size

        wait_until(all_asleep, f"{size} sleeping apps", 300, interval_s=3)

    def sleeper(self) -> Any:
        wait_for_placeholders(self.namespace, 1)
        return App(self.namespace, f"app-{self.size - 1}")

    def wakes_s(self) -> list[float]:
        return [self.site.first_response_s(self.sleeper()) for _ in range(self.site.rounds + 2)]

    def routing_us(self) -> list[float]:
        app, (_, port) = self.sleeper(), self.site.cluster.frontend
        samples = [_load(self.site, app, port, CONNECTIONS) for _ in range(self.site.rounds + 1)]
        return [1e6 / sample.per_cpu_second for sample in samples[1:]]

    def restart_s(self) -> float:
        """From deleting every operator pod until a new one has woken an app."""
        app, system, old = self.sleeper(), self.site.cluster.system, _pods(self.site, "operator")
        began_s = time.monotonic()
        for pod in old:
            system.delete("Pod", pod)
        wait(lambda: not any(system.get("Pod", pod) for pod in old), "the old operators to go")
        took_s = time.monotonic() - began_s
        took_s += self.site.first_response_s(app)
        self.site.cluster.wait_rolled_out("operator")
        return took_s


def _memory_mib(site: Site) -> float:
    frontend = max(_total(site, [pod], _MEMORY) for pod in _pods(site, "frontend"))
    return (_total(site, [site.cluster.leader()], _MEMORY) + frontend) / 2**20


def _api_writes(site: Site) -> float:
    pages = (site.cluster.system.scrape(pod) for pod in _pods(site, "operator"))
    return sum(
        sample.value
        for page in pages
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name == "funcyard_operator_api_requests_total"
        and sample.labels["method"] != "GET"
        and sample.labels["resource"] != "leases"
    )


def _idle(site: Site) -> None:
    """For as long as the operator takes to list everything anew, with a scrape at each round."""
    pods, shares = _pods(site, "operator", "monitor", "frontend", "packages"), []
    writes = _api_writes(site)
    for _ in range(site.rounds):
        began_s, before_s = time.monotonic(), _total(site, pods, _CPU)
        time.sleep(RELIST_S / site.rounds)
        shares.append(100 * (_total(site, pods, _CPU) - before_s) / (time.monotonic() - began_s))
    title = f"Idle, {MANY:,} apps"
    site.row(f"{title}: CPU of all {len(pods)} platform pods", shares, "% of a core", "10%")
    site.row(f"{title}: API writes but the Lease", [_api_writes(site) - writes], "", "0")


def sleeping_apps(site: Site) -> None:
    for component in ("operator", "frontend"):  # so that no earlier run's memory counts
        site.cluster.system.kubectl("rollout", "restart", f"deployment/funcyard-{component}")
        site.cluster.wait_rolled_out(component)
    with site.cluster.new_namespace() as namespace:
        fleet = Fleet(site, namespace)
        fleet.grow(FEW)
        few_wakes_s, few_routing_us = fleet.wakes_s(), fleet.routing_us()
        fleet.grow(SOME)
        title = "Memory of the leading operator and a FrontEnd"
        site.row(f"{title}, {SOME} apps", [_memory_mib(site)], " MiB", "180 MiB")
        fleet.grow(MANY)
        many = f"{MANY:,} apps beside {FEW}"
        site.row(f"Waking an app, {many}", fleet.wakes_s(), " s", "1.2x", few_wakes_s)
        site.row(
            f"FrontEnd CPU a request, {many}", fleet.routing_us(), " µs", "1.2x", few_routing_us
        )
        fleet.sleeper().wait_for_condition("ScalingLimited", "False")  # the load's last trace
        _idle(site)
        site.row(f"{title}, {MANY:,} apps", [_memory_mib(site)], " MiB", "")
        restarts_s = [fleet.restart_s() for _ in range(site.rounds)]
        site.row(f"Every operator deleted, to a woken app, {MANY:,} apps", restarts_s, " s", "15 s")


@contextlib.contextmanager
def _one_frontend(site: Site) -> Iterator[int]:
    """The node port of a Service that leads to one of the FrontEnds."""
    system, pod, name = site.cluster.system, _pods(site, "frontend")[0], "one-frontend"
    system.patch("Pod", pod, {"metadata": {"labels": {name: "true"}}})
    try:
        yield site.cluster.expose(name, {name: "true"})
    finally:
        system.delete("Service", name)
        system.patch("Pod", pod, {"metadata": {"labels": {name: None}}})


def two_frontends(site: Site) -> None:
    """Each FrontEnd has the same number of connections on both sides."""
    count = len(_pods(site, "frontend"))
    with site.cluster.new_namespace() as namespace, _one_frontend(site) as one:
        app = small_app(namespace, "small", scale={"maximumInstances": 1}).wait_ready()
        sides = ((site.cluster.frontend[1], count * CONNECTIONS), (one, CONNECTIONS))
        rounds = [
            [1e6 / _load(site, app, *side).per_cpu_second for side in sides]
            for _ in range(site.rounds + 1)
        ]
    own, single = zip(*rounds[1:], strict=True)
    site.row(f"FrontEnd CPU a request, {count} FrontEnds beside 1", own, " µs", "", single)
