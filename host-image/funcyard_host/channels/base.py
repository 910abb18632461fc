"""One invocation model, whatever a worker speaks: every channel carries `wire.worker` messages."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from funcyard_core.wire.channel import Receiver
from funcyard_core.wire.worker import ToWorker
from funcyard_host.slot import Slot


@dataclass(frozen=True)
class AppContext:
    """What a worker that can only start once there is an app needs to know of it."""

    directory: Path
    environment: dict[str, str]
    host_json: dict[str, Any]  # with overrides; lower-case keys


class WorkerChannel(Protocol):
    closed: asyncio.Future[str]

    def send(self, message: ToWorker, blob: bytes = b"") -> None: ...

    def abort(self, reason: str) -> None:
        """Free what the channel holds, and resolve `closed`. The host ends the process."""


@runtime_checkable
class HearsHangUps(Protocol):
    """A channel whose worker, on Azure too, is told when a call's client has hung up."""

    def hung_up(self, call_id: int) -> None: ...


@runtime_checkable
class ExitsWhenAsked(Protocol):
    """A channel whose `abort` may have promised its worker some seconds in which to exit."""

    exit_grace_s: int


class Connector(Protocol):
    needs_app: bool
    """If false, a placeholder starts the worker early."""

    async def connect(self, slot: Slot, app: AppContext | None, receive: Receiver) -> WorkerChannel:
        """Start a worker in the slot, and return once it can be sent Load.

        The host cancels this if the process exits first. Raises AppConfigError if the app gives
        it nothing to start.
        """
