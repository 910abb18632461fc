"""Giving the PowerShell apps of a local run their managed dependencies.

Microsoft's worker looks for modules only in the app's Modules folder, and a run must not write
there. So the worker is told of another root, made of links to the app's files and to the cache.
Functions' scripts still run from the app's own folder, where breakpoints are.
"""

import hashlib
from dataclasses import replace
from pathlib import Path

from funcyard_cli.errors import CommandError
from funcyard_cli.local.powershell import resolver
from funcyard_cli.local.project import Project
from funcyard_core.errors import AppConfigError
from funcyard_core.powershell import INSTALLED, ROOT_SETTING


def provide_modules(project: Project, directory: Path) -> None:
    """Makes the roots in `directory`. Raises AppConfigError."""
    for key, app in project.apps.items():
        path = app.spec.package.path
        if app.spec.runtime.stack != "powershell" or not path or not Path(path).is_dir():
            continue
        if requirements := resolver.managed_list(Path(path), app.settings):
            try:
                modules = resolver.resolve_daily(requirements, app.settings)
            except CommandError as error:
                raise AppConfigError(f"{app.name}: {error}") from None
            # Instances of an earlier edition may still run on theirs.
            identity = ascii((path, app.edition, modules)).encode()
            root = directory / hashlib.sha256(identity).hexdigest()[:16]
            if not (root / INSTALLED).exists():
                _make_root(root, Path(path), modules)
            project.apps[key] = replace(app, settings=app.settings | {ROOT_SETTING: str(root)})


def _make_root(root: Path, app: Path, modules: list[resolver.Module]) -> None:
    for place, folder in {module.place: module.folder for module in modules}.items():
        (root / place).parent.mkdir(parents=True, exist_ok=True)
        (root / place).symlink_to(folder)
    (root / INSTALLED).parent.mkdir(parents=True, exist_ok=True)
    (root / INSTALLED).write_text(resolver.listing(modules), encoding="utf-8")
    _link_rest(root, app)


def _link_rest(links: Path, folder: Path) -> None:
    for path in folder.iterdir():
        link = links / path.name
        if not link.exists():
            link.symlink_to(path)
        elif path.is_dir() and not link.is_symlink():
            _link_rest(link, path)
