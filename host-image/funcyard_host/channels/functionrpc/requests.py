"""A call as an InvocationRequest, in the shape that the worker's capabilities ask for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from funcyard_bindings.batches import takes_batches
from funcyard_core.values import Value
from funcyard_core.wire.worker import InvokeHttp
from funcyard_host.aspnet.claims import HEADER, ClientPrincipal
from funcyard_host.channels.call import Call, is_binary, new_traceparent
from funcyard_host.channels.functionrpc.functions import RpcFunction
from funcyard_host.channels.functionrpc.messages import rpc

# The capabilities that the worker has turned on.
Capabilities = Mapping[str, str]
# These stacks build message objects from trigger metadata, so a payload's field, such as `id`, must
# not replace the trigger's own.
_MESSAGE_OBJECT_STACKS = ("python", "node")
# Azure holds these as times and URIs, not as text, and so sends them as JSON.
_SENT_AS_JSON = {
    "queuetrigger": ("InsertionTime", "ExpirationTime", "NextVisibleTime"),
    "blobtrigger": ("Uri",),
}
_NULL = Value("json", b"null")


@dataclass(frozen=True)
class Recipient:
    """What a request's shape depends on, besides its call."""

    stack: str
    can: Capabilities
    samples: bool


def invocation_message(call: Call, function: RpcFunction, http_body: Value, to: Recipient) -> Any:
    """The StreamingMessage that starts a call. This reads large values from their files.

    Its parts are filled in place, since adding a finished part would copy it.
    """
    message, body = rpc.StreamingMessage(), http_body.loaded().data
    request, invocation = message.invocation_request, call.invocation
    request.invocation_id, request.function_id = call.invocation_id, function.id
    own_wins = call.http is None and to.stack in _MESSAGE_OBJECT_STACKS
    given = call.trigger_metadata if own_wins else call.binding_data(body, function.trigger)
    as_json = _SENT_AS_JSON.get(function.trigger["lower_type"], ())
    metadata = request.trigger_metadata
    for name, value in given.items():
        if type(value) is dict or (
            name in as_json and value and value == invocation.metadata.get(name)
        ):
            metadata[name].json = msgspec.json.encode(value)
        elif value is not None:
            _fill(metadata[name], value, to.can)
    if to.stack == "powershell":  # only there is it documented, and it costs every call
        metadata["sys"].json = msgspec.json.encode(call.sys_metadata())
    for binding in function.inputs:
        name = binding["name"]
        data = request.input_data.add(name=name).data
        if call.http and binding["lower_type"] == "httptrigger":
            _fill_http(data.http, call.http, body, to.can)
            if "RpcHttpTriggerMetadataRemoved" not in to.can:
                for key in (name, "$request"):
                    metadata[key].CopyFrom(data)
            continue
        data.SetInParent()
        if name in call.inputs:
            _fill_input(data, call.inputs[name].loaded(), binding, to.can)
    if trace := call.trace_headers(sample=to.samples):
        request.trace_context.trace_parent = trace["traceparent"]
        request.trace_context.trace_state = trace.get("tracestate", "")
    else:
        request.trace_context.trace_parent = new_traceparent(sampled=False)
    if invocation.max_retry_count:
        request.retry_context.retry_count = invocation.retry_count
        request.retry_context.max_retry_count = invocation.max_retry_count
        if invocation.retry_error:
            request.retry_context.exception.message = invocation.retry_error
    return message


def _fill(data: Any, value: Any, can: Capabilities) -> None:
    if isinstance(value, str):
        data.string = value
    elif isinstance(value, float):
        data.double = value
    elif isinstance(value, Value):
        _fill_collection(data, value.kind, value.items(), can)
    else:
        data.json = msgspec.json.encode(value)


def _fill_input(data: Any, value: Value, binding: dict[str, Any], can: Capabilities) -> None:
    if binding["lower_type"] == "activitytrigger" and value == _NULL:
        return  # as on Azure, an activity with no input gets no data
    if value.kind == "bytes":
        data.bytes = value.data
    elif value.is_reference:
        _fill_references(data, value)
    elif value.is_collection:
        _fill_collection(data, value.kind, value.items(), can)
    elif value.kind == "json" and takes_batches(binding) and (texts := _texts(value)):
        _fill_collection(data, "collection_string", texts, can)
    else:
        setattr(data, value.kind, value.data.decode(errors="replace"))


def _texts(value: Value) -> list[str]:
    """The items, if the value is a JSON array of strings."""
    try:
        return msgspec.json.decode(value.data, type=list[str])
    except msgspec.DecodeError:
        return []


def _fill_collection(data: Any, kind: str, items: list[Any], can: Capabilities) -> None:
    if "TypedDataCollection" not in can:
        data.json = msgspec.json.encode(items)  # bytes become base64
        return
    if kind == "collection_string" and "IncludeEmptyEntriesInMessagePayload" not in can:
        items = [item for item in items if item]
    # TypedData names its fields as the kinds are named: collection_bytes.bytes, and so on.
    holder = getattr(data, kind)
    holder.SetInParent()
    getattr(holder, kind.removeprefix("collection_")).extend(items)


def _fill_references(data: Any, value: Value) -> None:
    models = [rpc.ModelBindingData(version="1.0", **each._asdict()) for each in value.references()]
    if value.kind == "reference":
        data.model_binding_data.CopyFrom(models[0])
    else:
        data.collection_model_binding_data.SetInParent()
        data.collection_model_binding_data.model_binding_data.extend(models)


def _fill_http(http: Any, request: InvokeHttp, body: bytes, can: Capabilities) -> None:
    if request.params and ("HttpUri" not in can or "RequiresRouteParameters" in can):
        _fill_map(http, "params", request.params, can, drops_empty=False)
    if "HttpUri" in can:  # the worker gets the rest as a request of its own
        http.SetInParent()
        return
    http.method, http.url = request.method, request.url
    drops_empty = "IgnoreEmptyValuedRpcHttpHeaders" in can
    _fill_map(http, "headers", request.headers, can, drops_empty=drops_empty)
    if request.query:
        _fill_map(http, "query", request.query, can, drops_empty=True)
    if HEADER in request.headers:
        http.identities.extend(_identities(request.headers[HEADER]))
    if body:
        _fill_body(http, request, body, can)


def _fill_map(
    http: Any, field: str, values: dict[str, str], can: Capabilities, *, drops_empty: bool
) -> None:
    """`drops_empty` applies only to a worker that takes no nullable values."""
    if "UseNullableValueDictionaryForHttp" in can:
        nullable = getattr(http, f"nullable_{field}")
        for name, value in values.items():
            nullable[name].value = value
    else:
        plain = getattr(http, field)
        for name, value in values.items():
            if value or not drops_empty:
                plain[name] = value


@lru_cache(maxsize=128)
def _identities(header: str) -> list[Any]:
    """What .NET gives a function as `request.Identities`."""
    if (principal := ClientPrincipal.decode(header)) is None:
        return []
    identity = rpc.RpcClaimsIdentity(
        authentication_type={"value": principal.auth_typ},
        name_claim_type={"value": principal.name_typ},
        role_claim_type={"value": principal.role_typ},
        claims=[{"type": claim.typ, "value": claim.val} for claim in principal.claims],
    )
    return [identity]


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
    if raw_bytes:
        http.rawBody.bytes = body
    elif not body_only:
        http.rawBody.string = text


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
