"""Which channel a worker gets. Each is imported only where it is used: gRPC is large."""

from funcyard_host.channels.base import Connector
from funcyard_host.channels.socket import SocketConnector
from funcyard_host.slot import Slot


def select_connector(stack: str, slot: Slot, *, in_process: bool) -> Connector:
    """The slot's launcher must be attached, since it is what brings a worker.config.json."""
    if in_process:
        from funcyard_host.channels.in_process import InProcessConnector

        return InProcessConnector()
    if stack == "custom":
        from funcyard_host.channels.custom import CustomHandlerConnector

        return CustomHandlerConnector()
    if stack not in ("python", "node") or (slot.directory / "worker.config.json").exists():
        from funcyard_host.channels.functionrpc import FunctionRpcConnector

        return FunctionRpcConnector(stack)
    return SocketConnector()
