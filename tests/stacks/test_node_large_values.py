"""What the Node worker itself sends to the host."""

import pytest

from funcyard_core.values import Value, collection
from funcyard_core.wire import worker as wire
from funcyard_core.wire.stream import WINDOW_BYTES, Cancel
from tests.stacks.projects import ROOT, node_app
from tests.support.local import write_files
from tests.support.python_worker import PythonWorker, until

APP = """
const assert = require("node:assert");
const { app, trigger } = require("@azure/functions");

process.constrainedMemory = () => 2_000_000;

app.post("respond", () => ({ body: "é".repeat(2 << 20), headers: { "Content-Length": "1" } }));
app.storageBlob("blob", { path: "a/b", handler() {} });
app.generic("batch", {
  trigger: trigger.generic({ type: "redisListTrigger", cardinality: "many", dataType: "binary" }),
  handler: (items) => assert.deepStrictEqual(items, [Buffer.of(255), Buffer.of()]),
});
"""


@pytest.fixture
async def worker(tmp_path):
    worker = PythonWorker()
    await worker.start("node", tmp_path, ROOT / "worker-images/node/funcyard_node/main.js")
    await worker.load(write_files(tmp_path / "app", node_app({"index.js": APP})))
    yield worker
    await worker.stop()


async def call_trigger(worker, name, value):
    [function] = [each for each in worker.loaded.functions if each.name == name]
    return await worker.invoke(name, {function.bindings[0]["name"]: value})


async def test_a_large_response_waits_for_its_client_and_never_ends_early(worker):
    answer = await worker.http("respond")
    assert answer.body.decode() == "é" * (2 << 20)
    assert [v for name, v in answer.headers if name == "Content-Length"] == [str(4 << 20)]

    unread = worker.begin("respond")
    await until(lambda: worker.unread_bytes(unread) >= WINDOW_BYTES)
    worker.channel.send(wire.Ping())
    assert (await worker.next(0))[0] == wire.Pong()
    assert worker.unread_bytes(unread) == WINDOW_BYTES
    worker.channel.send(Cancel(unread))
    assert (await worker.answer(unread)).error == "The call was cancelled."


async def test_a_value_that_cannot_fit_fails_only_its_call(worker, tmp_path):
    (tmp_path / "input").write_bytes(bytes(2_000_000))
    answer = await call_trigger(worker, "blob", Value("bytes", b"", str(tmp_path / "input")))
    assert "does not fit in this worker's memory" in answer.error
    assert not (
        await call_trigger(worker, "batch", collection("collection_bytes", [b"\xff", b""]))
    ).error
