"""The small app of the cluster benchmarks. Each call says where and when it began."""

import asyncio
import json
import os
import time

import azure.functions as func

app = func.FunctionApp()


async def work(ms: int, **fields: object) -> str:
    began = {"instance": os.environ["WEBSITE_INSTANCE_ID"], "began_s": time.time()}
    await asyncio.sleep(ms / 1000)
    return json.dumps(began | fields)


@app.route(route="work")
async def http(req: func.HttpRequest) -> str:
    return await work(int(req.params.get("ms", 0)))


if "JOBS" in os.environ:

    @app.queue_trigger(arg_name="job", queue_name="%JOBS%", connection="AzureWebJobsStorage")
    @app.queue_output(arg_name="done", queue_name="%DONE%", connection="AzureWebJobsStorage")
    async def queue(job: func.QueueMessage, done: func.Out[str]) -> None:
        name, ms = job.get_json()
        done.set(await work(ms, job=name))
