"""HTTP through the FrontEnd, the host and a Python worker."""

import contextlib
import gzip
import hashlib
import http.client
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

APP = """
import asyncio, hashlib, json, logging, os
import azure.functions as func

app = func.FunctionApp(http_auth_level=func.AuthLevel.ANONYMOUS)
waiting = []

@app.route(route="facts/{*rest}")
def facts(req):
    seen = dict(url=req.url, method=req.method, headers=dict(req.headers), query=dict(req.params))
    return json.dumps(seen | dict(params=dict(req.route_params)))

@app.route(route="echo", methods=["POST"])
async def echo(req):
    return func.HttpResponse(req.get_body(), mimetype="application/octet-stream")

@app.route(route="digest")
def digest(req):
    return hashlib.sha256(req.get_body()).hexdigest()

@app.route(route="headers")
def headers(req):
    response = func.HttpResponse("", status_code=int(req.params.get("status", 200)))
    for name, value in req.get_json():
        response.headers.add(name, value)
    return response

@app.route(route="fail")
def fail(req):
    logging.info("below the level")
    logging.warning("line one\\nline two")
    raise RuntimeError("a private detail")

@app.route(route="off")
def off(req):
    return "on"

@app.route(route="wait")
async def wait(req):
    waiting.append(1)
    logging.warning(f"waiting {len(waiting)}")
    while not os.path.exists(req.params["for"]):
        await asyncio.sleep(0.01)
    waiting.pop()
    return "done"
"""
HOST_JSON = {
    "version": "2.0",
    "logging": {"logLevel": {"Function.fail": "Warning"}},
    "extensions": {"http": {"customHeaders": {"X-Frame-Options": "DENY"}}},
}


@pytest.fixture(scope="module")
def run(start_app):
    return start_app(
        {"function_app.py": APP, "host.json": HOST_JSON},
        settings={"AzureWebJobs.off.Disabled": "true", "AzureWebJobsDisableHomepage": "true"},
        spec={
            "cors": {"allowedOrigins": ["https://shop.example"], "supportCredentials": True},
            "scale": {"alwaysReadyInstances": 1, "maximumInstances": 1},
        },
    )


def test_a_function_sees_the_request_as_the_client_sent_it(run):
    connection = http.client.HTTPConnection("127.0.0.1", run.port)
    with contextlib.closing(connection):
        connection.putrequest("PATCH", "/API/facts/caf%C3%A9/a%2Fb?x=1&x=2&empty=", skip_host=True)
        sent = [
            ("Host", "shop.example"),
            ("X-Tag", "a "),
            ("x-tag", ""),
            ("x-tag", "b\t"),
            ("Cookie", "a=1"),
        ]
        for name, value in [*sent, ("Cookie", "b=2"), ("X-MS-CLIENT-PRINCIPAL", "admin")]:
            connection.putheader(name, value)
        connection.endheaders()
        facts = json.load(connection.getresponse())
    assert facts["url"] == "http://shop.example/API/facts/caf%C3%A9/a%2Fb?x=1&x=2&empty="
    assert facts["method"] == "PATCH"
    assert (facts["params"], facts["query"]) == ({"rest": "café/a%2Fb"}, {"x": "1,2"})
    assert (facts["headers"]["x-tag"], facts["headers"]["cookie"]) == ("a,b", "a=1; b=2")
    assert facts["headers"]["x-forwarded-for"] == "127.0.0.1"
    assert "x-ms-client-principal" not in facts["headers"]


@pytest.mark.parametrize("path", ["/api/nothing", "/api/echo", "/api/off", "/metrics", "/healthz"])
def test_no_route_a_wrong_method_and_a_disabled_function_are_404(run, path):
    assert run.get(path).status == 404


@pytest.mark.parametrize("size", [0, 1, 131_072, 131_073, 3_000_000])
@pytest.mark.parametrize("chunked", [False, True])
def test_bodies_come_back_whole(run, size, chunked):
    body = random.Random(size).randbytes(size)
    pieces = (body[start : start + 70_000] for start in range(0, size, 70_000))
    assert run.post("/api/echo", pieces if chunked else body).body == body


def test_a_header_loses_its_outer_spaces(run):
    for _ in ("the first time that its name is seen", "later"):
        assert run.get("/api/facts", headers={"X-Pad": " a b "}).json()["headers"]["x-pad"] == "a b"


