"""The conversation with one of Microsoft's workers: start, index, load, then calls."""

import asyncio
from collections import OrderedDict
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from funcyard_core.config import Settings, is_true
from funcyard_core.errors import AppConfigError
from funcyard_core.wire import worker as wire
from funcyard_core.wire.channel import Receiver
from funcyard_host.channels import proxy
from funcyard_host.channels.adapter import HOST_VERSION, Adapter, Call, CallFailed, unless
from funcyard_host.channels.base import AppContext
from funcyard_host.channels.functionrpc import functions, results
from funcyard_host.channels.functionrpc.launch import Launch
from funcyard_host.channels.functionrpc.messages import rpc
from funcyard_host.channels.functionrpc.requests import invocation_request
from funcyard_host.channels.functionrpc.stream import Stream
from funcyard_host.logs import DEBUG, INFORMATION
from funcyard_host.slot import Slot

TERMINATE_GRACE_S = 5
# A log may follow its call's response, and then still needs the function's name.
_REMEMBERED_CALLS = 4096
_MAX_LOG_LENGTH = 64 << 10


class FunctionRpcChannel(Adapter):
    def __init__(self, slot: Slot, receive: Receiver, app: AppContext, launch: Launch) -> None:
        super().__init__(slot, receive)
        self.stream = Stream(self._heard, self.close)
        self._app = app
        self._launch = launch
        self._settings = Settings(app.environment)
        self._can: dict[str, str] = {}
        self._functions: dict[str, functions.RpcFunction] = {}
        self._awaited: dict[tuple[str, str], asyncio.Future[Any]] = {}
        self._recent: OrderedDict[str, tuple[int, str]] = OrderedDict()
        self._proxy: proxy.Proxy | None = None
        self._grace_s = 0

    def ask_to_exit(self) -> None:
        if "HandlesWorkerTerminateMessage" in self._can:
            self._grace_s = TERMINATE_GRACE_S
            self.stream.send(worker_terminate={"grace_period": {"seconds": self._grace_s}})
        else:
            super().ask_to_exit()

    async def release(self) -> None:
        if self._proxy is not None:
            await self._proxy.close()
        await self.stream.stop(self._grace_s)

    def _expect(self, kind: str, key: str = "") -> asyncio.Future[Any]:
        future = self._awaited[kind, key] = asyncio.get_running_loop().create_future()
        return future

    def _heard(self, kind: str, content: Any) -> None:
        if kind == "rpc_log":
            self._log(content)
        elif kind == "function_load_response_collection":
            for response in content.function_load_responses:
                self._heard("function_load_response", response)
        else:
            key = getattr(content, "invocation_id", "") or getattr(content, "function_id", "")
            if (future := self._awaited.pop((kind, key), None)) and not future.done():
                for line in content.result.logs:
                    self._log(line)
                future.set_result(content)

    def _log(self, line: Any) -> None:
        level = line.level
        if line.log_category == line.CustomMetric or level >= wire.LEVELS.index("None"):
            return
        # The worker's account of its own workings. ASP.NET's has each URL, and so its key.
        own = line.log_category == line.System or line.category.startswith("Microsoft.")
        if own and level == INFORMATION:
            level = DEBUG
        error = line.exception
        details = [part for part in (error.message, error.stack_trace) if part not in line.message]
        text = "\n".join([line.message, *details])[:_MAX_LOG_LENGTH]
        self.reply(wire.Log(*self._recent.get(line.invocation_id, (0, "")), level, text))

    async def load(self, load: wire.Load) -> wire.Loaded:
        await self._initialise(load.app_directory)
        found = await self._index(load.app_directory) if self._launch.indexes else []
        found = found or functions.from_files(Path(load.app_directory), load.functions)
        await self._load_functions([function for function in found if not function.declared.error])
        self._functions = {function.declared.name: function for function in found}
        # A worker names its HttpUri before its server has started.
        if self._proxy is not None and not await self._proxy.listens_soon():
            raise AppConfigError("The worker's HTTP server did not start. Its logs may say why.")
        return wire.Loaded([function.declared for function in found])

    async def _initialise(self, app_directory: str) -> None:
        request = rpc.WorkerInitRequest(
            host_version=HOST_VERSION,
            worker_directory=self._launch.directory,
            function_app_directory=app_directory,
        )
        self.stream.send(worker_init_request=request)
        response = await self._expect("worker_init_response")
        if error := self._load_error(response.result):
            raise AppConfigError(error)
        self._can = {name: value for name, value in response.capabilities.items() if value}
        if "HttpUri" in self._can:
            self._proxy = proxy.Proxy(_loopback_port(self._can["HttpUri"]))

    async def _index(self, app_directory: str) -> list[functions.RpcFunction]:
        self.stream.send(functions_metadata_request={"function_app_directory": app_directory})
        response = await self._expect("function_metadata_response")
        if response.HasField("result") and (error := self._load_error(response.result)):
            raise AppConfigError(error)
        if response.use_default_metadata_indexing:
            return []
        found = [functions.from_worker(metadata) for metadata in response.function_metadata_results]
        for function in found:
            if function.metadata.HasField("status"):
                function.declared.error += self._load_error(function.metadata.status)
        return found

    async def _load_functions(self, found: list[functions.RpcFunction]) -> None:
        section = self._app.host_json.get("manageddependency")
        managed = isinstance(section, dict) and is_true(section.get("enabled"))
        requests = [
            rpc.FunctionLoadRequest(
                function_id=function.id,
                metadata=function.metadata,
                managed_dependency_enabled=managed,
            )
            for function in found
        ]
        answers = {
            function.id: self._expect("function_load_response", function.id) for function in found
        }
        if "SupportsLoadResponseCollection" in self._can:
            self.stream.send(function_load_request_collection={"function_load_requests": requests})
        else:
            for request in requests:
                self.stream.send(function_load_request=request)
        for function in found:
            function.declared.error = self._load_error((await answers[function.id]).result)

    def _load_error(self, result: Any) -> str:
        """Its cause and, if the stack has it, the innermost place in the app. "" for a success."""
        if not (failed := results.failure(result)):
            return ""
        error, stack = failed
        error = error.partition("\n   at ")[0]  # .NET repeats its stack there
        root = f"{self._app.directory}/"
        places = [line.strip() for line in stack.splitlines() if root in line]
        if places:
            # Python lists frames outermost first.
            error += f" ({places[-1] if places[0].startswith('File ') else places[0]})"
        return error.replace(root, "")[:2000]

    async def run(self, call: Call) -> None:
        function = self._functions[call.function]
        proxied = self._proxy if call.http else None
        body = await call.whole_body() if call.http and not proxied else b""
        request = invocation_request(call, function, body, self._can, self._settings)
        self._recent[call.invocation_id] = (call.id, call.function)
        if len(self._recent) > _REMEMBERED_CALLS:
            self._recent.popitem(last=False)
        answer = self._expect("invocation_response", call.invocation_id)
        self.stream.send(invocation_request=request)
        if "HandlesInvocationCancelMessage" in self._can:
            cancel = {"invocation_id": call.invocation_id}
            call.cancelled.add_done_callback(lambda _: self.stream.send(invocation_cancel=cancel))
        if proxied is None:
            outputs, response = results.outcome(await answer)
            call.succeed(outputs, *response)
            return
        try:
            await _relay(call, proxied, answer, function.has_other_outputs)
        except CallFailed:
            # The call is over only when the function is, and its own error says more.
            results.outcome(await answer)
            raise


