"""What is particular to Microsoft's PowerShell worker: its modules, and its own log lines."""

import logging
from typing import Any

from funcyard_core.powershell import INSTALLED, ROOT_SETTING, is_managed, requirements_file
from funcyard_host.channels.base import AppContext

log = logging.getLogger("funcyard.host")

# A pattern for `grep -E`: the worker prints a trace of each call, and an empty line.
OWN_OUTPUT = (
    "^$|^LanguageWorkerConsoleLog[^{]*[{]( [A-Za-z]+-Id: [^;]*;)* "
    "Log-Level: (Trace|Debug|Information);"
)


def root_request(app: AppContext) -> dict[str, Any] | None:
    """In a local run, a FunctionLoadRequest that only says where profile.ps1 and Modules are.

    The worker looks for them above the first function that it is sent, even if that fails to load.
    """
    root = app.environment.get(ROOT_SETTING)
    return {"function_id": "root", "metadata": {"directory": f"{root}/none"}} if root else None


def must_download(app: AppContext) -> bool:
    """Whether the app has managed dependencies that its package lacks."""
    is_installed = ROOT_SETTING in app.environment or (app.directory / INSTALLED).exists()
    if is_installed or not is_managed(app.host_json):
        return False
    if requirements := requirements_file(app.directory):
        log.warning(
            "The package lacks the modules of %s, so each new instance downloads them, and its "
            "calls wait. Build it with `funcyard pack` or `funcyard publish`.",
            requirements.name,
        )
    return requirements is not None
