"""From a worker.config.json to the command that starts its worker."""

import platform
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from funcyard_core.config import Settings, is_true, lower_keys, read_json
from funcyard_core.dotnet import IN_PROCESS, OWN_PROGRAM, is_in_process
from funcyard_core.dotnet import WORKER_CONFIG as CONFIG
from funcyard_core.errors import AppConfigError, CannotRun
from funcyard_host.channels import command
from funcyard_host.channels.base import AppContext
from funcyard_host.channels.functionrpc import dotnet, java
from funcyard_host.options import Options

_VERSION = "FUNCTIONS_WORKER_RUNTIME_VERSION"
_OS = "OSX" if sys.platform == "darwin" else "LINUX"
_ARCHITECTURE = "Arm64" if platform.machine() in ("aarch64", "arm64") else "X64"
# Azure's host raises these from their workers' default of about one call at a time.
_CONCURRENCY = {
    "python": "PYTHON_THREADPOOL_THREAD_COUNT",
    "powershell": "PSWorkerInProcConcurrencyUpperBound",
}


@dataclass(frozen=True)
class Launch:
    """How to start one of Microsoft's workers."""

    command: str  # shell words, before the arguments that name the host
    directory: str  # the worker's, as its own container sees it
    environment: dict[str, str]
    indexes: bool  # whether to ask the worker what functions the app has
    built_for: str  # the version of .NET, for an app that is its own worker


def read_launch(stack: str, launcher_directory: Path, app: AppContext) -> Launch:
    defaults: dict[str, str] = {}
    built_for = ""
    if (launcher_directory / CONFIG).exists():
        path, directory = (
            launcher_directory / CONFIG,
            (launcher_directory / "directory").read_text(),
        )
    elif (app.directory / CONFIG).exists():
        path, directory = app.directory / CONFIG, str(app.directory)
        if stack == "dotnet-isolated":
            defaults, built_for = dotnet.prepare(app)
    else:
        raise CannotRun(_no_worker(stack, app))
    environment = defaults | app.environment | {"FUNCTIONS_WORKER_DIRECTORY": directory}
    if stack in _CONCURRENCY:
        environment.setdefault(_CONCURRENCY[stack], "1000")
    description = _description(lower_keys(read_json(path)), Settings(environment))
    first = java.jvm_options(Options.from_environment(), environment) if stack == "java" else []
    line = _command_line(description, first, directory, environment)
    indexes = is_true(description.get("workerindexing"))
    return Launch(line, directory, environment, indexes, built_for)


def _no_worker(stack: str, app: AppContext) -> str:
    if stack != "dotnet-isolated":
        return (
            f"The {stack} stack runs on Microsoft's worker, which was not found. On a cluster, use "
            "a worker image that holds it. For a local run, install Azure Functions Core Tools, or "
            f"set languageWorkers__{stack}__workerDirectory to the folder with its {CONFIG}."
        )
    runtime = app.environment.get("FUNCTIONS_WORKER_RUNTIME", "").lower()
    if runtime == "dotnet" or is_in_process(app.directory):
        return IN_PROCESS
    return f"The app has no {CONFIG}. Use `funcyard publish`, or what `dotnet publish` writes."


def _description(config: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """The worker's description, overlaid by the first profile that applies and by app settings."""
    description = config.get("description")
    if not isinstance(description, dict) or not description.get("defaultexecutablepath"):
        raise AppConfigError(f"{CONFIG} needs description.defaultExecutablePath.")
    try:
        for profile in config.get("profiles") or []:
            if all(_holds(condition, settings) for condition in profile["conditions"]):
                description |= {
                    key: value for key, value in profile["description"].items() if value
                }
                break
    except (AttributeError, KeyError, TypeError, re.error):
        raise AppConfigError(f"{CONFIG} has a profile that is not well formed.") from None
    section = f"languageWorkers:{description.get('language')}"
    for key in ("defaultexecutablepath", "defaultruntimeversion"):
        description[key] = settings.get(f"{section}:{key}", description.get(key))
    description["extraarguments"] = [settings.get(f"{section}:arguments", "")]
    return description


def _holds(condition: dict[str, Any], settings: Settings) -> bool:
    name = condition["conditionname"]
    if condition["conditiontype"] == "environment":
        value = settings.get(name)
    else:
        value = _OS if name.lower() == "platform" else None
    return bool(value and re.search(condition["conditionexpression"], value))


def _command_line(
    description: dict[str, Any], first: list[str], directory: str, environment: dict[str, str]
) -> str:
    """`first` is shell words that go before the description's arguments."""

    def arguments(key: str) -> list[str]:
        given = description.get(key)
        if isinstance(given, list):
            given = [str(item).replace("{workerDirectoryPath}", directory) for item in given]
        return command.shell_arguments(given, environment, f"{CONFIG}'s {key}")

    program = command.expand(str(description["defaultexecutablepath"]), environment)
    if program.startswith(OWN_PROGRAM):  # a self-contained .NET app
        path = Path(directory, program.removeprefix(OWN_PROGRAM))
        if not path.is_file():
            raise AppConfigError(f"{path.name}, which {CONFIG} names, is not in the app.")
        command.make_runnable(path)
        program = str(path)
    worker = str(description.get("defaultworkerpath") or "")
    worker = worker.replace("{os}", _OS).replace("{architecture}", _ARCHITECTURE)
    if version := re.match(r"~?(\d+(\.\d+)?)", environment.get(_VERSION, "")):
        worker = worker.replace(f"%{_VERSION}%", version[1])
    default_version = re.sub(r"[^\w.]", "", str(description.get("defaultruntimeversion") or ""))
    defaults = {_VERSION: default_version, "JAVA_HOME": "/usr"}
    words = [
        command.shell_word(program, defaults),
        *first,
        *arguments("arguments"),
        *arguments("extraarguments"),
        *([command.shell_word(str(Path(directory, worker)), defaults)] if worker else []),
        *arguments("workerarguments"),
    ]
    return " ".join(words)
