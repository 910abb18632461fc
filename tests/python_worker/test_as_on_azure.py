"""Values that an app would notice to differ from those of Microsoft's worker."""

import json

from funcyard_core.values import collection
from tests.support.python_worker import serving, until

APP = """
import json
import azure.functions as func

app = func.FunctionApp()

@app.route()
def show(req: func.HttpRequest, context):
    trace = context.trace_context.trace_parent
    return json.dumps([dict(req.params), req.headers.get("x-empty"), trace])

@app.generic_trigger("items", "redisListTrigger", data_type="binary", cardinality="many")
def batch(items):
    assert items == [b"\\xff", b""], items
"""

GEVENT_APP = """
from gevent import monkey
monkey.patch_all()

import logging, time
import azure.functions as func
import gevent

app = func.FunctionApp()
arrived = []

@app.route()
def meet(req):
    arrived.append(req.params["round"])
    while arrived.count(req.params["round"]) < 3:
        time.sleep(0.01)
    for line in range(20):
        logging.info("line %d", line)
    return gevent.spawn(lambda: "met").get()

@app.route()
async def awaited(req):
    return "awaited"
"""


async def test_requests_traces_and_batches(tmp_path):
    async with serving(tmp_path, {"function_app.py": APP}) as worker:
        answer = await worker.http("show", headers={"x-empty": ""}, page="", size="0")
        params, header, trace = json.loads(answer.outputs["$return"].data)
        assert (params, header) == ({"size": "0"}, "")
        assert trace.endswith("-01")
        assert not (
            await worker.invoke("batch", {"items": collection("collection_bytes", [b"\xff", b""])})
        ).error


async def test_def_functions_run_side_by_side_under_gevent(tmp_path):
    async with serving(tmp_path, {"function_app.py": GEVENT_APP}) as worker:
        for name in ("first", "second"):
            calls = [worker.begin("meet", round=name) for _ in range(3)]
            for call in calls:
                assert (await worker.answer(call)).outputs["$return"].data == b"met"
            assert (await worker.http("awaited")).outputs["$return"].data == b"awaited"
        await until(lambda: len(worker.logs) == 120)


def test_gevent_is_refused_in_the_hosts_process(start_app):
    spec = {"runtime": {"stack": "python", "inProcess": True}}
    with start_app({"function_app.py": GEVENT_APP}, spec=spec, ready=False) as run:
        assert "Remove runtime.inProcess" in run.wait_for_condition("Ready", "False")["message"]
