"""Loading the app that an instance was assigned."""

import asyncio
import logging
import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from funcyard_core.config import Settings
from funcyard_core.errors import AppConfigError
from funcyard_core.package import BadPackage
from funcyard_core.sources.base import SourceContext, WorkloadIdentity
from funcyard_core.tracing import Tracing
from funcyard_core.wire import worker as wire
from funcyard_core.wire.control import AppInfo, Assign
from funcyard_host.calls import Runtime
from funcyard_host.channels.base import AppContext
from funcyard_host.environment import worker_environment
from funcyard_host.fetch import fetch_package
from funcyard_host.function import Function
from funcyard_host.host_json import HostJson, read_host_json
from funcyard_host.http.admin import AdminApi, ChangeKey
from funcyard_host.http.dispatch import Dispatcher
from funcyard_host.http.responses import check_head
from funcyard_host.logs import ERROR, FunctionLogs
from funcyard_host.metadata import check_functions, read_function_folders
from funcyard_host.options import Options
from funcyard_host.pool import Pool
from funcyard_host.triggers import Triggers
from funcyard_host.worker import Work

log = logging.getLogger("funcyard.host")

_CONSOLE = "Host.Function.Console"


class LoadFailed(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class App:
    runtime: Runtime
    functions: list[Function]
    sources: SourceContext
    triggers: Triggers
    dispatcher: Dispatcher
    admin: AdminApi

    def info(self) -> AppInfo:
        functions = [function.info() for function in self.functions]
        return AppInfo(functions=functions, extensions=dict(self.sources.extensions))

    def set_keys(self, keys: dict[str, str]) -> None:
        self.admin.keys = keys
        self.dispatcher.set_keys(keys)


async def load_app(
    assign: Assign,
    options: Options,
    pool: Pool,
    tracing: Tracing | None,
    changed: Callable[[], None],
    change_key: ChangeKey,
) -> App:
    key, settings = f"{assign.namespace}/{assign.app}", Settings(assign.settings)
    try:
        directory = await asyncio.to_thread(fetch_package, assign.package, options)
        host = read_host_json(directory, settings, assign.tier)
        check_head(200, host.custom_headers)
        environment = worker_environment(assign, options, directory)
    except BadPackage as error:
        raise LoadFailed("BadPackage", str(error)) from None
    except AppConfigError as error:
        raise LoadFailed("BadConfiguration", str(error)) from None

    prefix = str(uuid.uuid4())[:24]
    logs = FunctionLogs(key, options.instance, prefix)
    by_name: dict[str, Function] = {}
    folders = read_function_folders(directory)
    load = wire.Load(
        str(directory),
        str(options.dependencies_directory),
        environment,
        [function for function in folders if not function.error],
        prefix,
        min(host.log_levels.values()),
    )
    on_log = partial(_write_log, logs, by_name, host.log_level(_CONSOLE))
    context = AppContext(directory, environment, host.document)
    loaded = await pool.load(Work(context, load, host.timeout_s, on_log))
    logs.flush()
    if loaded.error:
        raise LoadFailed(loaded.reason or "ImportError", loaded.error)

    sources = SourceContext(
        key, options.instance, settings, host.extensions, options.cores, _workload_identity
    )
    declared = loaded.functions + [function for function in folders if function.error]
    functions = _open_functions(declared, sources, host, assign)
    by_name.update((function.name, function) for function in functions)
    runtime = Runtime(pool, logs, tracing)
    triggers = Triggers(runtime, functions, changed)
    admin = AdminApi(key, options.instance, functions, triggers, change_key)
    dispatcher = Dispatcher(runtime, functions, host, assign, admin.handle)
    return App(runtime, functions, sources, triggers, dispatcher, admin)


def _open_functions(
    declared: list[wire.FunctionMetadata], sources: SourceContext, host: HostJson, assign: Assign
) -> list[Function]:
    if not declared:
        raise LoadFailed(
            "BadPackage",
            "The app has no functions. Its top folder needs the code that registers them, such "
            "as function_app.py, or a folder with a function.json for each.",
        )
    specs = check_functions(declared, sources.settings, host)
    functions = [Function(spec, sources, host) for spec in specs]
    broken = [function for function in functions if function.error and not function.spec.disabled]
    for function in broken:
        fields = {"fields": {"function": function.name}}
        log.error("%s cannot run: %s", function.name, function.error, extra=fields)
    if regressed := [function for function in broken if function.name in assign.must_load]:
        causes = " ".join(f"{function.name}: {function.error}" for function in regressed[:3])
        raise LoadFailed("FunctionsBroken", f"Functions that worked no longer load. {causes}")
    return functions


def _write_log(
    logs: FunctionLogs, functions: dict[str, Function], console_level: int, line: wire.Log
) -> None:
    level = line.level if 0 <= line.level < len(wire.LEVELS) else ERROR
    if (function := functions.get(line.function)) is None:
        if level >= console_level:
            logs.write(level, _CONSOLE, line.message, "", 0)
    elif level >= function.user_log_level:
        logs.write(level, function.user_category, line.message, function.name, line.id)


async def _workload_identity() -> WorkloadIdentity | None:
    """What the workload identity webhook, or the operator in its place, gave this pod."""
    get = os.environ.get
    if not (token_file := get("AZURE_FEDERATED_TOKEN_FILE")):
        return None

    async def token() -> str:
        return Path(token_file).read_text().strip()

    return WorkloadIdentity(
        get("AZURE_CLIENT_ID", ""),
        get("AZURE_TENANT_ID", ""),
        get("AZURE_AUTHORITY_HOST", ""),
        token,
    )
