"""Finding each stack's language worker on this machine, where a cluster would use an image."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from funcyard_cli.local.folder import with_environment
from funcyard_controller.driver import LocalWorker, Problem
from funcyard_core.config import Settings
from funcyard_core.reasons import Reason
from funcyard_core.resources import Runtime


@dataclass(frozen=True)
class Launcher:
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)


def choose(
    runtime: Runtime, folder: Path | None, settings: Mapping[str, str]
) -> tuple[LocalWorker | None, str]:
    """The app's worker, or None for its stack's default, and a warning if it is a substitute."""
    if runtime.in_process:
        return None, ""
    setting = f"languageWorkers:{runtime.stack}:workerDirectory"
    if directory := Settings(with_environment(settings)).get(setting):
        return LocalWorker(directory=os.path.abspath((folder or Path()) / directory)), ""
    if runtime.stack != "python":
        return None, ""
    python, fault = find_python(folder, runtime.version, settings)
    return LocalWorker(python=python), fault and f"{fault}, so it runs on {python}."


def launcher(stack: str, chosen: LocalWorker | None) -> Launcher:
    """How to start one worker's launcher. Raises Problem if this machine lacks what it needs."""
    command = ["/bin/sh", _packaged("funcyard_launcher", "launcher.sh")]
    chosen = chosen or LocalWorker()
    if chosen.directory or stack in ("java", "powershell"):
        directory = _microsoft_worker(stack, chosen.directory)
        return Launcher(command, {"FUNCYARD_WORKER_DIRECTORY": str(directory)})
    if stack == "python":
        return Launcher(
            [
                *command,
                chosen.python or sys.executable,
                _packaged("funcyard_worker", "__main__.py"),
            ],
            # For azure.functions and pip, where the app's own environment lacks them.
            {"FUNCYARD_PYTHON_FALLBACK": sysconfig.get_path("purelib")},
        )
    if stack == "node":
        return Launcher([*command, _node(), _packaged("funcyard_node", "main.js")])
    return Launcher(command)


def _packaged(package: str, name: str) -> str:
    spec = importlib.util.find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        raise Problem(
            Reason.WORKER_MISSING, f"This funcyard lacks {package}. Install funcyard again."
        )
    return os.path.join(next(iter(spec.submodule_search_locations)), name)


def _node() -> str:
    if (path := shutil.which("node")) is None:
        raise Problem(
            Reason.WORKER_MISSING, "A node app needs `node` on the PATH. Install Node.js."
        )
    return path


def _microsoft_worker(stack: str, chosen: str) -> Path:
    if chosen:
        candidates = [Path(chosen)]
    elif func := shutil.which("func"):
        # Packages put `func` beside `workers`; npm's is a script in lib/, beside bin/.
        home = Path(func).resolve().parent
        candidates = [home / "workers" / stack, home.parent / "bin" / "workers" / stack]
    else:
        candidates = []
    for directory in candidates:
        if (directory / "worker.config.json").is_file():
            return directory
    setting = f"languageWorkers__{stack}__workerDirectory"
    if chosen:
        raise Problem(
            Reason.WORKER_MISSING, f"The folder that {setting} names has no worker.config.json."
        )
    raise Problem(
        Reason.WORKER_MISSING,
        f"A {stack} app needs Microsoft's {stack} worker. Install Azure Functions Core Tools, "
        f"which has it, or set {setting} to the folder that holds its worker.config.json.",
    )


def find_python(
    folder: Path | None, version: str | None, settings: Mapping[str, str]
) -> tuple[str, str]:
    """The interpreter for an app, and a warning if it is not the one that the app asks for."""
    if chosen := Settings(settings).get("languageWorkers:python:defaultExecutablePath"):
        if path := shutil.which(chosen) or (folder and shutil.which(str(folder / chosen))):
            return os.path.abspath(path), ""
        return sys.executable, "languageWorkers:python:defaultExecutablePath names no program"
    environments = [path.parent for path in folder.glob("*/pyvenv.cfg")] if folder else []
    environments.sort(key=lambda path: (path.name != ".venv", path.name))
    for environment in environments:
        # Not resolved: the link is what makes it a virtual environment.
        if (python := environment / "bin" / "python").exists():
            return str(python.absolute()), ""
    if environments:
        return sys.executable, f"{environments[0]} has no bin/python that runs here"
    if version and version != "{}.{}".format(*sys.version_info):
        path = shutil.which(f"python{version}")
        # A version manager's shim is on the PATH even for a version that is not active.
        if path and subprocess.run([path, "-V"], capture_output=True, check=False).returncode == 0:
            return path, ""
        return sys.executable, f"python{version} is not on the PATH"
    active = None if version else os.environ.get("VIRTUAL_ENV")
    return (active and shutil.which(os.path.join(active, "bin", "python"))) or sys.executable, ""
