"""From an app's requirements.psd1 to modules in a cache that all apps share.

The user's own pwsh runs resolve.ps1, so its registered repositories and their credentials apply.
"""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from funcyard_cli.errors import CommandError
from funcyard_cli.local.directories import cache_directory
from funcyard_cli.local.powershell import nupkg
from funcyard_cli.output import warning
from funcyard_cli.progress import step
from funcyard_cli.tools import run_tool
from funcyard_core.config import Settings
from funcyard_core.package import BadPackage
from funcyard_core.powershell import MODULES, is_managed, requirements_file
from funcyard_host.host_json import read_host_json

REPOSITORIES_SETTING = "POWERSHELL_REPOSITORIES"

_DAY_S = 86_400
_KEPT_S = 30 * _DAY_S
_ABOUT = "about.json"  # resolve.ps1 takes it as the sign that a module is in the cache
_QUIET = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off", "NO_COLOR": "1"}


class Module(msgspec.Struct, frozen=True):
    name: str
    version: str
    key: str  # its entry in the cache

    @property
    def folder(self) -> Path:
        """Its files, which lie in NAME/VERSION. Raises FileNotFoundError if they have gone."""
        [name] = (_cache() / self.key / MODULES).iterdir()
        [version] = name.iterdir()
        return version

    @property
    def place(self) -> str:
        """Where it belongs in an app."""
        return "/".join(self.folder.parts[-3:])


class _Answer(msgspec.Struct):
    modules: list[Module] = []
    fault: str = ""


def managed_list(app: Path, settings: Mapping[str, str]) -> Path | None:
    """The app's requirements.psd1, if it lists modules and host.json asks for them."""
    managed = is_managed(read_host_json(app, Settings(settings)).document)
    return requirements_file(app) if managed else None


def resolve(requirements: Path, settings: Mapping[str, str]) -> list[Module]:
    """Ask the repositories, and download what the cache lacks."""
    if not shutil.which("pwsh"):
        raise CommandError(
            f"{requirements.name} lists modules, which PowerShell downloads, and pwsh is not on "
            "the PATH. Install PowerShell 7.4 or later."
        )
    _cache().mkdir(0o700, parents=True, exist_ok=True)
    with (
        step(f"Installing the modules of {requirements.name}"),
        tempfile.TemporaryDirectory(dir=_cache()) as name,
    ):
        answer = _run_script(requirements, settings, draft := Path(name))
        for about in draft.glob(f"*/{_ABOUT}"):  # after a fault too, so that a retry has less to do
            _keep(about.parent, requirements)
        if answer.fault:
            raise CommandError(f"{requirements.name}: {answer.fault}")
        (draft / "list").write_bytes(msgspec.json.encode(answer.modules))
        (draft / "list").replace(_last_list(requirements, settings))
    _use(answer.modules)
    _evict()
    return answer.modules


def resolve_daily(requirements: Path, settings: Mapping[str, str]) -> list[Module]:
    """As `resolve`, but an answer serves for a day, and for longer if no new one can be had."""
    path = _last_list(requirements, settings)
    try:
        last = msgspec.json.decode(path.read_bytes(), type=list[Module])
        _use(last)
    except (OSError, msgspec.DecodeError):
        return resolve(requirements, settings)
    if time.time() - path.stat().st_mtime > _DAY_S:
        try:
            return resolve(requirements, settings)
        except CommandError as error:
            warning(f"The app runs on the modules that it had before. {error}")
            path.touch()  # or every edit would wait for the same failure
    return last


def listing(modules: list[Module]) -> str:
    return "".join(sorted(f"{module.name} {module.version}\n" for module in modules))


def _cache() -> Path:
    return cache_directory().absolute() / "powershell"


def _repositories(settings: Mapping[str, str]) -> list[str]:
    text = Settings({**os.environ, **settings}).get(REPOSITORIES_SETTING, "")
    return [name.strip() for name in text.split(",") if name.strip()]


def _last_list(requirements: Path, settings: Mapping[str, str]) -> Path:
    asked = ascii((requirements.read_bytes(), _repositories(settings)))
    return _cache() / f"{hashlib.sha256(asked.encode()).hexdigest()[:24]}.json"


def _run_script(requirements: Path, settings: Mapping[str, str], draft: Path) -> _Answer:
    request = {
        "requirements": str(requirements.absolute()),
        "repositories": _repositories(settings),
        "setting": REPOSITORIES_SETTING,
        "cache": str(_cache()),
    }
    (draft / "request.json").write_bytes(msgspec.json.encode(request))
    script = Path(__file__).with_name("resolve.ps1")
    command = ["pwsh", "-NoProfile", "-NonInteractive", "-File", str(script)]
    run_tool(command, draft, "pwsh failed. It must be PowerShell 7.4 or later.", _QUIET)
    return msgspec.json.decode((draft / "answer.json").read_bytes(), type=_Answer)


def _keep(download: Path, requirements: Path) -> None:
    module = msgspec.json.decode((download / _ABOUT).read_bytes(), type=Module)
    entry = download / "entry"
    try:
        package = next(download.glob("*.nupkg"), download / "missing.nupkg")
        nupkg.unpack(package, module.name, module.version, entry / MODULES)
    except BadPackage as error:
        raise CommandError(
            f"{requirements.name}: {module.name} {module.version}: {error}"
        ) from None
    (download / _ABOUT).rename(entry / _ABOUT)
    with suppress(OSError):  # another build was quicker
        entry.rename(_cache() / module.key)


def _use(modules: list[Module]) -> None:
    for module in modules:
        os.utime(_cache() / module.key)


def _evict() -> None:
    """Entries are moved away first, so that none is ever found half deleted."""
    with tempfile.TemporaryDirectory(dir=_cache()) as doomed:
        for path in _cache().iterdir():
            with suppress(OSError):  # another build is doing the same
                if time.time() - path.stat().st_mtime > _KEPT_S:
                    path.rename(Path(doomed, path.name))
