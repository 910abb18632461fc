"""The app of most cluster tests. Every answer says where, and in which version, it ran."""

import asyncio
import json
import os
import subprocess
import time

import azure.functions as func

app = func.FunctionApp(http_auth_level=func.AuthLevel.ANONYMOUS)
to_done = app.queue_output(arg_name="done", queue_name="%DONE%", connection="AzureWebJobsStorage")


def record(**fields):
    where = {"instance": os.environ["WEBSITE_INSTANCE_ID"], "pid": os.getpid()}
    return json.dumps(where | {"version": os.environ.get("VERSION")} | fields)


@app.route(route="work")
async def work(req: func.HttpRequest) -> str:
    await asyncio.sleep(int(req.params.get("ms", 0)) / 1000)
    return record()


@app.route(route="plain")
def plain(req: func.HttpRequest) -> str:
    return record()


@app.route(route="private", auth_level=func.AuthLevel.FUNCTION)
def private(req: func.HttpRequest) -> str:
    return record()


@app.route(route="shell")
def shell(req: func.HttpRequest) -> str:
    """What function code can see of its pod."""
    return record(output=subprocess.getoutput(req.get_body().decode()))


@app.route(route="crash")
def crash(req: func.HttpRequest) -> str:
    os._exit(1)


@app.route(route="hog")
def hog(req: func.HttpRequest) -> str:
    return record(size=len([bytes([n]) * (16 << 20) for n in range(64)]))


if "JOBS" in os.environ:

    @app.queue_trigger(arg_name="job", queue_name="%JOBS%", connection="AzureWebJobsStorage")
    @to_done
    async def run_job(job: func.QueueMessage, done: func.Out[str]) -> None:
        name, ms = job.get_json()
        await asyncio.sleep(ms / 1000)
        done.set(record(job=name))


if "SCHEDULE" in os.environ:

    @app.timer_trigger(arg_name="timer", schedule="%SCHEDULE%")
    @to_done
    async def tick(timer: func.TimerRequest, done: func.Out[str]) -> None:
        started_s = time.time()
        await asyncio.sleep(0.3)
        done.set(record(tick=started_s, ended=time.time()))
