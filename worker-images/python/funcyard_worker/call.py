"""One invocation, from its first message to its last."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from funcyard_worker.bodies import Download, Upload, WholeUpload
from funcyard_worker.outbox import Headers, Spans

# The outputs' spans, values and files, then the response's status, headers and body.
Results = tuple[Spans, bytes, Sequence[tuple[str, str, str]], int, Headers, bytes]

# The call that a log line belongs to: its id and its function's name.
Origin = tuple[int, str]
origin: ContextVar[Origin] = ContextVar("funcyard_origin", default=(0, ""))


class Callee(Protocol):
    """What a call needs of its function. `function.Function` provides it."""

    name: str
    directory: str
    code: Callable[..., Any]
    is_async: bool
    streams: bool

    def arguments(self, call: Call) -> dict[str, Any]: ...

    def results(self, call: Call, returned: Any, arguments: dict[str, Any]) -> Results: ...


class Call:
    """The state of one call that this worker has been sent and has not yet answered."""

    # Most calls never set these, and a class default costs them nothing.
    task: asyncio.Task[None] | None = None
    upload: Upload | None = None
    gathering: WholeUpload | None = None
    download: Download | None = None
    cancelled = False
    job: Callable[[], None] | None = None
    """What a thread runs for a call that otherwise lives on the event loop."""

    def __init__(
        self,
        call_id: int,
        function: Callee,
        invocation: Mapping[str, Any] | None,
        request: Sequence[Any] | None,
        blob: bytes,
    ) -> None:
        self.id = call_id
        self.function = function
        self.invocation = invocation
        self.request = request
        """The `http` message: tag, id, function, method, url, headers, query, params, ..."""
        self.blob = blob