def test_the_home_page_can_be_turned_off(run):
    assert run.get("/").status == 204


def test_a_compressed_body_is_left_alone(run):
    body = gzip.compress(b"x" * 1000)
    assert run.post("/api/echo", body, headers={"Content-Encoding": "gzip"}).body == body


def test_100_mb_pass_without_the_frontend_holding_them(run):
    frontend, piece, sizes = psutil.Process(run.frontend_pid()), b"x" * (1 << 20), []

    def pieces():
        for _ in range(100):
            sizes.append(frontend.memory_info().rss)
            yield piece

    reply = run.post("/api/digest", pieces(), headers={"Content-Length": str(100 << 20)})
    assert reply.text == hashlib.sha256(piece * 100).hexdigest()
    assert max(sizes) - sizes[0] < 50 << 20
    assert run.post("/api/digest", headers={"Content-Length": str((100 << 20) + 1)}).status == 413


def test_32_kb_of_headers_pass_each_way(run):
    token = "t" * 32_768
    assert run.get("/api/facts", headers={"X-Big": token}).json()["headers"]["x-big"] == token
    assert run.post("/api/headers", f'[["X-Big", "{token}"]]').headers["X-Big"] == token


def test_cookies_stay_apart(run):
    reply = run.post("/api/headers?status=201", '[["Set-Cookie", "a=1"], ["Set-Cookie", "b=2"]]')
    assert (reply.status, reply.headers.get_all("Set-Cookie")) == (201, ["a=1", "b=2"])
    assert reply.headers["X-Frame-Options"] == "DENY"


def test_a_functions_header_outranks_custom_headers_but_not_cors(run):
    own = '[["x-frame-options", "SAMEORIGIN"], ["Access-Control-Allow-Origin", "*"]]'
    headers = run.post("/api/headers", own, headers={"Origin": "https://shop.example"}).headers
    assert headers.get_all("X-Frame-Options") == ["SAMEORIGIN"]
    assert headers.get_all("Access-Control-Allow-Origin") == ["https://shop.example"]
    assert run.get("/api/nothing").headers["X-Frame-Options"] == "DENY"


def test_a_header_that_http_forbids_fails_only_its_call(run):
    assert run.post("/api/headers", '[["X: y", "z"]]').status == 500
    run.wait_for_log("HTTP forbids", function="headers")


def test_an_exception_is_an_empty_500_and_a_log(run):
    reply = run.get("/api/fail")
    assert (reply.status, reply.body) == (500, b"")
    failure = run.wait_for_log("a private detail", function="fail", level="Error")
    assert re.search(r'function_app.py", line \d+', failure["message"])
    own = run.find_logs(category="Function.fail.User", invocationId=failure["invocationId"])
    assert [record["message"] for record in own] == ["line one\nline two"]


def test_cors(run):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-a"}
    allowed = run.request(
        "OPTIONS", "/api/echo", headers={"Origin": "https://shop.example"} | asking
    )
    assert (allowed.status, allowed.headers["Access-Control-Allow-Headers"]) == (204, "x-a")
    reply = run.post("/api/echo", headers={"Origin": "https://shop.example"})
    assert reply.headers.get_all("Access-Control-Allow-Origin") == ["https://shop.example"]
    assert reply.headers["Access-Control-Allow-Credentials"] == "true"
    refused = run.request(
        "OPTIONS", "/api/echo", headers={"Origin": "https://evil.example"} | asking
    )
    assert "Access-Control-Allow-Origin" not in refused.headers


def test_requests_queue_at_one_limit_and_are_refused_at_the_other(start_app, tmp_path):
    limits = {"maxConcurrentRequests": 1, "maxOutstandingRequests": 2}
    host_json = {"version": "2.0", "extensions": {"http": limits}}
    gate = tmp_path / "open"
    with (
        start_app({"function_app.py": APP, "host.json": host_json}) as run,
        ThreadPoolExecutor() as pool,
    ):
        calls = [pool.submit(run.get, f"/api/wait?for={gate}") for _ in range(3)]
        run.wait(lambda: any(call.done() for call in calls), "a refusal")
        gate.touch()
        assert sorted(call.result().status for call in calls) == [200, 200, 429]
        run.wait(lambda: len(run.find_logs("waiting")) == 2, "both calls' logs")
        assert not run.find_logs("waiting 2")
