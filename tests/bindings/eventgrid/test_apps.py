"""Event Grid functions in each kind of worker, under `funcyard start`."""

import json

import pytest
from azure.storage.blob import BlobServiceClient

from tests.stacks.projects import handler_app, node_app, rpc_worker
from tests.support.event_grid import Topic, cloud_event, deliver, grid_event
from tests.support.sources import unique

ROUTE = "/runtime/webhooks/EventGrid?functionName="

PYTHON = """
import azure.functions as func

app = func.FunctionApp()
TOPIC = {"topic_endpoint_uri": "TopicUri", "topic_key_setting": "TopicKey"}

def reply(event, **data):
    return func.EventGridOutputEvent(
        id=event.id, subject=event.subject, event_type="Seen", event_time=None, data=data,
        data_version="1",
    )

@app.event_grid_trigger("event")
@app.event_grid_output("out", **TOPIC)
def relay(event: func.EventGridEvent, out: func.Out[func.EventGridOutputEvent]):
    if event.get_json() == "bad":
        raise ValueError("a bad order")
    out.set(reply(event, model=type(event).__name__, data=event.get_json()))

@app.event_grid_trigger("event")
@app.blob_input("blob", path="{data.url}", connection="AzureWebJobsStorage")
@app.event_grid_output("$return", **TOPIC)
def read(event: func.EventGridEvent, blob: str):
    return [reply(event, text=blob)]
"""

NODE = """
const { app, output } = require("@azure/functions");

const topic = output.eventGrid({ topicEndpointUri: "TopicUri", topicKeySetting: "TopicKey" });
const handler = (given, context) => ({
  specversion: "1.0", id: "1", source: "node", type: "Seen",
  data: { given, data: context.triggerMetadata.data },
});
app.eventGrid("one", { return: topic, handler });
app.eventGrid("many", { return: topic, handler, cardinality: "many" });
app.eventGrid("texts", { return: topic, handler, cardinality: "many", dataType: "string" });
"""


@pytest.fixture(scope="module")
def _topic():
    with Topic() as topic:
        yield topic


@pytest.fixture
def topic(_topic):
    _topic.events.clear()
    return _topic


@pytest.fixture(scope="module")
def python(start_app, storage, _topic):
    settings = _topic.settings | {"AzureWebJobsStorage": storage.connection_string}
    return start_app({"function_app.py": PYTHON}, settings=settings)


def function_json(*others, **trigger):
    return {"bindings": [{"type": "eventGridTrigger", "name": "event"} | trigger, *others]}


@pytest.mark.parametrize(
    "make, model", [(grid_event, "EventGridEvent"), (cloud_event, "CloudEvent")]
)
def test_python_gets_the_model_of_each_schema_and_publishes(python, topic, make, model):
    events = [make({"name": "日本"}), make([1, 2])]
    assert deliver(python, ROUTE + "relay", events).status == 202
    assert {event["id"]: event["data"] for event in topic.events} == {
        event["id"]: {"model": model, "data": event["data"]} for event in events
    }


def test_a_failed_function_or_output_has_event_grid_deliver_again(python, topic):
    reply = deliver(python, ROUTE + "relay", [grid_event("bad"), grid_event("good")])
    assert (reply.status, len(topic.events)) == (500, 1)
    assert "a bad order" not in reply.text
    python.wait_for_log("a bad order", function="relay")
    topic.failures = [(404, {})]
    assert deliver(python, ROUTE + "relay", grid_event(1)).status == 500
    python.wait_for_log("Could not write the output 'out'.* answered 404")


def test_an_input_reads_the_blob_that_an_event_names(python, topic, storage):
    service = BlobServiceClient.from_connection_string(storage.connection_string)
    blob = service.create_container(unique()).upload_blob("a folder/é.txt", "content")
    assert deliver(python, ROUTE + "read", [grid_event({"url": blob.url})]).status == 202
    assert [event["data"] for event in topic.events] == [{"text": "content"}]


def test_the_admin_api_runs_an_event_given_as_text_or_as_json(python, topic):
    for given in (json.dumps(grid_event(1)), cloud_event(2), "words"):
        assert python.post("/admin/functions/relay", json.dumps({"input": given})).status == 202
    python.wait_for_log("cannot be run on this input: It must be an event")
    python.wait(lambda: sorted(event["data"]["data"] for event in topic.events) == [1, 2])


def test_node_gets_an_event_or_a_batch_and_publishes(start_app, topic):
    run = start_app(node_app({"index.js": NODE}), settings=topic.settings)
    events = [grid_event({"n": 1}), cloud_event({"n": 2})]
    assert deliver(run, ROUTE + "one", events[:1]).status == 202
    assert deliver(run, ROUTE + "many", events).status == 202
    assert deliver(run, ROUTE + "texts", events).status == 202
    assert [event["data"] for event in topic.events] == [
        {"given": events[0], "data": {"n": 1}},
        *[{"given": events, "data": [{"n": 1}, {"n": 2}]}] * 2,
    ]
    run.close()


def test_a_custom_handler_is_posted_the_event_as_json(start_app):
    run = start_app(handler_app() | {"job/function.json": function_json()})
    event = grid_event({"n": 1})
    assert deliver(run, ROUTE + "job", [event]).status == 202
    posted = json.loads(run.wait_for_log("Metadata", function="job")["message"])
    assert (posted["Data"], posted["Metadata"]["data"]) == ({"event": event}, {"n": 1})
    run.close()


def test_functionrpc_gets_json_or_a_collection_of_texts(start_app, storage, tmp_path):
    def seen(name, **trigger):
        path = f"{container.container_name}/{name}"
        blob = {"type": "blob", "direction": "out", "name": "$return", "path": path}
        return {f"{name}/function.json": function_json(blob, **trigger), f"{name}/run.py": ""}

    service = BlobServiceClient.from_connection_string(storage.connection_string)
    container = service.create_container(unique())
    settings = rpc_worker(tmp_path, "echo_worker.py") | {
        "AzureWebJobsStorage": storage.connection_string,
        "CAPABILITIES": "TypedDataCollection",
    }
    files = seen("one") | seen("many", cardinality="Many", dataType="String")
    run, event, requests = start_app(files, settings=settings), grid_event({"n": 1}), {}
    for name in ("one", "many"):
        assert deliver(run, ROUTE + name, [event]).status == 202
        requests[name] = json.loads(container.download_blob(name).readall())
    one, many = (request["input_data"][0]["data"] for request in requests.values())
    assert json.loads(one["json"]) == event
    assert json.loads(requests["one"]["trigger_metadata"]["data"]["json"]) == {"n": 1}
    assert list(map(json.loads, many["collection_string"]["string"])) == [event]
    run.close()
