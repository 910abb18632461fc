"""Large blobs through the real host, to each of our workers and back."""

import random
from pathlib import Path

import psutil
import pytest
from azure.storage.blob import BlobServiceClient
from azure.storage.queue import QueueClient

from tests.stacks.projects import node_app
from tests.support.sources import unique

PYTHON = """
import json
import azure.functions as func

app = func.FunctionApp()

@app.blob_trigger("blob", "%BOX%/in/{name}", "")
@app.blob_input("extra", "%BOX%/extra", "")
@app.blob_output("out", "%BOX%/out/{name}", "")
def join(blob: func.InputStream, extra: str, out: func.Out[bytes]):
    out.set(blob.read() + extra.encode())

@app.route()
@app.blob_input("extra", "%BOX%/extra", "")
@app.queue_output("out", "%BOX%", "")
def spread(req, extra: str, out: func.Out[str]):
    out.set(json.dumps(["x" * 30_000] * 40))
    return extra
"""
NODE = """
const { app, input, output } = require("@azure/functions");

const extra = input.storageBlob({ path: "%BOX%/extra" });
const out = output.storageQueue({ queueName: "%BOX%" });
app.storageBlob("join", {
  path: "%BOX%/in/{name}",
  extraInputs: [extra],
  return: output.storageBlob({ path: "%BOX%/out/{name}" }),
  handler: (blob, context) => Buffer.concat([blob, Buffer.from(context.extraInputs.get(extra))]),
});
app.get("spread", {
  extraInputs: [extra],
  extraOutputs: [out],
  handler(_, context) {
    context.extraOutputs.set(out, Array(40).fill("x".repeat(30000)));
    return { body: context.extraInputs.get(extra) };
  },
});
"""
IN_PROCESS = {
    "runtime": {"stack": "python", "inProcess": True},
    "scale": {"alwaysReadyInstances": 1, "maximumInstances": 1},
}
APPS = {
    "python": ({"function_app.py": PYTHON}, None),
    "in process": ({"function_app.py": PYTHON}, IN_PROCESS),
    "node": (node_app({"index.js": NODE}), None),
}
BLOB = random.Random(0).randbytes(2_500_000)
EXTRA = "thé ".encode() * 300_000


@pytest.mark.parametrize("files, spec", APPS.values(), ids=list(APPS))
def test_triggers_inputs_and_outputs_share_a_small_budget(start_app, storage, files, spec):
    box = unique("c")
    with (
        BlobServiceClient.from_connection_string(storage.connection_string) as service,
        QueueClient.from_connection_string(storage.connection_string, box) as queue,
    ):
        container = service.create_container(box)
        container.upload_blob("extra", EXTRA)
        for name in "abc":
            container.upload_blob(f"in/{name}", BLOB)
        settings = {"AzureWebJobsStorage": storage.connection_string, "BOX": box}
        # Two triggers fill the budget, and each then needs an input.
        env = {"FUNCYARD_MEMORY_BYTES": str(4 * 2 * len(BLOB))}
        with start_app(files, settings=settings, spec=spec, env=env) as run:
            assert run.get("/api/spread").body == EXTRA
            assert queue.get_queue_properties().approximate_message_count == 40
            run.wait(lambda: len(list(container.list_blobs("out/"))) == 3, "the outputs")
            assert container.download_blob("out/c").readall() == BLOB + EXTRA
            environment = psutil.Process(run.pids()[0]).environ()
            assert env.items() <= environment.items()
            spool = Path(environment["FUNCYARD_RUN_DIR"], "spool")
            run.wait(lambda: spool.exists() and not any(map(Path.is_file, spool.rglob("*"))))
