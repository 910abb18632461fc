"""The Event Grid webhook, with no host around it."""

import asyncio
import json

import pytest

from funcyard_bindings.contract import Outcome, Status, WebhookRequest
from funcyard_bindings.event_grid_protocol import MAX_EVENTS
from funcyard_bindings.eventgrid.trigger import MAX_CONCURRENT_CALLS
from tests.support.event_grid import cloud_event, grid_event

VALIDATION = {"aeg-event-type": "subscriptionvalidation"}


class Function:
    """An invoker, and the webhook in front of it. An event whose data is "bad" fails."""

    function = "OnOrder"

    def __init__(self, app, **binding):
        self.events, self.running, self.peak = [], 0, 0
        instance = app({})
        instance.trigger({"type": "eventGridTrigger"} | binding, self.function)
        self.webhook = instance.extensions.webhooks({self: "eventgridtrigger"})["eventgrid"]

    async def run(self, event):
        self.events.append(event)
        self.running += 1
        self.peak = max(self.peak, self.running)
        await asyncio.sleep(0)
        self.running -= 1
        return Outcome(Status.FAILED if event.metadata["data"] == "bad" else Status.SUCCEEDED)

    async def send(self, body, headers=None, method="POST", query=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"aeg-event-type": "Notification"} if headers is None else headers
        query = {"functionName": "OnOrder"} if query is None else query
        return await self.webhook.handle(WebhookRequest(method, "", [], query, headers, body))


@pytest.fixture
def function(app):
    return Function(app)


@pytest.mark.parametrize(
    "body",
    [
        [grid_event({"validationCode": 'a"é'})],
        cloud_event({"validationCode": 'a"é'}),
        cloud_event(json.dumps({"validationCode": 'a"é'})),
    ],
)
async def test_the_validation_code_is_echoed_and_nothing_runs(function, body):
    reply = await function.send(body, VALIDATION)
    assert (reply.status, json.loads(reply.body)) == (200, {"validationResponse": 'a"é'})
    assert not function.events


@pytest.mark.parametrize(
    "headers, allowed",
    [
        ({}, "eventgrid.azure.net"),
        ({"webhook-request-origin": "eventgrid.azure.cn"}, "eventgrid.azure.cn"),
        ({"webhook-request-origin": "other.test"}, "eventgrid.azure.net"),
    ],
)
async def test_the_cloud_events_handshake_allows_only_event_grid(function, headers, allowed):
    reply = await function.send(b"", headers, "OPTIONS")
    assert (reply.status, reply.headers) == (200, [("WebHook-Allowed-Origin", allowed)])


@pytest.mark.parametrize(
    "body, options, status",
    [
        ([], {}, 202),
        (b"", {"headers": {"aeg-event-type": "Unsubscribe"}}, 202),
        ({}, {"headers": {}}, 400),
        (b"", {}, 400),
        (b"\xff{", {}, 400),
        (b"[" * 100_000, {}, 400),
        ([{}, None], {}, 400),
        ([{}, "{}"], {}, 400),
        ([], {"headers": VALIDATION}, 400),
        ([{"data": [1]}], {"headers": VALIDATION}, 400),
        ([{}] * (MAX_EVENTS + 1), {}, 413),
        ({}, {"query": {}}, 404),
        ({}, {"query": {"functionName": "other"}, "method": "OPTIONS"}, 404),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_requests_that_run_nothing(function, body, options, status):
    assert (await function.send(body, **options)).status == status
    assert not function.events


async def test_each_event_reaches_the_function_as_it_was_written(function):
    first = '{"id":"1", "data":{"price":1.10,"name":"日本"}}'.encode()
    reply = await function.send(b"[%s, {}]" % first, query={"FUNCTIONNAME": "onorder"})
    assert reply.status == 202
    assert [(e.value.kind, e.value.data, e.metadata) for e in function.events] == [
        ("json", first, {"data": {"price": 1.1, "name": "日本"}}),
        ("json", b"{}", {"data": None}),
    ]


@pytest.mark.parametrize("body", [b'\xef\xbb\xbf{"data":"\\ufffd"}', b'[{"data":"\\ud83d"}]'])
async def test_json_that_only_azures_parser_takes_is_not_lost(function, body):
    assert (await function.send(body)).status == 202
    assert [json.loads(event.value.data) for event in function.events] == [{"data": "\ufffd"}]


async def test_the_largest_delivery_runs_whole_a_few_at_a_time_despite_a_failure(function):
    data = ["bad", *range(MAX_EVENTS - 1)]
    assert (await function.send([{"data": each} for each in data])).status == 500
    assert [event.metadata["data"] for event in function.events] == data
    assert function.peak == MAX_CONCURRENT_CALLS


@pytest.mark.parametrize("data_type, kind", [("String", "string"), ("binary", "bytes")])
async def test_a_data_type_picks_the_kind_of_value(app, data_type, kind):
    function = Function(app, dataType=data_type)
    await function.send({})
    assert [(event.value.kind, event.value.data) for event in function.events] == [(kind, b"{}")]


@pytest.mark.parametrize("data_type, item", [("string", '{"data":1}'), ("binary", b'{"data":1}')])
async def test_a_batch_is_one_call(app, data_type, item):
    function = Function(app, cardinality="Many", dataType=data_type)
    assert (await function.send(b'[{"data":1},{"data":1}]')).status == 202
    [event] = function.events
    assert (event.value.items(), event.metadata) == ([item] * 2, {"data": [1, 1]})
