"""A module's .nupkg as the folder that PowerShell looks for: NAME/VERSION/NAME.psd1."""

import json
import os
import re
import zipfile
from pathlib import Path
from urllib.parse import unquote

from funcyard_core.package import BadPackage, unpack_zip

_OF_NUGET = re.compile(r"_rels/.*|package/services/.*|\[Content_Types]\.xml|[^/]*\.nuspec")
_NEEDS_CONSENT = re.compile(rb"<requireLicenseAcceptance>\s*true", re.IGNORECASE)
_VERSION = re.compile(r"ModuleVersion['\"]?\s*=\s*['\"]?(\d+(?:\.\d+){1,3})", re.IGNORECASE)


def unpack(nupkg: Path, name: str, version: str, modules: Path) -> None:
    """Into a folder below `modules`. It uses the folder of the .nupkg as scratch space."""
    if not zipfile.is_zipfile(nupkg):
        raise BadPackage(
            "What was downloaded is not a package. Check the repository and any proxy."
        )
    unpack_zip(nupkg, raw := nupkg.with_name("raw"))
    # NuGet escapes the names in a package as in a URL.
    files = {
        unquote(str(path.relative_to(raw))): path
        for path in sorted(raw.rglob("*"))
        if path.is_file() and not path.is_symlink()
    }
    if any(_NEEDS_CONSENT.search(path.read_bytes()) for path in raw.glob("*.nuspec")):
        raise BadPackage(
            "Its licence must be accepted, which managed dependencies cannot do, here or on Azure. "
            f"Take it off the list, and run `Save-PSResource {name} -Path Modules -AcceptLicense`."
        )
    manifest = next((each for each in files if each.lower() == f"{name}.psd1".lower()), None)
    if manifest is None:
        raise BadPackage(f"It has no {name}.psd1, so it is not a module. Take it off the list.")
    # On Linux the folder must be spelled as the manifest is, whatever the repository calls it.
    folder = modules / Path(manifest).stem / _as_in_manifest(version, files[manifest])
    for each, path in files.items():
        target = Path(os.path.normpath(folder / each))
        if "\0" in each or not target.is_relative_to(folder):
            raise BadPackage(f"Its file {each[:200]!r} leads out of its folder. Tell its author.")
        if not _OF_NUGET.fullmatch(each):
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)


def _as_in_manifest(version: str, manifest: Path) -> str:
    """To NuGet 1.2 and 1.2.0 are one version, but PowerShell needs the manifest's spelling."""

    def numbers(text: str) -> list[int]:
        return [*map(int, text.split(".")), 0, 0, 0][:4]

    release = re.split("[-+]", version)[0]
    content = manifest.read_bytes()
    written = _VERSION.findall(content.decode(json.detect_encoding(content), "replace"))
    return next((each for each in written if numbers(each) == numbers(release)), release)
