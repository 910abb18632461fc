"""A thin FunctionRpc worker around Microsoft's azure-functions-runtime."""

import asyncio
import logging
import os
import sys
from types import SimpleNamespace

import azure_functions_runtime as runtime
from link import Link, declared

# The runtime also fills fields that the host never reads.
messages = declared["MESSAGES"]
messages["WorkerInitResponse"] += ", 4 worker_metadata WorkerMetadata"
messages["RpcFunctionMetadata"] += ", 7 is_proxy bool, 14 managed_dependency_enabled bool"
messages["RpcException"] += ", 3 source string"
messages["WorkerMetadata"] = """1 runtime_name string, 2 runtime_version string,
    3 worker_version string, 4 worker_bitness string, 5 custom_properties string{}"""
rpc = declared["declare"](messages)
link = Link(rpc)
RESPONSES = {
    "worker_init_request": "worker_init_response",
    "functions_metadata_request": "function_metadata_response",
    "function_load_request": "function_load_response",
    "invocation_request": "invocation_response",
}


class Logs(logging.Handler):
    def emit(self, record):
        line = {"level": record.levelno // 10, "message": self.format(record)}
        line["log_category"] = "System" if record.name.startswith("azure") else "User"
        link.send(rpc_log=line | {"invocation_id": runtime.invocation_id_cv.get(None)})


async def handle(kind, message):
    if kind == "invocation_request":
        runtime.invocation_id_cv.set(message.invocation_request.invocation_id)
    request = SimpleNamespace(request=message, properties={"protos": rpc, "host": "127.0.0.1"})
    link.send(**{RESPONSES[kind]: await getattr(runtime, kind)(request)})


async def main():
    loop = asyncio.get_running_loop()

    def listen():
        for kind, message in link:
            asyncio.run_coroutine_threadsafe(handle(kind, message), loop)

    runtime.start_threadpool_executor()
    await asyncio.to_thread(listen)


sys.path.append(os.environ["FUNCTIONS_APPLICATION_DIRECTORY"])
logging.basicConfig(handlers=[Logs()], level=logging.INFO, format="%(message)s")
asyncio.run(main())
