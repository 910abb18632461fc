import asyncio
import json
import random

import pytest
import pytest_asyncio

from funcyard_core.values import Value
from funcyard_core.wire.stream import FIRST_PART_BYTES, WINDOW_BYTES, Cancel, Chunk, End
from funcyard_core.wire.worker import Failed
from tests.support.python_worker import PREFIX, serving, until

pytestmark = pytest.mark.asyncio(loop_scope="module")

APP = r"""
import asyncio, json, logging, multiprocessing, sys, threading, typing
from concurrent.futures import ThreadPoolExecutor
import azure.functions as func

app = func.FunctionApp()
gate, crowd, pool = threading.Event(), threading.Barrier(1000), ThreadPoolExecutor(1)
shared = func.HttpResponse("same", headers={"Set-Cookie": "a=1"})

@app.route()
def echo(req: func.HttpRequest) -> func.HttpResponse:
    return func.HttpResponse(req.get_body(), mimetype="application/octet-stream")

@app.route()
async def echo_async(req):
    return func.HttpResponse(req.get_body())

@app.route()
def describe(req: func.HttpRequest, context: func.Context):
    return json.dumps({
        "request": [req.method, req.headers["X-A"], dict(req.params), dict(req.route_params)],
        "form": req.form["name"],
        "context": [context.invocation_id, context.function_name],
        "trace": context.trace_context.trace_parent,
    })

@app.route()
def cookie(req):
    response = func.HttpResponse(status_code=201, mimetype="application/json")
    response.headers.add("Link", "a")
    response.headers.add("Link", "b")
    response.headers.add("Set-Cookie", req.params.get("text", ""))
    return response

@app.route()
def reused(req):
    return shared

@app.route()
def fail(req):
    if req.params["how"] == "none":
        return None
    raise {"exit": SystemExit(3), "surrogate": ValueError("a\udc80")}[req.params["how"]]

@app.route()
async def exit_in_task(req):
    async def leave():
        sys.exit(1)
    await asyncio.create_task(leave())

@app.route()
def block(req):
    logging.info("blocking")
    gate.wait()
    gate.clear()
    return "released"

@app.route()
async def release(req):
    gate.set()
    return "ok"

@app.route()
def meet(req):
    crowd.wait(100)
    return "met"

@app.route()
async def hang(req):
    logging.info("hanging")
    await asyncio.Event().wait()

@app.route()
def chatter(req, context):
    def adopt():
        context.thread_local_storage.invocation_id = None
        logging.info("nobody's")
        context.thread_local_storage.invocation_id = context.invocation_id
        logging.info("adopted")
    logging.debug("hidden")
    logging.warning("logged %s", "\udc80")
    print("printed", 1)
    print("it failed", file=sys.stderr)
    print("progress", file=sys.stderr)
    for target in (lambda: print("thread"), adopt):
        thread = threading.Thread(target=target)
        thread.start()
        thread.join()
    pool.submit(logging.info, "pool").result()
    print("unfinished", end="")
    return "ok"

@app.route()
def storm(req):
    for number in range(20_000):
        print(number)
    logging.info("x" * 20_000_000)
    return "ok"

@app.route()
def fork(req):
    child = multiprocessing.get_context("fork").Process(target=logging.info, args=["child"])
    child.start()
    child.join()
    return str(child.exitcode)

@app.queue_trigger("message", "in", "Storage")
@app.queue_output("out", "out", "Storage")
@app.blob_input("found", "a/b", "Storage")
@app.blob_output("$return", "a/c", "Storage")
def relay(message: func.QueueMessage, found: func.InputStream, out: func.Out[typing.List[str]]):
    out.set([message.id, str(message.dequeue_count), message.insertion_time.isoformat()])
    return message.get_body() + (found.read() if found else b"")

@app.timer_trigger("timer", "0 * * * * *")
@app.retry("exponential_backoff", "3", minimum_interval="00:00:01", maximum_interval="00:01:00")
def tick(timer: func.TimerRequest, context: func.Context):
    retry, trace = context.retry_context, context.trace_context
    print(timer.past_due, retry.retry_count, retry.max_retry_count, trace.trace_state)

@app.generic_trigger("item", "rabbitMQTrigger", queueName="q")
@app.generic_output_binding("out", "redis", command="SET")
def generic(item: str, out: func.Out[str]):
    out.set({"item": item})
    return "ignored"
"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def worker(tmp_path_factory):
    async with serving(tmp_path_factory.mktemp("calls"), {"function_app.py": APP}) as worker:
        assert worker.errors == {}
        yield worker


async def test_a_function_sees_its_request_and_context(worker):
    parent = f"00-{'1' * 32}-{'2' * 16}-01"
    headers = {"x-a": "é", "content-type": "application/x-www-form-urlencoded"}
    answer = await worker.http(
        "describe",
        b"name=Ann",
        headers=headers | {"traceparent": parent},
        params={"id": "7"},
        q="1",
    )
    assert json.loads(answer.outputs["$return"].data) == {
        "request": ["POST", "é", {"q": "1"}, {"id": "7"}],
        "form": "Ann",
        "context": [f"{PREFIX}{answer.id:012x}", "describe"],
        "trace": parent,
    }


@pytest.mark.parametrize("name", ["echo", "echo_async"])
@pytest.mark.parametrize(
    "size", [0, FIRST_PART_BYTES, FIRST_PART_BYTES + 1, WINDOW_BYTES + 1, 20 << 20]
)
async def test_bodies_pass_unchanged(worker, name, size):
    body = random.Random(size).randbytes(size)
    answer = await worker.http(name, body)
    assert (answer.status, answer.body == body) == (200, True)
    assert size <= FIRST_PART_BYTES or ("content-length", str(size)) in answer.headers


async def test_a_large_response_waits_for_credit_and_can_be_cancelled(worker):
    call = worker.begin("echo", bytes(4 * WINDOW_BYTES))
    await worker.next(call)
    size = 0
    while size < WINDOW_BYTES:
        message, blob = await worker.next(call)
        assert isinstance(message, Chunk)
        size += len(blob)
    assert size == WINDOW_BYTES
    worker.channel.send(Cancel(call))
    assert isinstance((await worker.next(call))[0], Failed)


@pytest.mark.parametrize("declared", [None, 3, 10**12])
async def test_a_body_is_what_came_whatever_was_declared(worker, declared):
    headers = {"content-length": str(declared)} if declared else {}
    call = worker.begin("echo", b"ab", more=True, headers=headers)
    worker.channel.send(Chunk(call), b"cd")
    worker.channel.send(End(call))
    assert (await worker.answer(call)).body == b"abcd"


COOKIES = {
    "a=1": ["a=1"],
    "a=1; b=2": ["a=1", "b=2"],
    "a=1; HttpOnly; Path=/; SameSite=None; Expires=Thu, 12-Jan-2017 13:55:08 GMT; Secure": [
        "a=1; expires=Thu, 12 Jan 2017 13:55:08 GMT; path=/; secure; samesite=none; httponly"
    ],
    "a=1; Priority=High; Secure; Partitioned": ["a=1; secure; Priority=High; Partitioned"],
    "a=1; SecureFalse": [],
    "": [],
}


@pytest.mark.parametrize("text, sent", COOKIES.items())
async def test_cookies_are_written_as_azure_writes_them(worker, text, sent):
    answer = await worker.http("cookie", text=text)
    cookies = [("Set-Cookie", cookie) for cookie in sent]
    links = [("Link", "a"), ("Link", "b")]
    assert answer.headers == [*links, *cookies, ("content-type", "application/json")]
    assert len(worker.lines(answer.id)) == bool(text and not sent)


async def test_a_cookie_that_expires_on_no_date_fails_the_call(worker):
    assert "not a date" in (await worker.http("cookie", text="a=1; Expires=Dummy")).error


async def test_a_response_can_be_returned_twice(worker):
    for _ in range(2):
        assert ("Set-Cookie", "a=1") in (await worker.http("reused")).headers


@pytest.mark.parametrize(
    "name, how, error",
    [
        ("fail", "exit", "SystemExit: 3"),
        ("fail", "surrogate", "ValueError: a?"),
        ("fail", "none", "must return an azure.functions.HttpResponse or a str, not NoneType"),
        ("exit_in_task", "", "SystemExit: 1"),
        ("absent", "", "no function 'absent'"),
    ],
)
async def test_a_failure_costs_only_its_call(worker, name, how, error):
    assert error in (await worker.http(name, how=how)).error
    assert (await worker.http("echo", b"alive")).body == b"alive"


async def test_a_stack_starts_in_the_app(worker):
    stack = (await worker.http("fail", how="exit")).stack
    assert "function_app.py" in stack and "funcyard_worker" not in stack


async def test_a_blocking_call_delays_none_in_its_batch(worker):
    before, blocked, after = worker.begin("echo"), worker.begin("block"), worker.begin("echo")
    assert [(await worker.answer(call)).status for call in (before, after)] == [200, 200]
    await until(lambda: worker.lines(blocked))
    worker.channel.send(Cancel(blocked))
    await worker.http("echo")
    assert not worker.unread(blocked), "a thread that runs on must not be reported as stopped"
    await worker.http("release")
    assert (await worker.answer(blocked)).outputs["$return"].data == b"released"


async def test_a_thousand_blocking_calls_run_at_once(worker):
    answers = await asyncio.gather(*(worker.http("meet") for _ in range(1000)))
    assert {answer.error for answer in answers} == {""}


@pytest.mark.parametrize("when", ["before it starts", "while it waits", "during its upload"])
async def test_an_async_call_accepts_cancellation(worker, when):
    call = worker.begin("hang", more=when == "during its upload")
    if when == "while it waits":
        await until(lambda: worker.lines(call))
    worker.channel.send(Cancel(call))
    assert "cancelled" in (await worker.answer(call)).error
    assert (await worker.http("echo_async")).status == 200
    assert not worker.unread(call)


async def test_logs_and_prints_name_their_call_from_any_thread(worker):
    for _ in range(2):  # the second finds the pool's thread already started
        call = (await worker.http("chatter")).id
        assert [
            (log.function, log.level, log.message) for log in worker.logs if log.id == call
        ] == [
            ("chatter", 3, "logged ?"),
            ("chatter", 2, "printed 1"),
            ("chatter", 4, "it failed"),
            ("chatter", 2, "progress"),
            ("chatter", 2, "thread"),
            ("chatter", 2, "adopted"),
            ("chatter", 2, "pool"),
            ("chatter", 2, "unfinished"),
        ]
    assert "nobody's" in worker.lines(0)


LISTENERS = {
    "handler": "logger.addHandler(Handler())",
    "root handler": "logging.root.addHandler(Handler())",
    "filter": "logger.addFilter(hear)",
    "factory": "logging.setLogRecordFactory(lambda *a, **k: hear(logging.LogRecord(*a, **k)))",
    "patch": "logging.Logger.callHandlers = lambda _, r: usual(logger, hear(r))",
}
LISTENING_APP = """
import logging
import azure.functions as func
app = func.FunctionApp()
logger, heard, usual = logging.getLogger("a.b"), [], logging.Logger.callHandlers
def hear(record):
    heard.append(record.funcName)
    return record