async def _relay(
    call: Call, server: proxy.Proxy, answer: asyncio.Future[Any], has_outputs: bool
) -> None:
    """The response comes over HTTP, and the outputs or an error over gRPC, in either order."""
    loop = asyncio.get_running_loop()
    # Until it has answered, a worker must get its request, or its function would wait for ever.
    hopeless, over = loop.create_future(), loop.create_future()

    def check(_: object) -> None:
        failed = answer.done() and (answer.cancelled() or results.failure(answer.result().result))
        cancelled = call.cancelled.done()
        for future, due in ((over, cancelled), (hopeless, cancelled and answer.done())):
            if (failed or due) and not future.done():
                future.set_result(None)

    answer.add_done_callback(check)
    call.cancelled.add_done_callback(check)
    forwarding = server.forward(call, {"x-ms-invocation-id": call.invocation_id})
    async with await unless(hopeless, forwarding) as response:
        status, headers = response.status, proxy.response_headers(response)
        # Outputs are written before a response starts, and may come only once it has ended.
        if proxy.is_small(response) or (has_outputs and not answer.done()):
            body = await unless(over, proxy.read(response))
            call.succeed(results.outcome(await answer)[0], status, headers, body)
            return
        outputs = results.outcome(answer.result())[0] if answer.done() else {}
        call.succeed(outputs, status, headers, more=True)
        await unless(over, call.stream(proxy.parts(response)))
    results.outcome(await answer)
    call.end()


def _loopback_port(uri: str) -> int:
    try:
        url = urlsplit(uri)
        if url.scheme == "http" and url.hostname in ("localhost", "127.0.0.1") and url.port:
            return url.port
    except ValueError:
        pass
    raise AppConfigError("The worker's HttpUri must be an http address and port on localhost.")
