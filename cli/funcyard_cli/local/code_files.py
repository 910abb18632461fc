"""Which of an app's files are code, so that editing them, and nothing else, reloads it."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

_SUFFIXES = {
    *(".py", ".js", ".mjs", ".cjs", ".dll", ".jar", ".ps1", ".psm1", ".psd1", ".sh", ".exe"),
    # What .NET and Java projects are built from.
    *(".cs", ".fs", ".csproj", ".fsproj", ".props", ".targets", ".resx", ".cshtml", ".razor"),
    *(".java", ".kt", ".gradle", ".kts", ".properties"),
}
_NAMES = {
    "application.yaml",
    "application.yml",
    "appsettings.json",
    "appsettings.Development.json",
    "function.json",
    "functions.metadata",
    "host.json",
    "libs.versions.toml",
    "local.settings.json",
    "package.json",
    "package-lock.json",
    "poetry.lock",
    "pom.xml",
    "pyproject.toml",
    "requirements.txt",
    "setup.cfg",
    "uv.lock",
    "worker.config.json",
}
# A script, ELF, and Mach-O for one processor or several.
_PROGRAM_STARTS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
# The last two are Azurite's, when someone runs it in the app's folder.
_SKIPPED = {"__pycache__", "node_modules", "__blobstorage__", "__queuestorage__"}

Skips = Callable[[Path], bool]  # whether to leave out a further folder


def is_code(path: Path) -> bool:
    if path.name.startswith("."):  # such as an editor's lock or swap file
        return False
    return path.suffix in _SUFFIXES or path.name in _NAMES or _is_program(path)


def _is_program(path: Path) -> bool:
    """Whether a file is an executable, by its content: the host changes a handler's mode."""
    if path.suffix or not os.path.isfile(path):
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(4).startswith(_PROGRAM_STARTS)
    return False


def walk(root: Path, skips: Skips | None = None) -> Iterator[tuple[Path, list[str]]]:
    """Folders and their files, without hidden folders, caches and installed packages."""
    for folder, children, files in os.walk(root):
        children[:] = sorted(
            name
            for name in children
            if not name.startswith(".")
            and name not in _SKIPPED
            and not os.path.exists(os.path.join(folder, name, "pyvenv.cfg"))
            and not (skips and skips(Path(folder, name)))
        )
        yield Path(folder), sorted(files)


def within(root: Path, skips: Skips | None = None) -> Iterator[Path]:
    """The code in a folder."""
    return filter(is_code, (folder / name for folder, files in walk(root, skips) for name in files))


def edition(root: Path, skips: Skips | None = None) -> str:
    """A digest that changes whenever the code in a folder, or a zip, does."""
    digest = hashlib.sha256()
    for path in within(root, skips) if root.is_dir() else [root]:
        with contextlib.suppress(OSError):  # it went while we looked
            stat = path.stat()
            digest.update(repr((path, stat.st_mtime_ns, stat.st_size)).encode())
    return digest.hexdigest()[:16]
