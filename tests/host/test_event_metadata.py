"""What a function is told of its event, from its source and in a run by the admin API."""

import json
from pathlib import Path

import pytest
from azure.storage.blob import ContainerClient

from tests.support.sources import StorageQueue

FILES = {
    "python": {
        "function_app.py": """
            import json
            import azure.functions as func

            app = func.FunctionApp()

            @app.queue_trigger("message", "%PLACE%", "Source")
            @app.blob_output("$return", "%PLACE%/{id}", "Source")
            def work(message: func.QueueMessage) -> str:
                expires = message.expiration_time
                return json.dumps([message.id, message.dequeue_count, expires and expires.year])

            @app.queue_trigger("message", "%PLACE%-off", "Source")
            @app.blob_output("$return", "%PLACE%/{queueTrigger}", "Source")
            def disabled(message: func.QueueMessage) -> str:
                return json.dumps([message.get_body().decode(), message.dequeue_count])

            @app.blob_trigger("blob", "%PLACE%/in/{name}.txt", "Source")
            @app.blob_output("$return", "%PLACE%/{name}", "Source")
            def upload(blob: func.InputStream) -> str:
                return json.dumps([blob.read().decode(), blob.metadata])
        """
    },
    "node": {
        "node_modules": Path(__file__).parents[2] / "node_modules",
        "package.json": {"main": "index.js"},
        "index.js": """
            const { app, output } = require("@azure/functions");
            const to = (name) =>
              ({ connection: "Source",
                 return: output.storageBlob({ path: `%PLACE%/${name}`, connection: "Source" }) });
            app.storageQueue("work", {
              queueName: "%PLACE%",
              ...to("{id}"),
              handler: (_, { triggerMetadata: { id, dequeueCount, expirationTime } }) =>
                JSON.stringify([id, dequeueCount, new Date(expirationTime).getUTCFullYear()]),
            });
            app.storageQueue("disabled", {
              queueName: "%PLACE%-off",
              ...to("{queueTrigger}"),
              handler: (_, { triggerMetadata: facts }) =>
                JSON.stringify([facts.queueTrigger, facts.dequeueCount]),
            });
            app.storageBlob("upload", {
              path: "%PLACE%/in/{name}.txt",
              ...to("{name}"),
              handler: (blob, { triggerMetadata }) =>
                JSON.stringify([blob.toString(), triggerMetadata.metadata]),
            });
        """,
    },
}


@pytest.fixture(scope="module", params=FILES)
def run(request, start_app, storage):
    queue = StorageQueue(storage)
    off = {f"AzureWebJobs.{name}.Disabled": "true" for name in ("disabled", "upload")}
    settings = queue.settings | off | {"PLACE": queue.name}
    with start_app(FILES[request.param], settings=settings) as run:
        run.queue = queue
        run.container = ContainerClient.from_connection_string(
            storage.connection_string, queue.name
        )
        run.container.create_container()
        yield run


def written(run, name):
    blob = run.container.get_blob_client(name)
    run.wait(blob.exists, f"the blob {name}")
    return json.loads(blob.download_blob().readall())


async def test_a_payloads_fields_fill_expressions_and_leave_the_messages_own_facts(run):
    await run.queue.create()
    await run.queue.put(['{"id": "order-7", "expirationTime": 1, "dequeueCount": "many"}'])
    message_id, count, expires = written(run, "order-7")
    assert (len(message_id), count, expires > 2020) == (36, 1, True)


def test_a_manual_run_of_a_queue_trigger_has_its_metadata(run):
    assert run.post("/admin/functions/disabled", '{"input": "tea"}').status == 202
    assert written(run, "tea") == ["tea", 0]


def test_a_manual_run_of_a_blob_trigger_reads_that_blob(run):
    run.container.upload_blob("in/menu.txt", b"mate", metadata={"cup": "large"})
    for name in ("missing", "menu"):
        body = json.dumps({"input": f"{run.queue.name}/in/{name}.txt"})
        assert run.post("/admin/functions/upload", body).status == 202
    assert written(run, "menu") == ["mate", {"cup": "large"}]
    run.wait_for_log("cannot be run on this input", function="upload")