class Handler(logging.Handler):
    emit = staticmethod(hear)
def helper():
    logger.warning("above", stacklevel=2)
@app.route()
def listen(req):
    logger.info("%(a)s", {"a": "mapped"})
    logger.info("%d", "no number")
    exec(req.get_body(), globals())
    logger.info("%s%%", 100)
    helper()
    return " ".join(heard)
"""


@pytest.mark.parametrize("listener", LISTENERS.values(), ids=list(LISTENERS))
async def test_whatever_listens_to_logging_gets_true_records(tmp_path, listener):
    async with serving(tmp_path, {"function_app.py": LISTENING_APP}) as worker:
        answer = await worker.http("listen", listener.encode())
        assert answer.outputs["$return"].data == b"listen listen"
        first, *complaint, percent, above = worker.lines(answer.id)
        assert (first, percent, above) == ("mapped", "100%", "above")
        assert "Logging error" in complaint[0]


async def test_a_log_storm_arrives_in_order_and_a_huge_line_is_cut(worker):
    *numbers, huge = worker.lines((await worker.http("storm")).id)
    assert numbers == [str(number) for number in range(20_000)]
    assert "characters left out" in huge and len(huge) < 40_000


async def test_a_forked_child_leaves_the_socket_alone(worker):
    answer = await worker.http("fork")
    assert (answer.outputs["$return"].data, worker.lines(answer.id)) == (b"0", [])


@pytest.mark.parametrize("blob", [None, b"\xff\x00"])
async def test_storage_bindings(worker, blob):
    inputs = {"message": Value("string", "é".encode())}
    if blob:
        inputs["found"] = Value("string", blob)
    metadata = {"Id": "m1", "DequeueCount": 2, "InsertionTime": "2024-01-02T03:04:05+00:00"}
    if blob:  # all that a queue gives, and not only some
        later = "9999-12-31T23:59:59+00:00"
        metadata |= {"ExpirationTime": later, "NextVisibleTime": later, "PopReceipt": "r"}
    answer = await worker.invoke("relay", inputs, metadata=metadata)
    assert answer.outputs == {
        "out": Value("json", b'["m1", "2", "2024-01-02T03:04:05+00:00"]'),
        "$return": Value("bytes", "é".encode() + (blob or b"")),
    }


async def test_retry_policy_and_context(worker):
    assert next(f.retry for f in worker.loaded.functions if f.name == "tick") == {
        "strategy": "exponentialBackoff",
        "maxRetryCount": 3,
        "minimumInterval": "00:00:01",
        "maximumInterval": "00:01:00",
    }
    timer = {"timer": Value("json", b'{"IsPastDue": true}')}
    answer = await worker.invoke(
        "tick", timer, retry_count=1, max_retry_count=3, traceparent="00-1-2-01", tracestate="a=b"
    )
    assert worker.lines(answer.id) == ["True 1 3 a=b"]


async def test_generic_bindings_take_plain_values(worker):
    answer = await worker.invoke("generic", {"item": Value("json", b"[1]")})
    assert answer.outputs == {"out": Value("json", b'{"item": "[1]"}')}
