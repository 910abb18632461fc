"""What starting a .NET app takes, beyond its worker.config.json."""

import platform
import sys

from funcyard_core import dotnet
from funcyard_core.config import warn
from funcyard_host.channels.base import AppContext
from funcyard_host.logs import DEBUG

_WORKER_LOGGER = "Microsoft.Azure.Functions.Worker.Logging.WorkerLoggerProvider"
_OLDEST_IMAGE = 8


def prepare(app: AppContext) -> tuple[dict[str, str], str]:
    """Defaults for its environment, and the version that it was built for. Raises CannotRun."""
    built = dotnet.read_built_app(app.directory)
    architecture = "arm64" if platform.machine() in ("aarch64", "arm64") else "amd64"
    built.require("macOS" if sys.platform == "darwin" else "Linux", architecture)
    # Idle threads would spin, on cores that the host and the other workers share.
    defaults = {"DOTNET_ThreadPool_UnfairSemaphoreSpinLimit": "0"}
    # A package never changes. Watching its appsettings.json would slow the start, and take one of
    # the 128 inotify instances that all of a node's workers share, since they run as one user.
    defaults["DOTNET_hostBuilder__reloadConfigOnChange"] = "false"
    if not built.rolls_forward:
        defaults["DOTNET_ROLL_FORWARD"] = "Major"  # its own version, or else the nearest later one
    if app.log_level > DEBUG:
        # ASP.NET Core's five lines for each request would be sent only to be dropped. This rule
        # is for the logger that sends them to the host, so the app's own exporters keep them.
        defaults[f"Logging__{_WORKER_LOGGER}__LogLevel__Microsoft.AspNetCore"] = "Warning"
    return defaults, built.version


def warn_of_later_runtime(built_for: str, running: str) -> None:
    """`running` is the worker's word for its version. An old worker gives none."""
    wanted, found = built_for.partition(".")[0], running.partition(".")[0]
    if wanted and (found not in ("", wanted) or (not found and int(wanted) < _OLDEST_IMAGE)):
        runs_on = f"runs on .NET {found}" if found else "may run on a later one"
        warn(
            f"The app is built for .NET {wanted}, and {runs_on}, the nearest that is installed. "
            "Test it there, and raise its TargetFramework."
        )
