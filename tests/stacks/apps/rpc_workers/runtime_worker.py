"""A thin FunctionRpc worker around Microsoft's azure-functions-runtime."""

import asyncio
import logging
import os
import sys
from types import SimpleNamespace

import azure_functions_runtime as runtime
from link import Link

# Microsoft's generated classes, which azure-functions-runtime-v1 installs under this name.
from tests import protos as rpc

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
