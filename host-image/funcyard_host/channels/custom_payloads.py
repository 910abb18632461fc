"""The JSON that a custom handler is posted and answers with, in Azure's shapes."""

import base64
import binascii
import contextlib
import re
from typing import Any

import msgspec
from aiohttp import hdrs
from multidict import istr

from funcyard_core.values import Value
from funcyard_core.wire import worker as wire
from funcyard_host.aspnet.claims import HEADER, ClientPrincipal
from funcyard_host.channels.call import Call, CallFailed, is_binary

_encode = msgspec.json.encode
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)?")
# Handlers look headers up as Azure's server spells the well-known ones.
_SPELLINGS = {name.lower(): str(name) for name in vars(hdrs).values() if isinstance(name, istr)}
# The members of a .NET Claim that are the same for every claim.
_CLAIM = {
    "Issuer": "LOCAL AUTHORITY",
    "OriginalIssuer": "LOCAL AUTHORITY",
    "Properties": {},
    "ValueType": "http://www.w3.org/2001/XMLSchema#string",
}


class Reply(msgspec.Struct):
    """A handler's answer, with its names in lower case."""

    outputs: dict[str, Any] | None = None
    logs: list[Any] | None = None
    returnvalue: Any = None


def parse_reply(body: bytes) -> Reply:
    try:
        fields = msgspec.json.decode(body or b"{}", type=dict[str, Any] | None) or {}
        return msgspec.convert({name.lower(): value for name, value in fields.items()}, Reply)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise CallFailed(
            'The custom handler must answer with JSON such as {"Outputs": {}, "Logs": [], '
            '"ReturnValue": null}. For plain HTTP, set enableForwardingHttpRequest in host.json.'
        ) from None


def read_outputs(reply: Reply, bindings: list[dict[str, Any]]) -> dict[str, Value]:
    given = (reply.outputs or {}) | {wire.RETURN: reply.returnvalue}
    outputs = {}
    if reply.returnvalue is not None:
        outputs[wire.RETURN] = _output(reply.returnvalue, {"dataType": "binary"})
    for binding in bindings:
        value = given.get(binding["name"])
        if binding["direction"] != "in" and value is not None:
            outputs[binding["name"]] = _output(value, binding)
    return outputs


def request(call: Call, bindings: list[dict[str, Any]], http_body: Value) -> bytes:
    """The document to post. This reads large values from their files."""
    body = http_body.loaded().data
    trigger = next(b for b in bindings if str(b["type"]).lower().endswith("trigger"))
    data: dict[str, Any] = {}
    for binding in bindings:
        name = binding["name"]
        if call.http and str(binding["type"]).lower() == "httptrigger":
            data[name] = _http_input(call.http, body)
        elif binding["direction"] != "out":
            data[name] = _input(call.inputs.get(name))
    metadata = {
        name: _as_azure_sends(value)
        for name, value in call.binding_data(body, trigger).items()
        if value is not None and not name.lower().endswith("trigger")
    }
    if call.http and metadata.get("Headers") is call.http.headers:
        metadata["Headers"] = {_SPELLINGS.get(k, k): v for k, v in call.http.headers.items()}
    metadata["sys"] = call.sys_metadata()
    if (retry := call.invocation).max_retry_count:
        metadata["RetryContext"] = {
            "RetryCount": retry.retry_count,
            "MaxRetryCount": retry.max_retry_count,
            "Exception": {"Message": retry.retry_error} if retry.retry_error else None,
        }
    return _encode({"Data": data, "Metadata": metadata})


def _http_input(http: wire.InvokeHttp, body: bytes) -> dict[str, Any]:
    request = {
        "Url": http.url,
        "Method": http.method,
        "Query": http.query,
        "Headers": {_SPELLINGS.get(name, name): [value] for name, value in http.headers.items()},
        "Params": http.params,
        "Identities": _identities(http.headers[HEADER]) if HEADER in http.headers else [],
    }
    if body:
        return request | {"Body": body if is_binary(http) else body.decode(errors="replace")}
    return request


def _identities(header: str) -> list[dict[str, Any]]:
    """The signed-in caller, with the members of .NET's ClaimsIdentity."""
    if (principal := ClientPrincipal.decode(header)) is None:
        return []
    claims = principal.claims
    identity = {
        "AuthenticationType": principal.auth_typ,
        "IsAuthenticated": True,
        "Actor": None,
        "BootstrapContext": None,
        "Claims": [_CLAIM | {"Type": claim.typ, "Value": claim.val} for claim in claims],
        "Label": None,
        "Name": next((claim.val for claim in claims if claim.typ == principal.name_typ), None),
        "NameClaimType": principal.name_typ,
        "RoleClaimType": principal.role_typ,
    }
    return [identity]


def _input(value: Value | None) -> Any:
    if value is None:
        return "null"
    value = value.loaded()
    if value.kind == "bytes":
        return value.data  # as base64
    if value.kind == "json":
        return _as_azure_sends(msgspec.json.decode(value.data))
    if value.is_collection:
        return _as_azure_sends(value)
    if value.is_reference:
        raise CallFailed(
            "A custom handler cannot take an SDK type. Remove supportsDeferredBinding from the "
            "binding's properties."
        )
    return _encode(value.data.decode(errors="replace")).decode()


def _as_azure_sends(value: Any) -> Any:
    """Azure encodes all but objects and times twice, as JSON in a string. Handlers expect it."""
    if isinstance(value, Value):
        value = value.items()  # bytes become base64
    if isinstance(value, dict) or (isinstance(value, str) and _TIME.fullmatch(value)):
        return value
    return _encode(value).decode()


def _output(value: Any, binding: dict[str, Any]) -> Value:
    if str(binding.get("type")).lower() == "http" and binding["name"] != wire.RETURN:
        # A named http output is a response object even with no body. A returned one needs a body.
        with contextlib.suppress(msgspec.DecodeError):
            value = msgspec.json.decode(value) if isinstance(value, str) else value
        if not isinstance(value, dict):
            raise CallFailed(
                f"The output {binding['name']!r} must be an object of statusCode, headers and body."
            )
        given = {name.lower(): field for name, field in value.items() if field is not None}
        return Value("json", _encode({"body": None} | given))
    if not isinstance(value, str):
        return Value("json", _encode(value))
    if binding.get("dataType") != "binary":
        # JSON has no other way to carry bytes, so Azure takes any valid base64 for them.
        with contextlib.suppress(binascii.Error, ValueError):
            return Value("bytes", base64.b64decode(value, validate=True))
    return Value("string", value.encode())
