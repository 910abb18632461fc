import pytest

from funcyard_core.values import Value
from funcyard_core.wire import worker as wire
from funcyard_core.wire.stream import Cancel
from funcyard_host.channels.older_workers import OlderWorker
from tests.support.python_worker import serving, until

APP = """
import os, time, tracemalloc
import azure.functions as func
from funcyard_worker import spool

spool.MEMORY_LIMIT_FILE = "../memory.max"
app = func.FunctionApp()

@app.blob_trigger("blob", "a/b", "c")
@app.blob_output("$return", "a/c", "c")
def scan(blob: func.InputStream) -> str:
    tracemalloc.start()
    size = sum(map(len, iter(lambda: blob.read(1000), b"")))
    return f"{blob.name} {size} {tracemalloc.get_traced_memory()[1] < 100_000}"

@app.blob_trigger("text", "a/b", "c")
@app.blob_output("$return", "a/c", "c")
def upper(text: str) -> str:
    return text.upper()

@app.route()
def plain(req):
    return req.params["start"] + "é" * (2 << 20) + req.params["end"]

@app.route()
@app.blob_output("out", "a/c", "c")
def late(req, out: func.Out[bytes]):
    print("started")
    while not os.path.exists("../gate"):
        time.sleep(0.01)
    out.set(bytes(2 << 20))
    return "done"
"""
TEXT = "thé " * (1 << 19)


@pytest.fixture
async def worker(tmp_path):
    async with serving(tmp_path, {"function_app.py": APP}) as worker:
        yield worker


@pytest.fixture
def large(tmp_path):
    (tmp_path / "input").write_bytes(TEXT.encode())
    return Value("string", b"", str(tmp_path / "input"))


async def test_values_come_and_go_as_files(worker, large, tmp_path):
    output = (await worker.invoke("upper", {"text": large})).outputs["$return"]
    assert output.path and output.loaded() == Value("string", TEXT.upper().encode())

    (tmp_path / "memory.max").write_text("2000000\n")
    assert "does not fit in this worker" in (await worker.invoke("upper", {"text": large})).error
    answer = await worker.invoke("scan", {"blob": large}, metadata={"BlobTrigger": "a/b"})
    assert answer.outputs["$return"].data.decode() == f"a/b {large.size} True"


async def test_a_large_text_is_streamed_unless_the_host_must_unwrap_it(worker):
    answer = await worker.http("plain", start='{"a": "', end='"}')
    assert (answer.status, len(answer.body)) == (200, (4 << 20) + 9)
    assert ("content-type", "text/plain; charset=utf-8") in answer.headers
    answer = await worker.http("plain", start='{"Body": "', end='"}')
    assert (answer.status, answer.outputs["$return"].size) == (0, (4 << 20) + 12)


async def test_a_cancelled_call_leaves_no_file(worker, tmp_path):
    call = worker.begin("late")
    await until(lambda: worker.lines(call))
    worker.channel.send(Cancel(call))
    worker.channel.send(wire.Ping())
    assert (await worker.next(0))[0] == wire.Pong()
    (tmp_path / "gate").touch()
    assert (await worker.answer(call)).error == "The call was cancelled."
    assert sorted(path.name for path in tmp_path.iterdir()) == ["app", "gate"]


async def test_an_older_worker_is_sent_neither_ping_nor_files(worker, large):
    sent, send = [], worker.channel.send
    worker.channel.send = lambda message, blob: (sent.append(message), send(message, blob))
    channel = OlderWorker(worker.channel, wire.Hello("Python 3.11", 0))
    channel.send(wire.Ping())
    assert (await worker.next(0))[0] == wire.Pong()
    files = wire.pack_files([("text", large)])
    channel.send(wire.Invoke(1, "upper", wire.Invocation(files=files)))
    assert (await worker.answer(1)).outputs["$return"].size == large.size
    assert [(type(each), each.invocation.files) for each in sent] == [(wire.Invoke, [])] * 2
