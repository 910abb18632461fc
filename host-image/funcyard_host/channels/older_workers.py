"""Talking to a worker that is older than the host, as one in a user's own image may be."""

import asyncio
from typing import Any

import msgspec

from funcyard_core.values import Value
from funcyard_core.wire import worker as wire
from funcyard_core.wire.channel import Channel

_PING_ID = -1
_OLD_KINDS = {"string", "json", "bytes"}


class OlderWorker:
    """A channel that rewrites each message in the worker's version of `wire.worker`.

    A call that cannot be rewritten fails, and its error asks for a newer image.
    """

    def __init__(self, channel: Channel, hello: wire.Hello) -> None:
        self.closed, self.abort = channel.closed, channel.abort
        self._channel, self._deliver = channel, channel.receive
        self._version = hello.version
        self._is_python = hello.runtime.startswith("Python")
        if self._version == 0:
            channel.receive = self._receive

    def send(self, message: wire.ToWorker, blob: bytes = b"") -> None:
        if isinstance(message, wire.Invoke | wire.InvokeHttp) and message.invocation:
            if lacking := self._lacking(message.invocation):
                self._refuse(message.id, lacking)
                return
            blob = self._rewrite_inputs(message.invocation, blob)
        elif isinstance(message, wire.Ping) and self._version == 0:
            # It knows no Ping, but its event loop refuses a call of a function that does not exist.
            message = wire.Invoke(_PING_ID, "", wire.Invocation())
        self._channel.send(message, blob)

    def _lacking(self, invocation: wire.Invocation) -> str:
        """What the call needs that this worker cannot do, or ""."""
        # The Node worker has always sent the return value.
        if invocation.wants_return and self._is_python:
            return "pass on this function's return value"
        # It knows one form of batch: bytes alone, with no metadata for each event.
        kinds = {kind for _, kind, _ in invocation.inputs + invocation.files}
        if invocation.typed_metadata or kinds - _OLD_KINDS - {"collection_bytes"}:
            return "take a batch of events or an SDK type"
        if "collection_bytes" in kinds and any(n.endswith("Array") for n in invocation.metadata):
            return "take a batch of events"
        return ""

    def _rewrite_inputs(self, invocation: wire.Invocation, blob: bytes) -> bytes:
        """Change the invocation's inputs to those that the worker knows, and return their blob."""
        values, body = wire.unpack(invocation.inputs, blob, invocation.files)
        for name, value in values.items():
            if value.kind == "collection_bytes":  # it expects a JSON array of base64 texts
                values[name] = Value("json", msgspec.json.encode(value.loaded().items()))
            elif self._version == 0:  # it knows no files
                values[name] = value.loaded()
        invocation.inputs, blob = wire.pack(values.items())
        invocation.files = wire.pack_files(values.items())
        return blob + body

    def _refuse(self, call_id: int, lacking: str) -> None:
        error = (
            f"The app's worker image is too old to {lacking}. Build the image again on this "
            "release's worker image."
        )
        asyncio.get_running_loop().call_soon(self._deliver, wire.Failed(call_id, error), b"")

    def _receive(self, message: Any, blob: bytes) -> None:
        is_pong = type(message) is wire.Failed and message.id == _PING_ID
        self._deliver(wire.Pong() if is_pong else message, blob)
