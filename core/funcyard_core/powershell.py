"""What the CLI and the host both know of a PowerShell app's managed dependencies."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from funcyard_core.config import MAX_FILE_BYTES, is_true
from funcyard_core.errors import AppConfigError

REQUIREMENTS = "requirements.psd1"
MODULES = "Modules"
# A list of the modules that funcyard has installed. Where it exists, the worker downloads none.
INSTALLED = f"{MODULES}/.managed-dependencies"
# In a local run, the setting that names a folder of links to the app's files and to its modules.
ROOT_SETTING = "FUNCYARD_POWERSHELL_ROOT"

_COMMENT = re.compile(r"<#.*?(?:#>|\Z)|#[^\r\n]*", re.DOTALL)


def is_managed(host_json: Mapping[str, Any]) -> bool:
    """Whether host.json, with its keys in lower case, turns managed dependencies on."""
    section = host_json.get("manageddependency")
    return isinstance(section, dict) and is_true(section.get("enabled"))


def requirements_file(app: Path) -> Path | None:
    """The app's list of modules, unless it has none or, like Microsoft's template, an empty one."""
    for path in sorted(app.glob("*"), reverse=True):  # Windows takes its name in any letter case
        if path.name.lower() == REQUIREMENTS and path.is_file():
            if path.stat().st_size > MAX_FILE_BYTES:
                raise AppConfigError(
                    f"{path.name} is over the limit of {MAX_FILE_BYTES >> 20} MiB."
                )
            content = path.read_bytes()
            text = content.decode(json.detect_encoding(content), "replace")
            return None if "".join(_COMMENT.sub("", text).split()) in ("", "@{}") else path
    return None
