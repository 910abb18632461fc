"""Talking to a worker that is older than the host, as one in a user's own image may be."""

import asyncio
from typing import Any

from funcyard_core.wire import worker as wire
from funcyard_core.wire.channel import Channel

_PING_ID = -1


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
            if self._version == 0 and message.invocation.files:
                blob = _inline_files(message.invocation, blob)
        elif isinstance(message, wire.Ping) and self._version == 0:
            # It knows no Ping, but its event loop refuses a call of a function that does not exist.
            message = wire.Invoke(_PING_ID, "", wire.Invocation())
        self._channel.send(message, blob)

    def _lacking(self, invocation: wire.Invocation) -> str:
        """What the call needs that this worker cannot do, or ""."""
        # The Node worker has always sent the return value.
        if invocation.wants_return and self._is_python:
            return "pass on this function's return value"
        return ""

    def _refuse(self, call_id: int, lacking: str) -> None:
        error = (
            f"The app's worker image is too old to {lacking}. Build the image again on this "
            "release's worker image."
        )
        asyncio.get_running_loop().call_soon(self._deliver, wire.Failed(call_id, error), b"")

    def _receive(self, message: Any, blob: bytes) -> None:
        is_pong = type(message) is wire.Failed and message.id == _PING_ID
        self._deliver(wire.Pong() if is_pong else message, blob)


def _inline_files(invocation: wire.Invocation, blob: bytes) -> bytes:
    """Move the inputs that lie in files into the message, and return its new blob."""
    values, body = wire.unpack(invocation.inputs, blob, invocation.files)
    invocation.inputs, blob = wire.pack((name, value.loaded()) for name, value in values.items())
    invocation.files = []
    return blob + body
