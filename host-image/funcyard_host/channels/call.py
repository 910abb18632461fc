"""One call inside an Adapter: its inputs, its request body, and the ways to answer it."""

import asyncio
import logging
import re
import uuid
from collections.abc import AsyncIterator, Callable
from random import randbytes
from time import time
from typing import Any

from funcyard_core import spool
from funcyard_core.errors import AppConfigError
from funcyard_core.service import timestamp
from funcyard_core.values import Value
from funcyard_core.wire import worker as wire
from funcyard_core.wire.channel import Receiver
from funcyard_core.wire.stream import WINDOW_BYTES, Cancel, Chunk, Credit, End
from funcyard_host import expressions
from funcyard_host.aspnet.query import parse_query
from funcyard_host.aspnet.responses import Headers

log = logging.getLogger("funcyard.host")

_NO_INVOCATION = wire.Invocation()
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


def nothing(*_: object) -> None:
    """A callback that has not been set."""


class CallFailed(Exception):
    """Fails a call. Its arguments are those of `wire.Failed`: an error and maybe a stack."""


class Call:
    """An Invoke or InvokeHttp, and the messages that follow it.

    It is over after `succeed` without `more`, `end` or `fail`.
    """

    # Class-level defaults, so that a plain call sets only what it uses.
    changed: Callable[[], None] = nothing  # told of a cancellation, and of room in the `window`
    cancelled = False
    hung_up = False  # whether the call was cancelled because its client left
    responding = False
    over = False
    window = WINDOW_BYTES  # how much more of a body may be written
    closing: Callable[[], None] = nothing  # told when it is over
    inputs: dict[str, Value] = {}
    _new_trace: dict[str, str] = {}
    _files: spool.Files | None = None
    _upload: asyncio.Queue[bytes | End | Cancel] | None = None

    def __init__(
        self,
        message: wire.Invoke | wire.InvokeHttp,
        blob: bytes,
        prefix: str,
        reply: Receiver,
        running: "dict[int, Call]",
    ) -> None:
        """The call is in `running` until it is over."""
        self.id = message.id
        self.function = message.function
        self.invocation_id = f"{prefix}{message.id:012x}"
        self.invocation = invocation = message.invocation or _NO_INVOCATION
        self.http = message if isinstance(message, wire.InvokeHttp) else None
        self.first_part = blob
        self.trigger_metadata = invocation.metadata
        """An event's metadata: JSON values, and a Value for each typed collection."""
        if invocation.inputs or invocation.files:
            self.inputs, self.first_part = wire.unpack(invocation.inputs, blob, invocation.files)
        if invocation.typed_metadata:
            typed, self.first_part = wire.unpack(invocation.typed_metadata, self.first_part)
            self.trigger_metadata = invocation.metadata | typed
        if self.http is not None and self.http.more:
            self._upload = asyncio.Queue()
        self._reply = reply
        self._running = running
        running[self.id] = self

    @property
    def is_at_hand(self) -> bool:
        """Whether its body and inputs are all in memory."""
        return self._upload is None and not self.invocation.files

    def hear(self, message: Chunk | End | Credit | Cancel, blob: bytes) -> None:
        if isinstance(message, Credit):
            self.window += message.bytes
            self.changed()
        elif self._upload is not None:
            self._upload.put_nowait(bytes(blob) if isinstance(message, Chunk) else message)

    def new_file(self) -> str:
        """The path of an empty file that lasts as long as the call."""
        self._files = self._files or spool.Files()
        return self._files.new_path()

    def close(self) -> None:
        self.closing()
        self.over, self.changed, self.closing = True, nothing, nothing
        del self._running[self.id]
        if self._files is not None:
            self._files.close()

    async def body(self) -> AsyncIterator[bytes]:
        """The request's body as it arrives. It can be read once."""
        yield self.first_part
        while self._upload and not isinstance(part := await self._upload.get(), End):
            if isinstance(part, Cancel):
                raise CallFailed("The client hung up before it had sent the whole body.")
            yield part
            self._reply(Credit(self.id, len(part)), b"")

    async def whole_body(self) -> Value:
        if self._upload is None:
            return Value("bytes", self.first_part)
        return await self.gather(self.body())

    async def gather(self, parts: AsyncIterator[bytes]) -> Value:
        """The parts as one value. A large one goes to a file, so that many calls fit in memory."""
        start = bytearray()
        async for part in parts:
            start += part
            if len(start) > spool.LARGE_BYTES:
                break
        else:
            return Value("bytes", bytes(start))
        with open(path := self.new_file(), "wb") as file:
            await asyncio.to_thread(file.write, start)
            async for part in parts:
                await asyncio.to_thread(file.write, part)
        return Value("bytes", b"", path)

    def metadata(self, body: bytes) -> dict[str, Any]:
        """The trigger's metadata, with those of the payload's fields whose names it lacks."""
        if (http := self.http) is None:
            return self.trigger_metadata
        query = parse_query(http.url.partition("?")[2], last_wins=True) if http.query else {}
        return expressions.http_metadata(body, query, http.params, http.headers)

    def binding_data(self, body: bytes, trigger: dict[str, Any]) -> dict[str, Any]:
        """The metadata with all of the payload's fields, which replace its own, as on Azure."""
        metadata = self.metadata(body)
        if not self.inputs:
            return metadata
        payload = self.inputs.get(wire.PAYLOAD) or self.inputs.get(trigger["name"])
        if payload is None or str(trigger["type"]).lower() == "timertrigger":
            return metadata
        return expressions.binding_data(metadata, payload)

    def sys_metadata(self) -> dict[str, Any]:
        """What Azure adds to every trigger's metadata, as `sys`."""
        return {"MethodName": self.function, "UtcNow": timestamp(time()), "RandGuid": uuid.uuid4()}

    def trace_headers(self, *, sample: bool) -> dict[str, str]:
        """The trace that the call is part of. If there is none, `sample` starts one."""
        invocation, headers = self.invocation, self.http.headers if self.http else {}
        parent = invocation.traceparent or headers.get("traceparent", "")
        if not (parent and _TRACEPARENT.match(parent)):
            if sample and not self._new_trace:
                self._new_trace = {"traceparent": new_traceparent(sampled=True)}
            return self._new_trace
        state = invocation.tracestate or headers.get("tracestate")
        return {"traceparent": parent} | ({"tracestate": state} if state else {})

    def succeed(
        self,
        outputs: dict[str, Value],
        status: int = 0,
        headers: Headers | None = None,
        body: bytes = b"",
        *,
        more: bool = False,
    ) -> None:
        """With `more`, the body follows through `write` and `end`."""
        if self.over:
            return
        result = wire.Result(self.id, [], status, headers or [], more)
        if outputs:
            result.outputs, blob = wire.pack(outputs.items())
            result.files, body = wire.pack_files(outputs.items()), blob + body
        self.responding = True
        if not more:
            self.close()
        self._reply(result, body)

    def write(self, part: bytes) -> None:
        self.window -= len(part)
        self._reply(Chunk(self.id), part)

    def end(self) -> None:
        self.close()
        self._reply(End(self.id), b"")

    def fail(self, error: Exception) -> None:
        if not isinstance(error, CallFailed | AppConfigError):
            log.error("A call of %s raised", self.function, exc_info=error)
            error = CallFailed(f"The host raised {type(error).__name__}.")
        if not self.over:
            self.close()
            self._reply(wire.Failed(self.id, *error.args), b"")


def new_traceparent(*, sampled: bool) -> str:
    ids = randbytes(24).hex()
    return f"00-{ids[:32]}-{ids[32:]}-{'01' if sampled else '00'}"


def is_binary(http: wire.InvokeHttp) -> bool:
    """Whether Azure would pass this request's body as bytes rather than as text."""
    media_type = http.headers.get("content-type", "").lower()
    return media_type.startswith(("application/octet-stream", "multipart/"))
