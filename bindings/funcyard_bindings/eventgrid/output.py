"""The Event Grid output: from a function's value to requests that a topic takes."""

from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from funcyard_bindings.contract import Binding, BindingContext, Expand
from funcyard_bindings.event_grid_protocol import MAX_EVENTS
from funcyard_bindings.eventgrid.topic import Topic
from funcyard_bindings.payloads import items
from funcyard_core.values import Value

MAX_REQUEST_BYTES = 1 << 20  # Event Grid's limit for one event, and for an array of them

_EVENT_GRID_SCHEMA = "application/json; charset=utf-8"
_CLOUD_EVENTS = "application/cloudevents-batch+json; charset=utf-8"
_properties = msgspec.json.Decoder(dict[str, msgspec.Raw])


class EventGridOutput:
    def __init__(self, binding: Binding, context: BindingContext) -> None:
        self._topic = Topic(binding, context)

    async def write(self, value: Value, expand: Expand) -> None:
        """Every event is checked before the first is sent."""
        texts = items(Value("string", value.data) if value.kind == "bytes" else value)
        events = [_prepare(text) for text in texts]
        if len(schemas := {schema for schema, _ in events}) > 1:
            raise ValueError(
                "Some of its events are CloudEvents, which have a specversion, and some are not. "
                "A topic takes only one schema."
            )
        for batch in _batches([text for _, text in events]):
            await self._topic.publish(b"[%s]" % b",".join(batch), *schemas)


def _prepare(text: bytes) -> tuple[str, bytes]:
    """The content type for an event's schema, and the JSON to send."""
    _check_size(text)
    try:
        event = _properties.decode(text)
    except (ValueError, RecursionError):
        raise ValueError("An event must be a JSON object, or text that holds one.") from None
    if "specversion" in event:
        return _CLOUD_EVENTS, text
    # Event Grid requires a time, and Azure's extension always writes one.
    given = {name.lower() for name, raw in event.items() if len(raw) != 4 or bytes(raw) != b"null"}
    if "eventtype" in given and "eventtime" not in given:
        others = {name: raw for name, raw in event.items() if name.lower() != "eventtime"}
        text = _check_size(msgspec.json.encode({**others, "eventTime": datetime.now(UTC)}))
    return _EVENT_GRID_SCHEMA, text


def _check_size(event: bytes) -> bytes:
    if len(event) + len(b"[]") > MAX_REQUEST_BYTES:
        raise ValueError(
            f"An event of {len(event):,} bytes is over Event Grid's limit of 1 MB. Write its data "
            "to a blob, and send the blob's URL."
        )
    return event


def _batches(events: list[bytes]) -> Iterator[list[bytes]]:
    """The events in order, in as few arrays as Event Grid's limits allow."""
    batch: list[bytes] = []
    size = 1  # the opening bracket; each event adds a comma or the closing one
    for event in events:
        if len(batch) == MAX_EVENTS or size + len(event) + 1 > MAX_REQUEST_BYTES:
            yield batch
            batch, size = [], 1
        batch.append(event)
        size += len(event) + 1
    if batch:
        yield batch
