"""A FunctionRpc worker that answers each call with what it was sent."""

import json
import os
import runpy
import sys
import threading
from pathlib import Path

import grpc
from google.protobuf.json_format import MessageToDict
from link import Link
from scenario import work

rpc = runpy.run_path(os.environ["RPC_MESSAGES"])["rpc"]
link = Link(rpc)
SUCCESS = {"status": "Success"}
loads = {}


def pose_as_another():
    try:
        return next(iter(Link(rpc, "another")))
    except grpc.RpcError as error:
        return error.code().name


def invoke(request):
    name = loads[request.function_id]["name"]
    http = request.input_data[0].data.http
    if name == "work":
        query = dict(http.query) | {key: item.value for key, item in http.nullable_query.items()}
        if query.get("do") == "garbage":
            link.outbox.put(b"\xff\xff\xff")
            return
        answer = {"http": {"body": {"string": work(query)}}}
    elif name == "print":
        print(http.rawBody.string, flush=True)
        answer = {"http": {"status_code": "204"}}
    elif name == "repeat":
        answer = {"string": "é" * int(request.input_data[0].data.string)}
    elif name == "respond":
        if category := http.query.get("log"):
            line = {"category": category, "level": 2, "message": f"from {category}"}
            link.send(rpc_log=line | {"invocation_id": request.invocation_id})
        answer = json.loads(http.rawBody.string)
    else:
        seen = MessageToDict(request, preserving_proto_field_name=True)
        facts = {"argv": sys.argv[1:], "impostor": impostor, "load": loads[request.function_id]}
        facts["first_load"] = next(iter(loads.values()))
        answer = {"http": {"body": {"string": json.dumps(seen | facts)}}}
    response = {"invocation_id": request.invocation_id, "result": SUCCESS}
    if request.input_data[0].data.HasField("http"):
        response["output_data"] = [{"name": "res", "data": answer}]
    else:
        response["return_value"] = answer if "http" not in answer else answer["http"]["body"]
    link.send(invocation_response=response)


def load(request):
    loads[request.function_id] = MessageToDict(request.metadata)
    loads[request.function_id]["downloads"] = request.managed_dependency_enabled
    broken = request.metadata.name == "broken"
    result = {"exception": {"message": "No such class"}} if broken else SUCCESS
    return {"function_id": request.function_id, "result": result}


impostor = pose_as_another()
for kind, message in link:
    content = getattr(message, kind)
    if kind == "worker_init_request":
        capabilities = dict.fromkeys(os.environ.get("CAPABILITIES", "").split(), "true")
        link.send(worker_init_response={"capabilities": capabilities, "result": SUCCESS})
    elif kind == "function_load_request":
        link.send(function_load_response=load(content))
    elif kind == "function_load_request_collection":
        responses = [load(request) for request in content.function_load_requests]
        link.send(function_load_response_collection={"function_load_responses": responses})
    elif kind == "invocation_request":
        threading.Thread(target=invoke, args=(content,), daemon=True).start()
    elif kind == "invocation_cancel":
        link.send(rpc_log={"level": 2, "message": "asked to cancel"})
        link.send(
            invocation_response={
                "invocation_id": content.invocation_id,
                "result": {"status": "Cancelled"},
            }
        )
    elif kind == "worker_terminate":
        Path(os.environ["FAREWELL"]).write_text("bye")
        os._exit(0)
