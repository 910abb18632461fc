"""The Event Grid output, against a stand-in that Microsoft's client is checked against first."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from azure.core.credentials import AzureKeyCredential
from azure.core.exceptions import ClientAuthenticationError, HttpResponseError
from azure.core.messaging import CloudEvent
from azure.eventgrid import EventGridEvent, EventGridPublisherClient

from funcyard_bindings.eventgrid import topic as publishing
from funcyard_bindings.payloads import json_value
from funcyard_core.errors import AppConfigError, SourceUnavailable
from funcyard_core.values import Value
from tests.support.event_grid import TOPIC_KEY, Topic, cloud_event, grid_event

BY_KEY = {"type": "eventGrid", "topicEndpointUri": "TopicUri", "topicKeySetting": "TopicKey"}
BY_IDENTITY = {"type": "eventGrid", "connection": "Grid"}


@pytest.fixture
def topic(monkeypatch):
    monkeypatch.setattr(publishing, "BACKOFF_S", 0.001)
    with Topic() as topic:
        yield topic


@pytest.fixture
def publish(topic, app):
    async def publish(value, **settings):
        value = value if isinstance(value, Value) else json_value(value)
        await app(topic.settings | settings).write(BY_KEY, value)

    return publish


def test_microsofts_client_publishes_to_the_stand_in_and_understands_its_refusals(topic):
    with EventGridPublisherClient(topic.url, AzureKeyCredential(TOPIC_KEY)) as client:
        client.send(EventGridEvent("s", "t", {"n": 1}, "1"))
        client.send(CloudEvent("s", "t", data={"n": 2}))
        with pytest.raises(HttpResponseError, match="Required property 'id'"):
            client.send({"subject": "s"})
    with (
        EventGridPublisherClient(topic.url, AzureKeyCredential("wrong")) as client,
        pytest.raises(ClientAuthenticationError),
    ):
        client.send(CloudEvent("s", "t"))
    assert [event["data"] for event in topic.events] == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("make", [grid_event, cloud_event])
async def test_a_request_is_the_one_that_microsofts_client_sends(topic, publish, make):
    time = {"time": "2027-01-01T00:00:00.123Z"}  # in the form that the client rewrites it to
    events = [make({"n": 1}) | time, make("text") | time]
    with EventGridPublisherClient(topic.url, AzureKeyCredential(TOPIC_KEY)) as client:
        await asyncio.to_thread(client.send, events)
    await publish(events)
    theirs, ours = (
        (target, headers["Content-Type"], headers["aeg-sas-key"], json.loads(body))
        for target, headers, body in topic.requests
    )
    assert ours == theirs
    assert topic.events == events * 2


async def test_an_event_is_sent_byte_for_byte_in_whatever_form_the_function_gave_it(topic, publish):
    text = json.dumps(cloud_event("DATA")).replace('"DATA"', '["日本", 0.12345678901234567890]')
    forms = [Value(kind, text.encode()) for kind in ("json", "string", "bytes")]
    for value in (*forms, json_value([text, None]), Value("bytes", f"[{text}]".encode())):
        await publish(value)
    await publish(json_value(text))
    assert [body for *_, body in topic.requests] == [f"[{text}]".encode()] * 6


async def test_no_events_make_no_request(topic, publish):
    await publish([])
    await publish(None)
    assert not topic.requests


async def test_an_event_with_no_time_is_given_the_present(topic, publish):
    event, before = grid_event(1), datetime.now(UTC)
    del event["eventTime"]
    await publish([event, event | {"eventTime": None}])
    assert [datetime.fromisoformat(e.pop("eventTime")) >= before for e in topic.events] == [
        True
    ] * 2
    assert topic.events == [event] * 2


@pytest.mark.parametrize("count, chars, requests", [(7, 300_000, 3), (5001, 0, 2)])
async def test_more_than_a_request_holds_is_split_in_order(topic, publish, count, chars, requests):
    event = {"specversion": "1.0", "source": "s", "type": "t", "data": "x" * chars}
    events = [event | {"id": str(number)} for number in range(count)]
    await publish(events)
    assert (topic.events, len(topic.requests)) == (events, requests)


async def test_the_largest_event_is_sent_and_one_byte_more_is_not(topic, publish):
    event = cloud_event("")
    room = (1 << 20) - json_value([event]).size
    await publish([event | {"data": "x" * room}] * 2)
    with pytest.raises(ValueError, match="limit of 1 MB"):
        await publish([event, event | {"data": "x" * (room + 1)}])
    assert [len(body) for *_, body in topic.requests] == [1 << 20] * 2


@pytest.mark.parametrize(
    "second, error", [("words", "JSON object"), (7, "JSON object"), (grid_event(1), "one schema")]
)
async def test_nothing_is_sent_if_any_event_is_bad(topic, publish, second, error):
    with pytest.raises(ValueError, match=error):
        await publish([cloud_event(1), second])
    assert not topic.requests


async def test_passing_failures_are_retried(topic, publish):
    topic.failures = [None, (503, {}), (429, {}), (500, {}), (408, {})]
    await publish(cloud_event(1))
    assert (len(topic.requests), len(topic.events)) == (6, 1)


async def test_retries_end_and_a_long_retry_after_is_not_waited_for(topic, publish, monkeypatch):
    topic.failures = [(503, {})] * 6 + [(429, {"Retry-After": "3600"})]
    with pytest.raises(SourceUnavailable, match="'TopicUri' answered 503"):
        await publish(cloud_event(1))
    monkeypatch.setattr(publishing, "PUBLISH_S", 0.2)
    with pytest.raises(SourceUnavailable, match="did not answer in time"):
        await publish(cloud_event(1))


async def test_a_refusal_says_why_without_the_key_and_is_not_retried(topic, publish):
    with pytest.raises(SourceUnavailable, match=r"400\. Required property 'subject'"):
        await publish(grid_event(1, subject=""))
    with pytest.raises(SourceUnavailable, match=r"401\. Check the key in .* 'TopicKey'\.$"):
        await publish(grid_event(1), TopicKey="wrong-secret")
    assert len(topic.requests) == 2


async def test_a_redirect_is_not_followed(topic, publish, untouched):
    topic.failures = [(307, {"Location": f"http://127.0.0.1:{untouched}/api/events"})]
    with pytest.raises(SourceUnavailable, match="answered 307"):
        await publish(cloud_event(1))


async def test_a_topic_that_is_down_is_named_by_its_setting(publish):
    with Topic() as stopped:
        pass
    with pytest.raises(SourceUnavailable, match="'TopicUri' cannot be used: connection refused"):
        await publish(cloud_event(1), TopicUri=stopped.url)


async def test_an_endpoint_may_lack_its_path(topic, publish):
    await publish(cloud_event(1), TopicUri=topic.url.removesuffix("/api/events"))
    assert len(topic.events) == 1


async def test_an_identity_publishes_with_one_token_for_event_grid(app, authority):
    with Topic(authority.certificate) as topic:
        settings = {"Grid__topicEndpointUri": topic.url, "Grid__clientId": "the-client"}
        instance = app(settings, identity=authority.identity)
        for _ in range(2):
            await instance.write(BY_IDENTITY, json_value(cloud_event(1)))
        with pytest.raises(SourceUnavailable, match="no workload identity"):
            await app(settings).write(BY_IDENTITY, json_value(cloud_event(1)))
    assert len(topic.events) == 2
    assert [form["client_id"] for _, form in authority.asked] == ["the-client"]


@pytest.mark.parametrize(
    "binding, settings, error",
    [
        ({"type": "eventGrid"}, {}, "has no topicEndpointUri"),
        (BY_KEY | {"topicKeySetting": None}, {}, "has no topicKeySetting"),
        (BY_KEY | BY_IDENTITY, {}, "either connection, or"),
        (BY_KEY, {"TopicKey": " "}, "'TopicKey' is not set"),
        (BY_KEY, {"TopicUri": "orders.test"}, "must be a topic's endpoint"),
        (BY_KEY, {"TopicUri": "https://[s3cret"}, "must be a topic's endpoint"),
        (BY_KEY | {"topicEndpointUri": "https://s3cret.test/"}, {}, "a setting's name, not its"),
        (BY_KEY | {"topicKeySetting": "%TopicKey%"}, {}, "a setting's name, not its"),
        (BY_IDENTITY, {}, "'Grid__topicEndpointUri' is not set"),
        (BY_IDENTITY, {"Grid__topicEndpointUri": "http://s3cret.test/"}, "must begin with https"),
    ],
)
async def test_bad_configuration_is_refused_at_load(app, binding, settings, error):
    base = {"TopicUri": "https://orders.test/api/events", "TopicKey": "s3cret+="}
    with pytest.raises(AppConfigError, match=error) as raised:
        app(base | settings).extensions.output(binding)
    assert "s3cret" not in str(raised.value)
