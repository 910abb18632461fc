"""Batches: one call of a function for many events, which a binding asks for with `cardinality`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from funcyard_bindings.contract import Binding, Event
from funcyard_core.values import CollectionKind, Value, collection, reference_collection


def takes_batches(binding: Binding) -> bool:
    return str(binding.get("cardinality", "")).lower() == "many"


def batch(
    events: Sequence[Event],
    *,
    shared: Collection[str] = (),
    typed: Mapping[str, CollectionKind] = {},
) -> Event:
    """One event that holds all of these, whose values must be in memory.

    Each metadata name gains `Array`, and holds a list with null for an event that lacks the name.
    A name in `shared`, such as Event Hubs' PartitionContext, keeps the first event's value instead.

    The lists reach a worker as JSON, except those in `typed`, which have no nulls. Each of
    Microsoft's converters expects one form or the other for a name: Kafka's needs Offset as a
    collection_sint64, but Partition as JSON.
    """
    metadata: dict[str, Any] = {}
    for name in dict.fromkeys(name for event in events for name in event.metadata):
        values = [event.metadata.get(name) for event in events]
        if name in shared:
            metadata[name] = values[0]
        else:
            metadata[f"{name}Array"] = collection(typed[name], values) if name in typed else values
    payloads = [event.payload for event in events if event.payload is not None]
    payload = _collect(payloads) if payloads else None
    return Event(_collect([event.value for event in events]), metadata, payload=payload)


def _collect(values: Sequence[Value]) -> Value:
    if any(value.is_reference for value in values):
        return reference_collection(each for value in values for each in value.references())
    # One body that is not text makes all of them bytes, since decoding would damage it.
    if any(value.kind == "bytes" for value in values):
        return collection("collection_bytes", [value.data for value in values])
    return collection("collection_string", [value.data.decode() for value in values])
