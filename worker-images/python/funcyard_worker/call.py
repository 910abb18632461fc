"""One invocation, from its first message to its last."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from funcyard_worker.bodies import Download, Upload, WholeUpload
    from funcyard_worker.function import Function

# The call that a log line belongs to: its id and its function's name.
Origin = tuple[int, str]
origin: ContextVar[Origin] = ContextVar("funcyard_origin", default=(0, ""))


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
        function: Function,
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
