import hashlib
import json

import pytest
import pytest_asyncio

from funcyard_core.wire.stream import WINDOW_BYTES, Cancel, Chunk, End
from tests.support.python_worker import serving, until

pytestmark = pytest.mark.asyncio(loop_scope="module")

APP = r"""
import asyncio, hashlib, itertools
import azure.functions as func
from azurefunctions.extensions.http.fastapi import Request, Response, StreamingResponse

app, answered = func.FunctionApp(), asyncio.Event()

@app.route()
async def events(req: Request) -> StreamingResponse:
    async def generate():
        try:
            yield "data: first\n\n"
            await asyncio.Event().wait()
        finally:
            print("cleaned up")
    return StreamingResponse(generate(), media_type="text/event-stream")

@app.route()
def endless(req: Request):
    return StreamingResponse(bytes(128 << 10) for _ in itertools.count())

@app.route()
async def digest(req: Request):
    total = hashlib.sha256()
    async for chunk in req.stream():
        total.update(chunk)
    return {"sha256": total.hexdigest(), "id": req.path_params["id"], "path": req.url.path}

@app.route()
async def mirror(req: Request):
    return StreamingResponse(req.stream())

@app.route()
async def deaf(req: Request):
    print("called")
    await asyncio.Event().wait()

@app.route()
@app.queue_output("out", "q", "Storage")
def plain(req: Request, out: func.Out[str]):
    out.set("message")
    print("in a thread")
    return Response("body", status_code=202)

@app.route()
async def breaks(req: Request):
    async def generate():
        yield "some"
        raise ValueError("half way")
    return StreamingResponse(generate())

@app.route()
async def afterwards(req: Request):
    async def later():
        await answered.wait()
        raise ValueError("too late")
    return Response("soon", background=later)

@app.route()
async def confirm(req: Request):
    answered.set()

@app.route()
def classic(req: func.HttpRequest):
    return func.HttpResponse(req.get_body())
"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def worker(tmp_path_factory):
    async with serving(tmp_path_factory.mktemp("streams"), {"function_app.py": APP}) as worker:
        assert worker.errors == {}
        yield worker


async def test_an_event_arrives_as_written_and_a_hang_up_ends_the_stream(worker):
    call = worker.begin("events")
    head, _ = await worker.next(call)
    assert head.more and ("content-type", "text/event-stream; charset=utf-8") in head.headers
    assert await worker.next(call) == (Chunk(call), b"data: first\n\n")
    worker.channel.send(Cancel(call))
    assert "cancelled" in (await worker.answer(call)).error
    assert worker.lines(call) == ["cleaned up"]


async def test_a_slow_client_stalls_only_its_own_stream(worker):
    call = worker.begin("endless")
    await until(lambda: worker.unread_bytes(call) >= WINDOW_BYTES)
    assert (await worker.http("classic", b"other")).body == b"other"
    assert worker.unread_bytes(call) == WINDOW_BYTES
    worker.channel.send(Cancel(call))
    assert "cancelled" in (await worker.answer(call)).error


@pytest.mark.parametrize("size", [0, 5 << 20])
async def test_a_request_is_streamed_and_a_dict_is_json(worker, size):
    answer = await worker.http("digest", bytes(size), params={"id": "7"}, path="/api/a%20b")
    sha256 = hashlib.sha256(bytes(size)).hexdigest()
    assert json.loads(answer.body) == {"sha256": sha256, "id": "7", "path": "/api/a b"}


async def test_a_response_can_start_before_its_request_ends(worker):
    call = worker.begin("mirror", b"one", more=True)
    await worker.next(call)
    assert await worker.next(call) == (Chunk(call), b"one")
    worker.channel.send(Chunk(call), b"two")
    worker.channel.send(End(call))
    assert (await worker.answer(call)).body == b"two"


async def test_an_unread_upload_earns_no_credit(worker):
    call = worker.begin("deaf", more=True)
    worker.channel.send(Chunk(call), b"unread")
    await until(lambda: worker.lines(call))
    await worker.http("classic")
    assert not worker.unread(call)
    worker.channel.send(Cancel(call))
    assert "cancelled" in (await worker.answer(call)).error


async def test_outputs_go_with_the_response(worker):
    answer = await worker.http("plain")
    assert (answer.status, answer.body, answer.outputs["out"].data) == (202, b"body", b"message")
    assert worker.lines(answer.id) == ["in a thread"]


async def test_a_stream_that_breaks_fails_its_call(worker):
    answer = await worker.http("breaks")
    assert (answer.body, answer.error) == (b"some", "ValueError: half way")


async def test_background_work_follows_the_answer(worker):
    answer = await worker.http("afterwards")
    assert answer.body == b"soon"
    await worker.http("confirm")
    await until(lambda: "too late" in "".join(worker.lines(answer.id)))
    assert not worker.unread(answer.id)
