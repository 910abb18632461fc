"""What Storage gives a parameter of an SDK type. tests/dotnet has the worker's side of it."""

import json
from types import SimpleNamespace

import grimp
import pytest

from funcyard_bindings import registry
from funcyard_core.values import Value

CONNECTION = "UseDevelopmentStorage=true"  # nothing here dials it
SETTINGS = {"TABLE": "orders", "AzureWebJobsStorage": CONNECTION, "Shop": CONNECTION}
DEFERRED = {"properties": {"supportsDeferredBinding": "True"}}
TABLE = {"type": "table", "tableName": "%TABLE%"} | DEFERRED


def content(value, source):
    [reference] = value.references()
    assert (value.kind, *reference[:2]) == ("reference", source, "application/json")
    return json.loads(reference.content)


async def test_a_table_input(app):
    keys = {"partitionKey": "{shop}", "take": 2, "filter": "Name ne '{name}'", "connection": "Shop"}
    value = await app(SETTINGS).read(TABLE | keys, shop="a", name="O'Brien")
    assert content(value, "AzureStorageTables") == {
        "Connection": "Shop",
        "TableName": "orders",
        "PartitionKey": "a",
        "RowKey": None,
        "Take": 2,
        "Filter": "Name ne 'O''Brien'",
    }
    with pytest.raises(ValueError, match="must be a number"):
        await app(SETTINGS).read(TABLE | {"filter": "Age eq {age}"}, age="old")


@pytest.mark.parametrize(
    "path, name",
    [
        ("stock", ""),
        ("stock/old/", "old/"),
        ("stock//a.txt", "a.txt"),
        ("http://127.0.0.1:10000/devstoreaccount1/stock/old/a%20b.txt", "old/a b.txt"),
    ],
)
async def test_a_blob_input_is_a_container_a_prefix_or_a_url(app, path, name):
    value = await app(SETTINGS).read({"type": "blob", "blobPath": "{path}"} | DEFERRED, path=path)
    expected = {"Connection": "AzureWebJobsStorage", "ContainerName": "stock", "BlobName": name}
    assert content(value, "AzureStorageBlobs") == expected


async def test_a_queue_message_keeps_its_body_for_expressions(app):
    events = []

    async def run(event):
        events.append(event)

    trigger = app(SETTINGS).trigger({"type": "queueTrigger", "queueName": "jobs"} | DEFERRED)
    await trigger.run_manually(SimpleNamespace(run=run), '{"id": 7}')
    [event] = events
    assert event.payload == Value("string", b'{"id": 7}')
    expected = {"MessageId": "", "PopReceipt": "", "DequeueCount": 0, "MessageText": '{"id": 7}'}
    assert content(event.value, "AzureStorageQueues") == expected


def test_the_host_imports_no_products_folder():
    imports = grimp.build_graph("funcyard_host", "funcyard_bindings", cache_dir=None)
    for folder in registry.FOLDERS:
        product = f"funcyard_bindings.{folder}"
        assert not imports.find_shortest_chains("funcyard_host", product)
