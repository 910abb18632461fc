"""The InvocationRequest for bindings and metadata that no app of tests/dotnet has."""

import json

import pytest

from funcyard_core.config import Settings
from funcyard_core.values import Value, collection
from funcyard_core.wire import worker as wire
from funcyard_host.channels.call import Call, CallFailed
from funcyard_host.channels.functionrpc.functions import RpcFunction
from funcyard_host.channels.functionrpc.messages import rpc
from funcyard_host.channels.functionrpc.requests import Recipient, invocation_message

SETTINGS = Settings({"TABLE": "orders", "AzureWebJobsStorage": "UseDevelopmentStorage=true"})
DEFERRED = {"direction": "In", "properties": {"supportsDeferredBinding": "True"}}
HTTP = {"name": "trigger", "type": "httpTrigger"}
QUEUE = {"name": "trigger", "type": "queueTrigger"}
MESSAGE = {"Id": "own", "DequeueCount": 1, "InsertionTime": "2027-01-01T00:00:00+00:00"}


def request_for(message, blob, bindings, stack="dotnet-isolated", can=()):
    function = RpcFunction(wire.FunctionMetadata("f", bindings), rpc.RpcFunctionMetadata())
    to = Recipient(stack, dict.fromkeys(can, "true"), SETTINGS, False)
    call = Call(message, blob, "", print)
    return invocation_message(call, function, Value("bytes", b""), to).invocation_request


def event(value, metadata, *bindings, **options):
    spans, blob = wire.pack([("trigger", value)])
    invocation = wire.Invocation(spans, metadata)
    return request_for(wire.Invoke(1, "f", invocation), blob, list(bindings), **options)


def get(query, *bindings, headers=None):
    url = f"http://localhost/api/f?{query}"
    values = dict(pair.split("=", 1) for pair in query.split("&") if pair)
    message = wire.InvokeHttp(1, "f", "GET", url, headers or {}, values, {}, False, None)
    return request_for(message, b"", [HTTP, *bindings])


def model(request, index):
    return json.loads(request.input_data[index].data.model_binding_data.content)


async def test_a_query_key_may_be_named_query():
    assert get("query=tea").trigger_metadata["query"].string == "tea"


async def test_times_and_a_blobs_uri_are_json():
    metadata = event(Value("string", b"a"), MESSAGE, QUEUE).trigger_metadata
    assert metadata["InsertionTime"].json == '"2027-01-01T00:00:00+00:00"'
    own = {"Uri": "http://localhost/c/a", "name": "a"}
    blob = event(Value("bytes", b"a"), own, {"name": "trigger", "type": "blobTrigger"})
    assert blob.trigger_metadata["Uri"].json == '"http://localhost/c/a"'
    assert blob.trigger_metadata["name"].string == "a"


@pytest.mark.parametrize(
    "stack, expected",
    [("dotnet-isolated", "7"), ("java", "7"), ("powershell", "7"), ("python", "own")],
)
async def test_a_payloads_field_wins_except_in_a_message_object(stack, expected):
    blob = {"name": "blob", "type": "blob", "blobPath": "orders/{id}"} | DEFERRED
    request = event(Value("string", b'{"id": 7}'), MESSAGE, QUEUE | DEFERRED, blob, stack=stack)
    assert request.trigger_metadata["Id"].string == expected
    assert model(request, 0) == {
        "MessageId": "own",
        "DequeueCount": 1,
        "InsertedOn": MESSAGE["InsertionTime"],
        "MessageText": '{"id": 7}',
    }
    assert model(request, 1)["BlobName"] == "7"


def table(**keys):
    return {"name": "rows", "type": "table", "tableName": "%TABLE%"} | keys | DEFERRED


async def test_a_deferred_table_input():
    binding = table(partitionKey="{shop}", take=2, filter="RowKey ne '{row}'", connection="Shop")
    assert model(get("shop=a&row=b", binding), 1) == {
        "Connection": "Shop",
        "TableName": "orders",
        "PartitionKey": "a",
        "RowKey": None,
        "Take": 2,
        "Filter": "RowKey ne 'b'",
    }


async def test_a_callers_value_stays_a_value_in_a_deferred_filter():
    quoted = get("name=O'Brien", table(filter="Name eq '{name}'"))
    assert model(quoted, 1)["Filter"] == "Name eq 'O''Brien'"
    with pytest.raises(CallFailed, match="must be a number"):
        get("age=old", table(filter="Age eq {age}"))


async def test_a_batch_of_bytes():
    trigger = {"name": "trigger", "type": "redisListTrigger", "dataType": "Binary"}
    batch = (collection("collection_bytes", [b"\xff", b""]), {}, trigger | {"cardinality": "Many"})
    typed = event(*batch, can=["TypedDataCollection"]).input_data[0].data
    assert list(typed.collection_bytes.bytes) == [b"\xff", b""]
    assert json.loads(event(*batch).input_data[0].data.json) == ["/w==", ""]


async def test_a_json_array_of_texts_is_a_collection_if_the_trigger_takes_batches():
    trigger, texts = {"name": "trigger", "type": "redisListTrigger"}, Value("json", b'["a"]')
    many = event(texts, {}, trigger | {"cardinality": "Many"}, can=["TypedDataCollection"])
    assert list(many.input_data[0].data.collection_string.string) == ["a"]
    assert event(texts, {}, trigger, can=["TypedDataCollection"]).input_data[0].data.json == '["a"]'


async def test_a_traceparent_that_is_not_one_starts_a_new_trace():
    trace = get("", headers={"traceparent": "x", "tracestate": "a=b"}).trace_context
    assert (len(trace.trace_parent), trace.trace_state) == (55, "")


@pytest.mark.parametrize(
    "path, container, name",
    [
        ("stock", "stock", ""),
        ("stock/old/", "stock", "old/"),
        ("stock//a.txt", "stock", "a.txt"),
        ("http://127.0.0.1:10000/devstoreaccount1/stock/old/a%20b.txt", "stock", "old/a b.txt"),
    ],
)
async def test_a_deferred_blob_input_is_a_container_a_prefix_or_a_url(path, container, name):
    given = model(get("", {"name": "blob", "type": "blob", "blobPath": path} | DEFERRED), 1)
    assert (given["ContainerName"], given["BlobName"]) == (container, name)
