"""What the cluster benchmarks share: apps with keys, timed requests, and the table's rows."""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.servers import APPS, KEY
from funcyard_core import keys
from tests.support.azurite import Azurite
from tests.support.cluster import Cluster, is_ready, wait
from tests.support.local import resource

SMALL_APP = {"function_app.py": (APPS / "small/function_app.py").read_text()}
HEADERS = {"x-functions-key": KEY}
# The one setting that is not a default: it changes how soon a round can begin, not what it takes.
DROWSY = {"idleSeconds": 1}


@dataclass
class Site:
    cluster: Any
    storage: Any
    rounds: int = 3
    failed: int = 0

    def first_response_s(self, app: Any) -> float:
        began_s = time.monotonic()
        self.failed += app.get("/api/work", headers=HEADERS).status != 200
        took_s = time.monotonic() - began_s
        # A placeholder answers before its label says that it is one no longer.
        wait(app.pods, "the app's pod")
        return took_s

    def row(
        self, title: str, own: Sequence[float], unit: str, target: str, beside: Sequence[float] = ()
    ) -> None:
        """With the requests that failed since the last row."""
        ratio = _spread([a / b for a, b in zip(own, beside, strict=True)], "x") if beside else ""
        other = f"{statistics.median(beside):.3g}{unit}" if beside else ""
        print(f"|{title}|{_spread(own, unit)}|{other}|{ratio}|{target}|{self.failed}|", flush=True)
        self.failed = 0


def _spread(values: Sequence[float], unit: str) -> str:
    extremes = f" ({min(values):.3g} to {max(values):.3g})" if len(set(values)) > 1 else ""
    return f"{statistics.median(values):.3g}{unit}{extremes}"


@contextlib.contextmanager
def open_site() -> Iterator[Site]:
    """The cluster of KUBECONFIG, and an Azurite here that its pods reach."""
    with tempfile.TemporaryDirectory() as directory:
        cluster = Cluster(Path(directory))
        with Azurite(directory, cluster.own_address, in_memory=True) as storage:
            yield Site(cluster, storage)


def import_key(namespace: Any, app: str) -> None:
    data = {keys.HOST_PREFIX + keys.DEFAULT: KEY}
    namespace.apply(resource("Secret", keys.secret_name(app), stringData=data))


def small_app(namespace: Any, name: str, **spec: Any) -> Any:
    import_key(namespace, name)
    return namespace.app(name, SMALL_APP, **spec)


def wait_for_placeholders(namespace: Any, count: int) -> None:
    """Until these are the namespace's only pods, so that every app sleeps and the node is quiet."""

    def settled() -> bool:
        pods = namespace.list("Pod")
        return len(pods) == count and all(
            is_ready(pod) and "funcyard.io/placeholder" in pod["metadata"]["labels"] for pod in pods
        )

    wait(settled, f"{count} placeholders and no other pod")
