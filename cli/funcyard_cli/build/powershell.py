"""A PowerShell app's managed dependencies, as files of its package's Modules folder."""

from collections.abc import Mapping
from pathlib import Path

from funcyard_cli.build.files import Files, collect
from funcyard_cli.local.directories import cache_directory
from funcyard_cli.local.powershell import resolver
from funcyard_cli.output import warning
from funcyard_core.powershell import INSTALLED, MODULES, REQUIREMENTS, requirements_file


def with_modules(files: Files, folder: Path, settings: Mapping[str, str], scratch: Path) -> Files:
    """The app's files, and what the requirements.psd1 in `folder` asks for."""
    tops = {name.partition("/")[0] for name in files if "/" in name}
    for top in sorted(tops - {MODULES}):
        if top.lower() == MODULES.lower() and f"{top}/function.json" not in files:
            warning(f"On Linux, PowerShell does not look for modules in {top}. Name it {MODULES}.")
    if not (requirements := resolver.managed_list(folder, settings)):
        if MODULES not in tops and requirements_file(folder):
            warning(
                f"The modules of {REQUIREMENTS} are not installed, as on Azure. For that, "
                'host.json needs "managedDependency": {"enabled": true}.'
            )
        return files
    modules = resolver.resolve(requirements, settings)
    own = {name.lower().split("/")[1] for name in files if name.startswith(f"{MODULES}/")}
    if twice := sorted({module.name for module in modules if module.name.lower() in own}):
        warning(
            f"Both {MODULES} and {REQUIREMENTS} give {', '.join(twice)}, so either may be loaded. "
            "Keep each module in one of them."
        )
    (listing := scratch / "managed-dependencies").write_text(resolver.listing(modules), "utf-8")
    added: Files = {INSTALLED: listing}
    for module in modules:
        added |= collect(module.folder, at=module.place)
    return files | added


def from_cache(files: Files) -> Files:
    """The files of managed dependencies, without the app's own modules that lie among them."""
    cache = cache_directory().resolve()
    return {
        name: file
        for name, file in files.items()
        if isinstance(file, Path) and file.is_relative_to(cache)
    }
