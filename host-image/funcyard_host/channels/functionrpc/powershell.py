"""What is particular to Microsoft's PowerShell worker: its modules, and its own log lines."""

import logging
from pathlib import Path

from funcyard_core.powershell import INSTALLED, ROOT_SETTING, is_managed, requirements_file
from funcyard_host.channels.base import AppContext
from funcyard_host.logs import DEBUG

log = logging.getLogger("funcyard.host")

# The worker prints a trace of each call, and an empty line, for Azure's host to filter out. Here
# its output goes straight to the container's log. Not every `grep` can pass lines on at once.
_FILTER = """\
if echo | grep -aq --line-buffered '' 2>/dev/null &&
    rm -f "$FUNCYARD_SLOT/stdout" && mkfifo "$FUNCYARD_SLOT/stdout"; then
    (grep -avE --line-buffered '^$|^LanguageWorkerConsoleLog[^{]*[{]( [A-Za-z]+-Id: [^;]*;)* \
Log-Level: (Trace|Debug|Information);' <"$FUNCYARD_SLOT/stdout" &)
    exec >"$FUNCYARD_SLOT/stdout"
fi"""


def output_filter(app: AppContext) -> str:
    """Shell lines to run before the worker. With Debug logs it is left to say everything."""
    return _FILTER if app.log_level > DEBUG else ""


def root(app: AppContext) -> Path:
    """Where the worker finds profile.ps1 and Modules: the app's folder, but for a local run."""
    return Path(app.environment.get(ROOT_SETTING) or app.directory)


def must_download(app: AppContext) -> bool:
    """Whether the app has managed dependencies that its package lacks."""
    if not is_managed(app.host_json) or (root(app) / INSTALLED).exists():
        return False
    if requirements := requirements_file(app.directory):
        log.warning(
            "The package lacks the modules of %s, so each new instance downloads them, and its "
            "calls wait. Build it with `funcyard pack` or `funcyard publish`.",
            requirements.name,
        )
    return requirements is not None
