"""Event Grid's webhook for blob triggers."""

import asyncio
import json

import pytest

from funcyard_bindings import network
from funcyard_bindings.contract import WebhookRequest
from funcyard_bindings.storage.blobs import scanner
from tests.support.blob_triggers import begin, finish, names, trigger, upload
from tests.support.event_grid import cloud_event, deliver, grid_event
from tests.support.servers import free_ports


def created(container, name, make=grid_event):
    """Its eTag is made up, as in the request that Azure's tutorial has people send."""
    data = {"url": container.get_blob_client(name).url, "eTag": "0x1", "blobType": "BlockBlob"}
    return make(data, f"/blobServices/default/containers/c/blobs/{name}", "Storage.BlobCreated")


class Webhook:
    """An instance that takes deliveries for the function `work`, but does not listen."""

    function = "work"

    def __init__(self, app, binding):
        self.reports = []
        self.report = self.reports.append
        app.trigger(binding)
        self.webhook = app.extensions.webhooks({self: "blobtrigger"}).get("blobs")

    async def send(self, events, function="Host.Functions.work"):
        query, headers = {"functionName": function}, {"aeg-event-type": "Notification"}
        request = WebhookRequest("POST", "", [], query, headers, json.dumps(events).encode())
        return (await self.webhook.handle(request)).status


@pytest.fixture
def binding(container):
    return trigger(container, "{name}.csv", source="EventGrid")


async def test_a_delivery_is_stored_before_its_answer_and_runs_on_another_instance(
    container, instance, binding, monkeypatch
):
    await begin(instance, binding)
    monkeypatch.setattr(scanner.Scanner, "run", lambda _: asyncio.sleep(0))
    blobs = {"Host.Functions.work": "a", "Functions.work": "b/é 100%", "work": "c"}
    upload(container, *(f"{name}.csv" for name in blobs.values()))
    webhook = Webhook(instance(), binding)
    for (function, name), make in zip(blobs.items(), [grid_event, cloud_event] * 2, strict=False):
        assert await webhook.send([created(container, f"{name}.csv", make)], function) == 202
    assert await webhook.send([created(container, "a.csv")], "Host.Functions.other") == 404
    assert await instance(instance="").monitor(binding).backlog() == 3
    host = instance().listen(binding)
    await finish(instance, host, 3, binding)
    assert names(host) == list(blobs.values())


async def test_a_blob_runs_once_however_often_it_is_delivered_and_scanned(
    container, instance, binding
):
    await begin(instance, binding)
    host, blobs = instance().listen(binding), [f"{number:02}" for number in range(18)]
    upload(container, *(f"{name}.csv" for name in blobs))
    events = [created(container, f"{name}.csv") for name in blobs]
    webhooks = [Webhook(instance(), binding) for _ in range(2)]
    assert await asyncio.gather(*(each.send(events) for each in webhooks)) == [202, 202]
    await host.has(len(blobs))
    assert await webhooks[0].send(events) == 202
    await finish(instance, host, len(blobs), binding)
    assert names(host) == blobs


async def test_events_that_are_not_for_the_trigger_are_skipped_and_the_rest_are_kept(
    container, service, instance, binding
):
    other = service.create_container(f"{container.container_name}x")
    upload(other, "elsewhere.csv")
    upload(container, "unmatched.txt", "elsewhere.csv", "good.csv")
    events = [created(container, name) for name in ("unmatched.txt", "deleted.csv", "good.csv")]
    events += [created(other, "elsewhere.csv"), grid_event("no URL"), grid_event({"url": "//["})]
    events += [grid_event({"url": f"{container.url}/{name}"}) for name in ("../x.csv", "%00.csv")]
    webhook = Webhook(instance(), binding)
    assert await webhook.send(events) == 202
    assert await instance(instance="").monitor(binding).backlog() == 1
    assert len(webhook.reports) == 1
    assert "An event was skipped" in webhook.reports[0]


async def test_a_delivery_that_cannot_be_stored_is_not_acknowledged(
    container, azurite, instance, binding, monkeypatch
):
    monkeypatch.setattr(network, "RETRY_DELAYS_S", [0])
    upload(container, "a.csv")
    [closed] = free_ports(1)
    broken = f"{azurite.connection_string.rstrip(';')};QueueEndpoint=http://127.0.0.1:{closed}/a"
    events = [created(container, "a.csv")]
    assert await Webhook(instance({"AzureWebJobsStorage": broken}), binding).send(events) == 503
    assert await Webhook(instance(), binding).send(events) == 202
    host = instance().listen(binding)
    await host.has(1)


async def test_a_trigger_that_only_scans_has_no_webhook(container, instance):
    assert Webhook(instance(), trigger(container)).webhook is None


APP = """
import logging
import azure.functions as func

app = func.FunctionApp()

@app.blob_trigger("blob", path="%BOX%/{name}", connection="", source=func.BlobSource.EVENT_GRID)
def told(blob):
    logging.info("read %s", blob.read().decode())

@app.blob_trigger("blob", path="%BOX%/scanned/{name}", connection="")
def scanned(blob):
    pass
"""


def test_an_app_takes_deliveries_under_its_own_generated_key(start_app, azurite, container):
    container.upload_blob("old", "an old blob")  # which the scan leaves alone
    settings = {"AzureWebJobsStorage": azurite.connection_string, "BOX": container.container_name}
    with start_app({"function_app.py": APP}, settings=settings, keys={}) as run:
        run.wait_for_condition("Ready", "True")
        routes = {function["name"]: function["route"] for function in run.app()["functions"]}
        route = "/runtime/webhooks/blobs?functionName=Host.Functions.told"
        assert routes == {"told": route, "scanned": None}
        events = [created(container, "old")]
        assert deliver(run, route, events).status == 401
        key = run.keys()["host.systemKey.blobs_extension"]
        assert deliver(run, f"{route}&code={key}", events).status == 202
        run.wait_for_log("read an old blob")
