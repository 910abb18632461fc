"""How long Kubernetes alone takes: pods that are created directly, with no controller.

The kubelet reports a pod some time after it runs, so each pod calls this machine instead.
"""

import contextlib
import copy
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from kubernetes.dynamic.exceptions import DynamicApiError

from tests.support.cluster import TIMEOUT_S, wait
from tests.support.local import resource, wait_until

Json = dict[str, Any]
Spec = Callable[[str, int], Json]  # from the address that the pod is to call

_UP = b'"placeholder"'  # what a host reports once it and its workers run
_SERVER = """
import http.server, socket, socketserver
server = socketserver.TCPServer(("", 8080), http.server.SimpleHTTPRequestHandler)
socket.create_connection(({address!r}, {port})).sendall({up!r})
server.serve_forever()
"""


class BareStart(NamedTuple):
    listening_s: float
    answered_s: float  # which a client must wait for: until then, nobody knows the pod's address


def bare(instance: Json, address: str, port: int) -> Json:
    """`sleep` and Python's own web server, in the worker's image. No volumes, probes or limits."""
    worker = instance["spec"]["containers"][1]
    same = {name: worker[name] for name in ("image", "imagePullPolicy", "securityContext")}
    script = _SERVER.format(address=address, port=port, up=_UP)
    return {
        "containers": [
            same | {"name": "idle", "command": ["sleep", "600"]},
            same | {"name": "server", "command": ["python3", "-c", script], "workingDir": "/mnt"},
        ],
        "securityContext": instance["spec"]["securityContext"],
        "imagePullSecrets": instance["spec"].get("imagePullSecrets"),
        "automountServiceAccountToken": False,
    }


def twin(instance: Json, address: str, port: int) -> Json:
    """The instance's own spec. Its host takes this machine for the controller, and gets no app."""
    spec: Json = copy.deepcopy(instance["spec"])
    del spec["nodeName"]
    for variable in spec["containers"][0]["env"]:
        if variable["name"] == "FUNCYARD_CONTROLLER":
            variable["value"] = f"{address}:{port}"
    return spec


def _start(namespace: Any, spec: Spec, name: str) -> None:
    with socket.create_server((namespace.cluster.own_address, 0)) as listener:
        listener.settimeout(TIMEOUT_S)
        body = spec(*listener.getsockname()) | {"terminationGracePeriodSeconds": 1}
        pod = resource("Pod", name, spec=body)
        namespace.cluster.kind("Pod").create(namespace=namespace.name, body=pod)
        heard = b""
        while _UP not in heard:
            with listener.accept()[0] as connection:
                while _UP not in heard and (more := connection.recv(1 << 16)):
                    heard += more


@contextlib.contextmanager
def _running(namespace: Any, spec: Spec, count: int) -> Iterator[list[str]]:
    names = [f"direct-{index}" for index in range(count)]
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(partial(_start, namespace, spec), names))
    yield names
    for name in names:
        namespace.delete("Pod", name)
    wait(lambda: not any(namespace.get("Pod", name) for name in names), "the pods to go")


def start_s(namespace: Any, spec: Spec, count: int) -> float:
    began_s = time.monotonic()
    with _running(namespace, spec, count):
        return time.monotonic() - began_s


def bare_start(namespace: Any, instance: Json) -> BareStart:
    def answers() -> bool:
        with contextlib.suppress(DynamicApiError):
            return bool(namespace.scrape(names[0], "/", 8080))
        return False

    began_s = time.monotonic()
    with _running(namespace, partial(bare, instance), 1) as names:
        listening_s = time.monotonic() - began_s
        wait_until(answers, "the bare pod's answer", interval_s=0.01)
        return BareStart(listening_s, time.monotonic() - began_s)
