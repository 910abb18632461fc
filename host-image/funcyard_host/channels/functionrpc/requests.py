"""A call as an InvocationRequest, in the shape that the worker's capabilities ask for."""

import secrets
from collections.abc import Mapping
from typing import Any

import msgspec

from funcyard_core.config import Settings, is_true
from funcyard_core.values import Value
from funcyard_core.wire.worker import InvokeHttp
from funcyard_host import expressions
from funcyard_host.channels.adapter import Call, is_binary
from funcyard_host.channels.functionrpc.functions import RpcFunction
from funcyard_host.channels.functionrpc.messages import rpc

# Only those that are on.
Capabilities = Mapping[str, str]


def invocation_request(
    call: Call, function: RpcFunction, body: bytes, can: Capabilities, settings: Settings
) -> Any:
    request = rpc.InvocationRequest(invocation_id=call.invocation_id, function_id=function.id)
    invocation, metadata = call.invocation, call.metadata(body)
    for name, value in metadata.items():
        if value is not None:
            request.trigger_metadata[name].CopyFrom(_typed(value, can))
    for binding in function.inputs:
        name = binding["name"]
        if call.http and binding["lower_type"] == "httptrigger":
            data = rpc.TypedData(http=_http(call.http, body, can))
            if "RpcHttpTriggerMetadataRemoved" not in can:
                for key in (name, "$request"):
                    request.trigger_metadata[key].CopyFrom(data)
        else:
            data = _deferred(call, binding, metadata, settings) or _input(
                call.inputs.get(name), binding, can
            )
        request.input_data.add(name=name, data=data)
    headers = call.http.headers if call.http else {}
    trace = request.trace_context
    trace.trace_state = invocation.tracestate or headers.get("tracestate", "")
    trace.trace_parent = (
        invocation.traceparent
        or headers.get("traceparent")
        or f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-00"
    )
    if invocation.max_retry_count:
        request.retry_context.retry_count = invocation.retry_count
        request.retry_context.max_retry_count = invocation.max_retry_count
        if invocation.retry_error:
            request.retry_context.exception.message = invocation.retry_error
    return request


def _typed(value: Any, can: Capabilities) -> Any:
    if isinstance(value, str):
        return rpc.TypedData(string=value)
    if isinstance(value, float):
        return rpc.TypedData(double=value)
    texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
    if texts and "TypedDataCollection" in can:
        kept = [item for item in value if item or "IncludeEmptyEntriesInMessagePayload" in can]
        return rpc.TypedData(collection_string=rpc.CollectionString(string=kept))
    return rpc.TypedData(json=msgspec.json.encode(value))


def _input(value: Value | None, binding: dict[str, Any], can: Capabilities) -> Any:
    if value is None:
        return rpc.TypedData()
    if value.kind == "bytes":
        return rpc.TypedData(bytes=value.data)
    if value.kind == "json" and str(binding.get("cardinality")).lower() == "many":
        return _typed(msgspec.json.decode(value.data), can)
    return rpc.TypedData(**{value.kind: value.data.decode(errors="replace")})


def _http(request: InvokeHttp, body: bytes, can: Capabilities) -> Any:
    http = rpc.RpcHttp()
    maps = {"headers": request.headers, "query": request.query, "params": request.params}
    if "HttpUri" in can:
        maps = {"params": request.params} if "RequiresRouteParameters" in can else {}
    else:
        http.method, http.url = request.method, request.url
    for field, values in maps.items():
        drops_empty = field == "query" or (
            field == "headers" and "IgnoreEmptyValuedRpcHttpHeaders" in can
        )
        for name, value in values.items():
            if "UseNullableValueDictionaryForHttp" in can:
                getattr(http, f"nullable_{field}")[name].value = value
            elif value or not drops_empty:
                getattr(http, field)[name] = value
    if body:
        _fill_body(http, request, body, can)
    return http


def _fill_body(http: Any, request: InvokeHttp, body: bytes, can: Capabilities) -> None:
    raw_bytes, body_only = "RawHttpBodyBytes" in can, "RpcHttpBodyOnly" in can
    if body_only and (raw_bytes or is_binary(request)):
        http.body.bytes = body
        return
    text = body.decode("utf-8-sig", errors="replace")
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if is_binary(request):
        http.body.bytes = body
    elif not body_only and media_type == "application/json" and _is_json(text):
        http.body.json = text
    else:
        http.body.string = text
    if not body_only:
        http.rawBody.CopyFrom(
            rpc.TypedData(bytes=body) if raw_bytes else rpc.TypedData(string=text)
        )


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _deferred(
    call: Call, binding: dict[str, Any], metadata: dict[str, Any], settings: Settings
) -> Any:
    """For a parameter of an SDK type, such as BlobClient: what the worker needs to build it."""
    properties = binding.get("properties")
    if not isinstance(properties, dict) or not is_true(properties.get("supportsdeferredbinding")):
        return None

    def filled(key: str) -> str | None:
        text = binding.get(key)
        return expressions.expand(settings.resolve(text), metadata, call.function) if text else None

    kind = binding["lower_type"]
    content: dict[str, Any] = {"Connection": filled("connection") or "AzureWebJobsStorage"}
    if kind == "queuetrigger":
        source = "AzureStorageQueues"
        content = {
            "MessageId": metadata["Id"],
            "PopReceipt": metadata["PopReceipt"],
            "MessageText": call.inputs[binding["name"]].data.decode(errors="replace"),
            "DequeueCount": int(metadata["DequeueCount"]),
            "InsertedOn": metadata["InsertionTime"],
            "ExpiresOn": metadata["ExpirationTime"],
            "NextVisibleOn": metadata["NextVisibleTime"],
        }
    elif kind in ("blobtrigger", "blob"):
        source = "AzureStorageBlobs"
        path = metadata["BlobTrigger"] if kind == "blobtrigger" else filled("path") or ""
        content["ContainerName"], _, content["BlobName"] = path.partition("/")
    elif kind == "table":
        source = "AzureStorageTables"
        content |= {
            key: filled(key.lower()) for key in ("TableName", "PartitionKey", "RowKey", "Filter")
        }
        content["Take"] = int(binding.get("take") or 0)
    else:
        return None
    model = rpc.ModelBindingData(
        version="1.0",
        source=source,
        content_type="application/json",
        content=msgspec.json.encode(content),
    )
    return rpc.TypedData(model_binding_data=model)
