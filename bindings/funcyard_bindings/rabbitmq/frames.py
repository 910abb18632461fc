"""Reads delivered messages from the wire, in place of the client library.

RabbitMQ passes on any bytes in a property, header name or routing key. The library wants UTF-8,
and times that Python can hold, and otherwise drops the connection, so that one such message would
block its queue for good. Nor does it write headers back as it read them. It has no option for
either, and patching it would reach an app that runs in the host's process. Its path for a message
is also slow: three frames through two queues, and then a task.

So the frames of a delivery are taken out of the stream here, and the library reads all the others.
"""

import asyncio
import struct
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from pamqp.commands import Basic
from pamqp.heartbeat import Heartbeat

from funcyard_bindings.rabbitmq.message import Message
from funcyard_bindings.rabbitmq.properties import Properties

_FRAME = struct.Struct(">BHI")  # type, channel, size; then the payload and a closing byte
_METHOD, _CONTENT_HEADER, _BODY, _END = 1, 2, 3, 0xCE
_DELIVER = struct.pack(">I", Basic.Deliver.index)
_RETURN = struct.pack(">I", Basic.Return.index)
_PROPERTIES_AT = 12  # in a content header, after the class, the weight and the body's size
_ACK = struct.Struct(">BHIIQ?B")


def ack_frame(channel: int, tag: int) -> bytes:
    return _ACK.pack(_METHOD, channel, _ACK.size - _FRAME.size - 1, Basic.Ack.index, tag, 0, _END)


class _Arriving:
    """A delivery whose frames are still coming: a method, a content header, then its body."""

    __slots__ = ("body", "method", "missing_bytes", "properties")

    def __init__(self, method: bytes) -> None:
        self.method, self.properties, self.missing_bytes = method, b"", 0
        self.body: list[bytes] = []

    def message(self) -> Message:
        method = self.method
        at = 5 + method[4]  # past the method's id and the consumer's tag
        return Message(
            method[5:at].decode(),
            int.from_bytes(method[at : at + 8]),
            bool(method[at + 8] & 1),
            *_route(method, at + 9),
            Properties.decode(self.properties),
            b"".join(self.body),
        )


class RawReader(asyncio.StreamReader):
    """A connection's incoming stream, without its deliveries.

    Each delivery goes to `consumers`, by its channel's number. `returned` counts, by routing key,
    the published messages that the broker could not route.
    """

    def __init__(
        self, consumers: dict[int, Callable[[Message], None]], returned: Counter[str]
    ) -> None:
        super().__init__()
        self._consumers, self._returned = consumers, returned
        self._arriving: dict[int, _Arriving] = {}  # by channel
        self._partial = b""
        self._heartbeat_s = 0.0

    def feed_data(self, data: Any) -> None:
        data, start, passed = self._partial + data, 0, []
        while len(data) - start >= _FRAME.size:
            kind, channel, size = _FRAME.unpack_from(data, start)
            if (end := start + _FRAME.size + size + 1) > len(data):
                break
            payload = data[start + _FRAME.size : end - 1]
            if kind == _METHOD and payload.startswith(_DELIVER):
                self._arriving[channel] = _Arriving(payload)
            elif kind in (_CONTENT_HEADER, _BODY) and channel in self._arriving:
                self._add(channel, kind, payload)
            else:
                payload = self._for_library(kind, payload)
                passed += [_FRAME.pack(kind, channel, len(payload)), payload, data[end - 1 : end]]
            start = end
        self._partial = data[start:]
        # A busy broker sends no heartbeats, and the library hangs up if it reads nothing.
        if self._consumers and (now_s := time.monotonic()) >= self._heartbeat_s:
            self._heartbeat_s = now_s + 1
            passed.append(Heartbeat.marshal())
        if passed:
            super().feed_data(b"".join(passed))

    def _add(self, channel: int, kind: int, payload: bytes) -> None:
        arriving = self._arriving[channel]
        if kind == _CONTENT_HEADER:
            arriving.missing_bytes = int.from_bytes(payload[4:_PROPERTIES_AT])
            arriving.properties = payload[_PROPERTIES_AT:]
        else:
            arriving.missing_bytes -= len(payload)
            arriving.body.append(payload)
        if arriving.missing_bytes <= 0:
            del self._arriving[channel]
            if consumer := self._consumers.get(channel):
                consumer(arriving.message())

    def _for_library(self, kind: int, payload: bytes) -> bytes:
        """A copy that the broker returns loses its properties, which the library may not read."""
        if kind == _CONTENT_HEADER:
            return payload[:_PROPERTIES_AT] + b"\0\0"
        if kind == _METHOD and payload.startswith(_RETURN):
            at = 4 + 2 + 1 + payload[6]  # past the method's id, a code and a text
            self._returned[_route(payload, at)[1].decode()] += 1
        return payload


def _route(method: bytes, at: int) -> tuple[bytes, bytes]:
    """The exchange's name and the routing key, with which both Deliver and Return end."""
    key_at = at + 1 + method[at]
    return method[at + 1 : key_at], method[key_at + 1 :]


class RawProperties(Basic.Properties):
    """Properties that the library sends as they are."""

    def __init__(self, raw: bytes) -> None:
        super().__init__()
        self._raw = raw

    def marshal(self) -> bytes:
        return self._raw
