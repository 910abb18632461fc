"""The conversation that readies one of Microsoft's workers: start, index, then load."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from funcyard_core.errors import AppConfigError
from funcyard_core.wire import worker as wire
from funcyard_host.channels.adapter import HOST_VERSION
from funcyard_host.channels.base import AppContext
from funcyard_host.channels.functionrpc import dotnet, functions, powershell, results
from funcyard_host.channels.functionrpc.launch import Launch
from funcyard_host.channels.functionrpc.messages import rpc
from funcyard_host.channels.functionrpc.stream import Stream


class Loader:
    def __init__(self, stream: Stream, app: AppContext, launch: Launch) -> None:
        self.capabilities: dict[str, str] = {}  # those that the worker has turned on
        self.runtime_version = ""  # in the worker's words
        self._stream = stream
        self._app = app
        self._launch = launch
        self._awaited: dict[tuple[str, str], asyncio.Future[Any]] = {}

    def hear(self, kind: str, content: Any) -> None:
        future = self._awaited.pop((kind, getattr(content, "function_id", "")), None)
        if future is not None and not future.done():
            future.set_result(content)

    def _expect(self, kind: str, key: str = "") -> asyncio.Future[Any]:
        future = self._awaited[kind, key] = asyncio.get_running_loop().create_future()
        return future

    async def load(self, load: wire.Load) -> list[functions.RpcFunction]:
        await self._initialise(load.app_directory)
        found = await self._index(load.app_directory) if self._launch.indexes else []
        found = found or functions.from_files(Path(load.app_directory), load.functions)
        await self._load_functions([function for function in found if not function.declared.error])
        return found

    async def _initialise(self, app_directory: str) -> None:
        request = rpc.WorkerInitRequest(
            host_version=HOST_VERSION,
            worker_directory=self._launch.directory,
            function_app_directory=app_directory,
        )
        self._stream.send(worker_init_request=request)
        response = await self._expect("worker_init_response")
        if error := self._load_error(response.result):
            raise AppConfigError(error)
        self.runtime_version = response.worker_metadata.runtime_version
        dotnet.warn_of_later_runtime(self._launch.built_for, self.runtime_version)
        self.capabilities |= {name: value for name, value in response.capabilities.items() if value}

    async def _index(self, app_directory: str) -> list[functions.RpcFunction]:
        self._stream.send(functions_metadata_request={"function_app_directory": app_directory})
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
        managed = powershell.must_download(self._app)
        if request := powershell.root_request(self._app):
            self._stream.send(function_load_request=request)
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
        if "SupportsLoadResponseCollection" in self.capabilities:
            self._stream.send(function_load_request_collection={"function_load_requests": requests})
        else:
            for request in requests:
                self._stream.send(function_load_request=request)
        await self.await_loads(found, answers)

    async def await_loads(
        self, found: list[functions.RpcFunction], answers: Mapping[str, asyncio.Future[Any]]
    ) -> None:
        """Note each function's error, if any. `answers` are the worker's, by function id."""
        for function in found:
            function.declared.error = self._load_error((await answers[function.id]).result)

    def _load_error(self, result: Any) -> str:
        """A failed result's error, the innermost place in the app, and the stack. "" if none."""
        if not (failed := results.failure(result)):
            return ""
        error, stack = failed
        error = error.partition("\n   at ")[0]  # .NET repeats its stack there
        root = f"{self._app.directory}/"
        places = [line.strip() for line in stack.splitlines() if root in line]
        if places:
            # Python lists frames outermost first.
            error += f" ({places[-1] if places[0].startswith('File ') else places[0]})"
        return f"{error}\n{stack}".rstrip().replace(root, "")
