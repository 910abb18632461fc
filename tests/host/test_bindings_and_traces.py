import base64
import http.server
import threading
import uuid

import pytest
from azure.storage.blob import ContainerClient
from azure.storage.queue import QueueClient
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

APP = """
import logging
import azure.functions as func

app = func.FunctionApp(http_auth_level=func.AuthLevel.ANONYMOUS)

@app.route(route="copy/{source}")
@app.blob_input(arg_name="old", path="%PLACE%/{source}", connection="Storage")
@app.blob_output(arg_name="new", path="%PLACE%/{order.id}-{query.tag}", connection="Storage")
def copy(req, old: str, new: func.Out[str]):
    new.set(old.upper())
    return "copied"

@app.queue_trigger(arg_name="message", queue_name="%PLACE%", connection="Storage")
@app.blob_output(arg_name="$return", path="%PLACE%/{name}", connection="Storage")
def store(message):
    return "stored"

@app.route(route="flaky")
@app.retry(strategy="fixed_delay", max_retry_count="3", delay_interval="00:00:00.01")
def flaky(req, context):
    retry = context.retry_context
    if retry.retry_count < int(req.params["until"]):
        raise RuntimeError("not yet")
    return f"{retry.retry_count} of {retry.max_retry_count} with {len(req.get_body())}"

@app.route(route="trace")
def trace(req, context):
    return context.trace_context.trace_parent
"""


@pytest.fixture(scope="module")
def collector():
    spans = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                spans.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()


@pytest.fixture(scope="module")
def run(start_app, storage, collector):
    place, connection = f"p{uuid.uuid4().hex}", storage.connection_string
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector[0], "OTEL_BSP_SCHEDULE_DELAY": "50"}
    settings = {"PLACE": place, "AzureWebJobsStorage": connection, "Storage": connection}
    run = start_app({"function_app.py": APP}, settings=settings, env=env)
    run.container = ContainerClient.from_connection_string(connection, place)
    run.container.create_container()
    run.queue = QueueClient.from_connection_string(connection, place)
    run.queue.create_queue()
    return run


def test_expressions_take_the_route_the_query_and_a_large_body(run):
    run.container.upload_blob("in", b"text")
    body = '{"order": {"id": 7}, "padding": "%s"}' % ("x" * 500_000)
    assert run.post("/api/copy/in?tag=t", body).text == "copied"
    assert run.container.download_blob("7-t").readall() == b"TEXT"


def test_an_output_that_cannot_be_written_fails_the_call(run):
    run.container.upload_blob("other", b"text")
    assert run.post("/api/copy/other?tag=t", "{}").status == 500
    run.wait_for_log(r"Could not write the output 'new'.*\{order.id\}", function="copy")


def test_a_message_goes_only_once_its_outputs_are_written(run):
    for body in (b'{"name": "kept"}', b'{"nameless": 1}'):
        run.queue.send_message(base64.b64encode(body).decode())
    run.wait(run.container.get_blob_client("kept").exists, "the output")
    run.wait(lambda: len(run.find_logs("Failed", function="store")) >= 5, "five attempts")


def test_a_retry_policy_runs_the_call_again_with_its_body(run):
    assert run.post("/api/flaky?until=2", b"x" * 300_000).text == "2 of 3 with 300000"
    assert run.post("/api/flaky?until=4").status == 500


def test_a_trace_runs_from_the_client_through_frontend_and_host_to_the_function(run, collector):
    trace, client_span = uuid.uuid4().hex, "00f067aa0ba902b7"
    seen = run.get("/api/trace", headers={"traceparent": f"00-{trace}-{client_span}-01"}).text

    def both():
        spans = {span.name: span for span in collector[1] if span.trace_id.hex() == trace}
        return len(spans) == 2 and spans

    spans = run.wait(both, "two spans")
    frontend, host = spans["GET default/app"], spans["trace"]
    assert (frontend.parent_span_id.hex(), host.parent_span_id) == (client_span, frontend.span_id)
    assert seen == f"00-{trace}-{host.span_id.hex()}-01"
