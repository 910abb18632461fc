"""Deferred bindings: a parameter of an SDK type, such as BlobClient, which the worker builds."""

from collections.abc import Mapping
from typing import Any

import msgspec

from funcyard_bindings.contract import Expand
from funcyard_bindings.options import is_deferred
from funcyard_bindings.storage.account import find_account
from funcyard_bindings.storage.blobs.paths import path_in_url, split_path
from funcyard_bindings.storage.tables.bindings import fill_filter
from funcyard_core.config import Settings
from funcyard_host import expressions
from funcyard_host.channels.call import Call, CallFailed
from funcyard_host.channels.functionrpc.messages import rpc

_SOURCES = {
    "queuetrigger": "AzureStorageQueues",
    "blobtrigger": "AzureStorageBlobs",
    "blob": "AzureStorageBlobs",
    "table": "AzureStorageTables",
}
# A QueueMessage's fields, and the trigger metadata that each is taken from.
_MESSAGE_FIELDS = {
    "MessageId": "Id",
    "PopReceipt": "PopReceipt",
    "DequeueCount": "DequeueCount",
    "InsertedOn": "InsertionTime",
    "ExpiresOn": "ExpirationTime",
    "NextVisibleOn": "NextVisibleTime",
}


def model_binding_data(
    call: Call, binding: dict[str, Any], binding_data: Mapping[str, Any], settings: Settings
) -> Any:
    """What the worker needs to build the parameter, or None if the binding is not deferred."""
    kind = binding["lower_type"]
    if not is_deferred(binding) or kind not in _SOURCES:
        return None

    def expand(text: str) -> str:
        return expressions.expand(text, binding_data, call.function)

    keys = {key: settings.resolve(str(value)) for key, value in binding.items() if value}
    content: dict[str, Any] = {"Connection": keys.get("connection", "AzureWebJobsStorage")}
    if kind == "queuetrigger":
        content = _queue_message(call, binding["name"])
    elif kind == "table":
        content |= _table_query(keys, expand)
    elif kind == "blobtrigger":
        container, name = split_path(call.invocation.metadata["BlobTrigger"])
        content |= {"ContainerName": container, "BlobName": name}
    else:
        path = expand(keys.get("blobpath") or keys["path"])
        if path.lower().startswith(("http://", "https://")):
            path = path_in_url(path, find_account(settings, keys.get("connection"), "blob").url)
        container, name = split_path(path)
        # The name may be a prefix, or empty: the worker knows if its parameter is a collection.
        content |= {"ContainerName": container, "BlobName": name.lstrip("/")}
    return rpc.ModelBindingData(
        version="1.0",
        source=_SOURCES[kind],
        content_type="application/json",
        content=msgspec.json.encode(content),
    )


def _queue_message(call: Call, name: str) -> dict[str, Any]:
    own = call.invocation.metadata
    fields = {field: own[key] for field, key in _MESSAGE_FIELDS.items() if own.get(key) is not None}
    return fields | {"MessageText": call.inputs[name].data.decode(errors="replace")}


def _table_query(keys: dict[str, str], expand: Expand) -> dict[str, Any]:
    query: dict[str, Any] = {"Take": int(keys.get("take", 0))}
    for field in ("TableName", "PartitionKey", "RowKey"):
        query[field] = expand(keys[field.lower()]) if field.lower() in keys else None
    try:
        query["Filter"] = fill_filter(keys.get("filter", ""), expand) or None
    except ValueError as error:
        raise CallFailed(str(error)) from None
    return query
