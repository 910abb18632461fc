"""Keeps the client library from decoding, or encoding again, what a message's publisher wrote.

RabbitMQ passes on any bytes in a property, header name or routing key. The library wants UTF-8,
and times that Python can hold, and otherwise drops the connection, so that one such message would
block its queue for good. Nor does it write headers back as it read them. It has no option for
either, and patching it would reach an app that runs in the host's process.

So the frames are rewritten before the library reads them. A message's properties become one binary
header, which `properties` reads, and a routing key becomes valid UTF-8.
"""

import asyncio
import struct
from collections import Counter
from typing import Any

from aiormq.abc import DeliveredMessage
from pamqp.commands import Basic

_FRAME = struct.Struct(">BHI")  # type, channel, size; then the payload and a closing byte
_METHOD, _CONTENT_HEADER = 1, 2
_DELIVER = struct.pack(">I", Basic.Deliver.index)
_RETURN = struct.pack(">I", Basic.Return.index)
_PROPERTIES_AT = 12  # in a content header, after the class, the weight and the body's size
# The flag of the headers, their size, and one header: its name, its type and its size.
_WRAPPER = struct.Struct(">HI5sI")


class RawReader(asyncio.StreamReader):
    """`returned` counts, by routing key, the messages that the broker could not route."""

    def __init__(self, returned: Counter[str]) -> None:
        super().__init__()
        self._returned = returned
        self._partial = b""

    def feed_data(self, data: Any) -> None:
        data, start, frames = self._partial + data, 0, []
        while len(data) - start >= _FRAME.size:
            kind, channel, size = _FRAME.unpack_from(data, start)
            if (end := start + _FRAME.size + size + 1) > len(data):
                break
            frame, start = data[start:end], end
            if kind in (_METHOD, _CONTENT_HEADER):
                payload = frame[_FRAME.size : -1]
                payload = self._method(payload) if kind == _METHOD else _wrap(payload)
                frame = _FRAME.pack(kind, channel, len(payload)) + payload + frame[-1:]
            frames.append(frame)
        self._partial = data[start:]
        super().feed_data(b"".join(frames))

    def _method(self, payload: bytes) -> bytes:
        """Both methods that bring a message end in the exchange's name and the routing key."""
        if payload.startswith(_DELIVER):
            at = 4 + 1 + payload[4] + 8 + 1  # the consumer's tag, the delivery's tag, a flag
            if not payload[at:].isascii():
                return payload[:at] + b"".join(map(_valid_name, _names(payload, at)))
        elif payload.startswith(_RETURN):
            at = 4 + 2 + 1 + payload[6]  # a code and a text
            self._returned[_names(payload, at)[1].decode()] += 1
        return payload


def _names(payload: bytes, at: int) -> tuple[bytes, bytes]:
    second = at + 1 + payload[at]
    return payload[at + 1 : second], payload[second + 1 :]


def _valid_name(name: bytes) -> bytes:
    # U+FFFD is three bytes long, and a name has room for 255.
    valid = name.decode(errors="replace").encode()[:255].decode(errors="ignore").encode()
    return bytes([len(valid)]) + valid


def _wrap(payload: bytes) -> bytes:
    size = len(payload) - _PROPERTIES_AT
    wrapper = _WRAPPER.pack(Basic.Properties.flags["headers"], size + 9, b"\x03rawx", size)
    return payload[:_PROPERTIES_AT] + wrapper + payload[_PROPERTIES_AT:]


def raw_properties(delivery: DeliveredMessage) -> bytes:
    headers: Any = delivery.header.properties.headers
    return bytes(headers["raw"])


class RawProperties(Basic.Properties):
    """Properties that the library sends as they are."""

    def __init__(self, raw: bytes) -> None:
        super().__init__()
        self._raw = raw

    def marshal(self) -> bytes:
        return self._raw
