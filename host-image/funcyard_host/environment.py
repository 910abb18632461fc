"""The environment variables that an app's workers get: its settings, and those that Azure adds."""

from pathlib import Path

from funcyard_core.config import Settings
from funcyard_core.errors import AppConfigError
from funcyard_core.wire.control import Assign
from funcyard_host.options import Options


def worker_environment(assign: Assign, options: Options, directory: Path) -> dict[str, str]:
    if unusable := [n for n, v in assign.settings.items() if not n or "=" in n or "\0" in n + v]:
        raise AppConfigError(
            f"The app setting {unusable[0][:80]!r} cannot be an environment variable: its name has "
            "'=', or it holds a NUL byte. Rename it, or encode its value.",
        )
    defaults = {
        "FUNCTIONS_EXTENSION_VERSION": "~4",
        "FUNCTIONS_WORKER_RUNTIME": options.stack,
        "WEBSITE_HOSTNAME": assign.hostname,
        "WEBSITE_SITE_NAME": assign.app,
    }
    if zone := assign.settings.get("WEBSITE_TIME_ZONE"):
        defaults["TZ"] = zone
    facts = {
        "AzureWebJobsScriptRoot": str(directory),
        "FUNCTIONS_APPLICATION_DIRECTORY": str(directory),
        "WEBSITE_INSTANCE_ID": options.instance,
    }
    if arguments := Settings(assign.settings).get("languageWorkers:node:arguments"):
        facts["NODE_OPTIONS"] = f"{assign.settings.get('NODE_OPTIONS', '')} {arguments}".strip()
    return defaults | assign.settings | facts
