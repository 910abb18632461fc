"""The steps of a build, in order."""

import filecmp
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from funcyard_cli.azure_json import is_export
from funcyard_cli.build import (
    archive,
    compiled,
    hooks,
    packing,
    powershell,
    python,
    python_packages,
)
from funcyard_cli.build.archive import sha256
from funcyard_cli.build.files import Files, Link, collect, read_funcignore
from funcyard_cli.build.label import Label, read_label
from funcyard_cli.build.libraries import missing_libraries
from funcyard_cli.build.node import addons, staging
from funcyard_cli.build.target import Target
from funcyard_cli.errors import CommandError
from funcyard_cli.local.folder import detect_stack, read_local_settings
from funcyard_cli.local.node_project import MODULES
from funcyard_cli.output import warning
from funcyard_cli.progress import step
from funcyard_cli.projects.toolchains import TOOLCHAINS
from funcyard_core.errors import AppConfigError
from funcyard_core.package import BadPackage, unpack_zip

_DEPENDENCIES = {"python": python.PACKAGES, "node": MODULES}


@dataclass(frozen=True)
class Package:
    path: Path
    digest: str
    label: Label


@dataclass(frozen=True)
class Source:
    folder: Path
    from_zip: bool
    packed: Package | None = None  # if it is the output of `pack`, which is not built again
    project: Path | None = None  # if the folder has just been compiled from one

    def compiled(self, stack: str, scratch: Path, *, allowed: bool) -> "Source":
        """With a .NET or Java project built. Only then is it known what version the app needs."""
        output = compiled.build_project(self.folder, stack, scratch, allowed=allowed)
        return self if output == self.folder else replace(self, folder=output, project=self.folder)

    def built_for(self, stack: str) -> str:
        """The version of its runtime that compiled code needs, if it says."""
        return TOOLCHAINS[stack].built_for(self.folder, self.project) if stack in TOOLCHAINS else ""

    def stack(self, settings: Mapping[str, str]) -> str:
        if self.packed:
            return self.packed.label.stack
        local: Mapping[str, str] = {}
        with suppress(AppConfigError):  # it is only a hint here, and may be encrypted
            local = read_local_settings(self.folder).values
        return detect_stack(self.folder, {**local, **settings})


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Around the opening and building of the app at `path`: gives faults a message for users."""
    try:
        yield
    except BadPackage as error:
        raise CommandError(f"{path}: {error}") from None
    except OSError as error:
        raise CommandError(f"The package cannot be built: {error}.") from None


def open_source(path: Path, scratch: Path) -> Source:
    if path.is_dir():
        return Source(path, from_zip=False)
    if not path.exists():
        raise CommandError(f"{path} does not exist. Name an app's folder or its zip.")
    folder = scratch / "zip" / path.name
    folder.mkdir(parents=True)
    with step(f"Reading {path.name}"):
        unpack_zip(path, folder)
    if label := read_label(path):
        return Source(folder, from_zip=True, packed=Package(path, sha256(path), label))
    # Explorer and Finder zip the folder itself, rather than what is in it.
    tops = [top for top in folder.iterdir() if top.name != "__MACOSX"]
    wrapped = len(tops) == 1 and (tops[0] / "host.json").is_file()
    return Source(tops[0] if wrapped else folder, from_zip=True)


def build(
    source: Source,
    target: Target,
    scratch: Path,
    *,
    install: bool = True,
    private: Collection[Path] = (),
) -> Package:
    files = stage(source, target, scratch, install=install, private=private)
    for text in missing_libraries(files, target):
        warning(text)
    handlers = compiled.handler(source.folder, files, target) if target.stack == "custom" else []
    native = compiled.needs_architecture(source.folder, target) or any(
        target.runs(file)
        for name, file in files.items()
        if isinstance(file, Path)
        and (name.endswith((".so", ".node")) or name in handlers or os.access(file, os.X_OK))
    )
    label = Label(target.stack, target.version, target.architecture if native else None)
    path = scratch / "package.zip"
    packing.write_zip(files, path, target, _installed(files, target), handlers)
    archive.finish(path, files, label)
    return Package(path, sha256(path), label)


def stage(
    source: Source,
    target: Target,
    scratch: Path,
    *,
    install: bool = True,
    private: Collection[Path] = (),
) -> Files:
    """The app's files and its dependencies.

    `private` names files of settings, which may lie in the app's folder.
    """
    if source.packed:
        return collect(source.folder)
    compiled.needs_architecture(source.folder, target)  # for its refusal, which `check` needs too
    home = source.folder
    hooked = install and _is_built_here(source, target)
    if hooked:
        source = replace(source, folder=hooks.before_build(source.folder, target, scratch))
    files = _files(source, target, scratch, home, install=install)
    files = {name: file for name, file in files.items() if not _is_package(name, file)}
    for name in _exports(files, private):
        warning(f"{name} holds settings, keys or sign-in, so it is left out. Do not commit it.")
        del files[name]
    if hooked:
        files = hooks.after_build(files, target, scratch)
    if target.stack == "python":
        python.check_extensions(files, target)
    elif target.stack == "node":
        addons.check_addons(files, target)
    if ".env" in files:
        warning("The package holds .env. If the app does not read it, add it to .funcignore.")
    return files


def _installed(files: Files, target: Target) -> Files:
    if target.stack == "powershell":
        return powershell.from_cache(files)
    folder = _DEPENDENCIES.get(target.stack)
    return {name: file for name, file in files.items() if folder and name.startswith(f"{folder}/")}


def _is_built_here(source: Source, target: Target) -> bool:
    """False for other stacks' build output, and for a zip that has its dependencies."""
    dependencies = _DEPENDENCIES.get(target.stack)
    return bool(dependencies and not (source.from_zip and (source.folder / dependencies).is_dir()))


