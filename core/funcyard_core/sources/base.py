"""What every trigger and binding offers.

Opening one checks its configuration, raises AppConfigError, and does no I/O. `registry` maps
binding types to modules, and imports a module only when an app uses it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from funcyard_core.config import Settings
from funcyard_core.values import Value

# A binding's JSON with lower-case keys. The registry resolves `%settings%` in it.
Binding = Mapping[str, Any]
# Fills a text's `{expressions}` for one call.
Expand = Callable[[str], str]


@dataclass(frozen=True)
class WorkloadIdentity:
    """The app's own service account, for connections that name no secret."""

    client_id: str
    tenant_id: str
    authority_host: str
    token: Callable[[], Awaitable[str]]


@dataclass(frozen=True)
class SourceContext:
    app: str  # namespace/name
    instance: str  # empty in the controller
    settings: Settings
    extensions: Mapping[str, Any]  # from host.json; lower-case keys
    cores: int = 1
    identity: Callable[[], Awaitable[WorkloadIdentity | None]] | None = None
    # The operator dials addresses that tenants chose, so there every address that a name
    # resolves to must pass this before anything is sent. It raises SourceUnavailable.
    check_address: Callable[[str], None] | None = None
    # What one app's bindings share, such as clients. `registry.close_shared` ends them.
    shared: dict[Any, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Event:
    value: Value
    metadata: dict[str, Any]  # JSON values, under Azure's names


class Listener(Protocol):
    """The host's side of a trigger that is listening."""

    stopping: asyncio.Event

    async def run(self, event: Event) -> bool:
        """Run the function and write its outputs. False if either failed; it never raises."""

    def report(self, error: str) -> None:
        """Say why the source cannot be reached or, with "", that it can again."""


class Trigger(Protocol):
    """A source of work for one function."""

    target: int
    """The backlog that one instance is meant to carry."""

    counts_running: bool
    """Whether running events are in a backlog above 0. If so, demand is the greater of the backlog
    and the calls that hosts report; if not, it is their sum."""

    async def backlog(self) -> int:
        """Events to be done. A source with no backlog answers 1, to stay awake.

        Raises SourceUnavailable when it cannot tell: 0 would scale a busy app in.
        """

    async def listen(self, listener: Listener) -> None:
        """Run events until `stopping` is set, then finish and settle those already taken.

        It outlasts any failure of the source.
        """

    async def aclose(self) -> None: ...


@runtime_checkable
class RunsManually(Protocol):
    """A trigger that makes more of the admin API's `input` than a bare text."""

    async def run_manually(self, listener: Listener, text: str) -> bool: ...


class Input(Protocol):
    async def read(self, expand: Expand) -> Value | None: ...


class Output(Protocol):
    async def write(self, value: Value, expand: Expand) -> None:
        """Returns once the value is safely stored."""
