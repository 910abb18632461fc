"""Which settings a build is given. Some steer it, as they steer Azure's."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from funcyard_cli.errors import CommandError
from funcyard_cli.local.folder import read_local_settings
from funcyard_core.errors import AppConfigError

# Those that say where packages come from. The rest of local.settings.json is about the laptop.
_SOURCES = re.compile(
    r"(PIP|UV|POETRY|NPM|YARN|CUSTOM_REQUIREMENTSTXT)_.*|POWERSHELL_REPOSITORIES", re.IGNORECASE
)
_COMMANDS = re.compile(r"(PRE|POST|CUSTOM|RUN)_BUILD_(COMMAND|SCRIPT_PATH)", re.IGNORECASE)


def build_settings(
    folder: Path, given: Mapping[str, str], on_cluster: Mapping[str, str] | None = None
) -> dict[str, str]:
    """`given` came with the command. `on_cluster` is all that the app will have there.

    A private index that `start` found in local.settings.json counts too. Without it, a public
    package of the same name would ship.
    """
    local: Mapping[str, str] = {}
    with suppress(AppConfigError):  # it may be encrypted, and then `start` cannot read it either
        local = read_local_settings(folder).values
    settings = {
        name: value
        for name, value in local.items()
        if _SOURCES.fullmatch(name) and not os.environ.get(name)
    }
    commands = {name: value for name, value in os.environ.items() if _COMMANDS.fullmatch(name)}
    allowed = dict(given) | commands
    for name, value in (on_cluster or {}).items():
        # Whoever may edit the app must not thereby run commands on the publisher's machine.
        if _COMMANDS.fullmatch(name) and value.strip() and name not in allowed:
            raise CommandError(
                f"The app has the setting {name}, and a command that only the cluster knows is "
                "not run on this machine. Give it with --settings or as an environment variable, "
                "which may be empty, or remove it with --unset."
            )
    settings |= given if on_cluster is None else on_cluster
    return settings | {name: allowed[name] for name in allowed if _COMMANDS.fullmatch(name)}