def _is_package(name: str, file: Path | Link) -> bool:
    """Whether this is the output of an earlier `pack`, which is easily left in an app's folder."""
    return name.endswith(".zip") and isinstance(file, Path) and read_label(file) is not None


def _exports(files: Files, private: Collection[Path]) -> list[str]:
    """The files of settings or keys. `az ... > settings.json` is easily left in an app's folder."""

    def is_private(file: Path) -> bool:  # or a copy that a build made
        named = (path for path in known if path.name == file.name)
        return any(filecmp.cmp(file, path, shallow=False) for path in named)

    known = {each for path in private if path.is_file() for each in (path, path.resolve())}
    return [
        name
        for name, file in files.items()
        if isinstance(file, Path)
        and (is_private(file) or ("/" not in name and name.endswith(".json") and is_export(file)))
    ]


def _files(source: Source, target: Target, scratch: Path, home: Path, *, install: bool) -> Files:
    """`home` is the user's folder, of which the source may be a copy."""
    folder = source.folder
    # A zip is what Azure ran: its .funcignore has been applied, or was never meant to be.
    ignored = (lambda _: False) if source.from_zip else read_funcignore(source.project or folder)
    dependencies = _DEPENDENCIES.get(target.stack)
    if target.stack == "python" and not python_packages.are_declared(folder, target):
        install = False
    replaced = f"{dependencies}/" if install and _is_built_here(source, target) else None
    if replaced and target.stack == "node":
        files = staging.build_app(folder, target, scratch, ignored, from_zip=source.from_zip)
    else:
        files = collect(folder, lambda name: name == replaced or ignored(name))
    if not files or ((folder / "host.json").exists() and "host.json" not in files):
        raise CommandError(f"{folder} is empty, or its .funcignore leaves out host.json.")
    if replaced and target.stack == "python":
        files |= python_packages.install(folder.resolve(), files, target, scratch, home.resolve())
    if install and target.stack == "powershell":
        files = powershell.with_modules(files, folder, target.settings, scratch)
    return files
