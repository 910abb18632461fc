"""Bindings' values to and from Python objects, through the converters of `azure.functions`."""

import base64
import json
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from funcyard_worker import spool

Decode = Callable[[str, bytes, Mapping[str, Any] | None], Any]
Encode = Callable[[Any], tuple[str, str | bytes]]


def _text(kind: str, data: bytes) -> tuple[str, str | bytes]:
    if kind != "bytes":
        try:
            return kind, data.decode()
        except UnicodeDecodeError:
            pass  # replacing what is not text would corrupt it unseen
    return "bytes", data


def decoder(library: Any, converter: Any, binding_type: str) -> Decode:
    """With no converter, the function gets text or bytes."""
    if converter is None:
        return lambda kind, data, metadata: _text(kind, data)[1]
    datum = library.meta.Datum
    is_trigger = converter.has_trigger_support()
    # These take either text or bytes and keep bytes.
    binary = binding_type in ("queueTrigger", "blobTrigger", "blob")

    def decode(kind: str, data: bytes, metadata: Mapping[str, Any] | None) -> Any:
        kind, value = ("bytes", data) if binary else _text(kind, data)
        fields = {
            name: datum(item, "string") if type(item) is str else datum(json.dumps(item), "json")
            for name, item in (metadata.items() if metadata and is_trigger else ())
            if item is not None
        }
        try:
            return converter.decode(datum(value, kind), trigger_metadata=fields)
        except NotImplementedError:
            raise TypeError(f"A {binding_type} binding cannot be made from {kind} data.") from None

    if binding_type == "queueTrigger":
        return _queue_decoder(library.queue.QueueMessage, decode)
    return decode


def decode_byte_batch(kind: str, data: bytes, metadata: Mapping[str, Any] | None) -> list[bytes]:
    """The host sends a batch of byte strings as a JSON array of base64 texts."""
    return [base64.b64decode(item) for item in json.loads(data)] if kind == "json" else [data]


def from_file(decode: Decode, kind: str, path: str, metadata: Mapping[str, Any] | None) -> Any:
    """A large blob. An InputStream reads it from the file, so it need never be whole in memory."""
    value = decode("bytes", b"", metadata)
    if isinstance(value, bytes):
        return spool.read(kind, path)
    value._io = open(path, "rb")  # noqa: SIM115  # it closes when the app drops the stream
    return value


def _queue_decoder(message_class: Any, convert: Decode) -> Decode:
    """The converter spends several calls' worth of time on its three dates."""
    parse = datetime.fromisoformat

    def decode(kind: str, data: bytes, metadata: Any) -> Any:
        try:
            if type(metadata["Id"]) is str:
                return message_class(
                    id=metadata["Id"],
                    body=data,
                    dequeue_count=int(metadata["DequeueCount"]),
                    insertion_time=parse(metadata["InsertionTime"]),
                    expiration_time=parse(metadata["ExpirationTime"]),
                    time_next_visible=parse(metadata["NextVisibleTime"]),
                    pop_receipt=metadata["PopReceipt"],
                )
        except (LookupError, TypeError, ValueError):
            pass  # a call by the admin API, or fields that the message's own JSON has replaced
        return convert(kind, data, metadata)

    return decode


def _encode_plain(value: Any) -> tuple[str, str | bytes]:
    if isinstance(value, str):
        return "string", value
    if isinstance(value, bytes | bytearray):
        return "bytes", bytes(value)
    if isinstance(value, dict | list | int | float):
        return "json", json.dumps(value)
    raise NotImplementedError


def encoder(converter: Any, binding_type: str, annotation: Any) -> Encode:
    def encode(value: Any) -> tuple[str, str | bytes]:
        try:
            if converter is None:
                return _encode_plain(value)
            datum = converter.encode(value, expected_type=annotation)
            kind, data = _encode_plain(datum.value)
        except NotImplementedError:
            raise TypeError(
                f"A {binding_type} binding cannot take a value of type {type(value).__name__}."
            ) from None
        return "json" if datum.type == "json" else kind, data

    return encode
