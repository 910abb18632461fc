"""Where snapshots come from: a local run, or a cluster's leading operator."""

import contextlib
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from funcyard_cli.errors import CommandError
from funcyard_cli.local.runs import find_runs, read_snapshot
from funcyard_controller.snapshot import Snapshot


@dataclass(frozen=True)
class Target:
    local: bool | None  # None means a local run if there is one, and otherwise the cluster
    port: int | None
    namespace: str | None
    all_namespaces: bool
    context: str | None
    kubeconfig: str | None


@dataclass(frozen=True)
class Source:
    title: str
    namespace: str | None  # None for all
    read: Callable[[], Awaitable[bytes]]
    # For a user who may not reach the operator: what the resources' status says.
    resources: Callable[[], Awaitable[dict[str, list[dict[str, Any]]]]] | None = None

    async def snapshot(self) -> Snapshot:
        try:
            return msgspec.json.decode(await self.read(), type=Snapshot)
        except msgspec.DecodeError as error:
            raise CommandError(
                f"The answer of {self.title} cannot be read ({error}). Use the funcyard command "
                "of the same version."
            ) from None


@contextlib.asynccontextmanager
async def open_source(target: Target) -> AsyncIterator[Source]:
    if (port := local_port(target)) is not None:
        namespace = None if target.all_namespaces else target.namespace
        title = f"the local run on port {port}"
        yield Source(title, namespace, lambda: read_snapshot(port, namespace))
        return
    from funcyard_cli.cluster.client import connect
    from funcyard_cli.observe.operator import Operator

    async with connect(target.namespace, target.context, target.kubeconfig) as cluster:
        operator = Operator(cluster, None if target.all_namespaces else cluster.namespace)
        title = f"the context {cluster.context.name}"
        yield Source(title, operator.namespace, operator.snapshot, operator.resources)


def local_port(target: Target) -> int | None:
    names_cluster = target.local is False or target.context or target.kubeconfig
    if names_cluster and (target.local or target.port):
        raise CommandError(
            "--local and --port name a local run, so leave out the cluster's options."
        )
    if names_cluster or target.port:
        return target.port
    ports = sorted(find_runs())
    if len(ports) > 1:
        raise CommandError(
            f"There are local runs on the ports {', '.join(map(str, ports))}. Choose one with "
            "--port, or the cluster with --cluster."
        )
    if target.local and not ports:
        raise CommandError("You have no local run. Begin one with `funcyard start`.")
    if ports and not target.local:
        print(
            f"Showing the local run on port {ports[0]}; --cluster shows the cluster.",
            file=sys.stderr,
        )
    return ports[0] if ports else None
