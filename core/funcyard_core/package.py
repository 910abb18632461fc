"""Checking and unpacking an app's package. Every route that a zip can take ends here."""

import os
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from os.path import dirname
from pathlib import Path, PurePosixPath
from typing import IO

MAX_ZIP_BYTES = 1 << 30
MAX_UNPACKED_BYTES = 4 << 30
MAX_FILES = 200_000
_MAX_DIRECTORY_BYTES = 24 << 20
_MAX_LINK_BYTES = 4096
_UTF8_FLAG = 0x800
_LARGE_BYTES = 64 << 10  # on smaller files, threads would only wait for each other
_THREADS = min(4, os.cpu_count() or 1)
# A .NET app's extensions for Microsoft's host, often half of its size. Nothing here reads them.
_HOST_EXTENSIONS = (".azurefunctions/", ".azurefunctions\\")


class BadPackage(Exception):
    """A package that cannot be used. Users see the text."""


def check_zip(source: Path | IO[bytes]) -> None:
    """Refuse, from its directory alone, a zip that `unpack_zip` would refuse."""
    with _opened(source) as archive:
        _entries(archive)


def unpack_zip(source: Path | IO[bytes], directory: Path) -> None:
    with _opened(source) as archive:
        files, links = _entries(archive)
        # As text: pathlib would add a fifth to the time for a package of many small files.
        places = {
            f"{directory}/{path}": entry
            for path, entry in files.items()
            if not entry.filename.startswith(_HOST_EXTENSIONS)
        }
        folders = {name if entry.is_dir() else dirname(name) for name, entry in places.items()}
        for folder in folders | {f"{directory}/{path.parent}" for path in links}:
            os.makedirs(folder, exist_ok=True)
        _write_all(archive, {name: entry for name, entry in places.items() if not entry.is_dir()})
        # Links come last, so that nothing is written through one.
        for path, target in links.items():
            (directory / path).unlink(missing_ok=True)
            (directory / path).symlink_to(target)


def _write_all(archive: zipfile.ZipFile, files: Mapping[str, zipfile.ZipInfo]) -> None:
    """Large files are written side by side: zlib lets other threads run, and a wake waits."""

    def write(name: str) -> None:
        # zipfile stops at the declared size and checks the CRC, so the limit holds.
        with archive.open(files[name]) as reader, open(name, "wb") as writer:
            shutil.copyfileobj(reader, writer, 1 << 20)
        if files[name].external_attr >> 16 & 0o111:
            os.chmod(name, 0o755)

    large = [name for name, entry in files.items() if entry.file_size >= _LARGE_BYTES]
    with ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(write, sorted(large, key=lambda name: -files[name].file_size)))
    for name, entry in files.items():
        if entry.file_size < _LARGE_BYTES:
            write(name)


def write_files(files: Mapping[str, str], directory: Path) -> None:
    try:
        for name, text in files.items():
            path = directory / _inside(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
    except OSError as error:
        raise BadPackage(f"The file {name!r} cannot be written: {error.strerror}.") from None


class _Bounded:
    """A file that refuses very large reads.

    zipfile parses a zip's whole directory, from one read, before its entries can be counted.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._read = file.read
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int = -1) -> bytes:
        if size > _MAX_DIRECTORY_BYTES:
            raise _too_many_files()
        return self._read(size)


@contextmanager
def _opened(source: Path | IO[bytes]) -> Iterator[zipfile.ZipFile]:
    try:
        with (
            source.open("rb") if isinstance(source, Path) else nullcontext(source) as file,
            zipfile.ZipFile(_Bounded(file)) as archive,
        ):
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise BadPackage(
            f"The package is not a usable zip ({error}). Zip the app's folder again, with "
            "host.json at the top."
        ) from None
    except OSError as error:
        raise BadPackage(f"The package cannot be unpacked: {error.strerror}.") from None


def _entries(
    archive: zipfile.ZipFile,
) -> tuple[dict[PurePosixPath, zipfile.ZipInfo], dict[PurePosixPath, str]]:
    entries = archive.infolist()
    if len(entries) > MAX_FILES:
        raise _too_many_files()
    if sum(entry.file_size for entry in entries) > MAX_UNPACKED_BYTES:
        raise BadPackage(
            f"The package expands past the limit of {MAX_UNPACKED_BYTES >> 30} GiB. Leave large "
            "data out, and mount it as a volume."
        )
    files, links = {}, {}
    for entry in entries:
        # Windows PowerShell's Compress-Archive writes backslashes.
        entry.filename = _name(entry).replace("\\", "/")
        if not entry.filename.strip("/"):
            continue  # some tools list the top folder itself
        path = _inside(entry.filename)
        if not stat.S_ISLNK(entry.external_attr >> 16):
            files[path] = entry
            continue
        with archive.open(entry) as reader:
            links[path] = reader.read(_MAX_LINK_BYTES).decode()
    for path, target in links.items():
        _check_link(path, target, links)
    return files, links


def _name(entry: zipfile.ZipInfo) -> str:
    """An entry's name. `zip` and macOS write UTF-8 names without the flag that says so."""
    if not entry.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename


def _inside(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name or name[1:3] == ":/":
        raise _escapes(name)
    return path


def _check_link(path: PurePosixPath, target: str, links: Mapping[PurePosixPath, str]) -> None:
    # A link may climb first and then only descend: `..` after another link could lead anywhere.
    parts = PurePosixPath(target).parts
    climbs = parts.count("..")
    if (
        target.startswith("/")
        or ".." in parts[climbs:]
        or climbs >= len(path.parts)
        or any(parent in links for parent in path.parents)
    ):
        raise _escapes(str(path))


def _too_many_files() -> BadPackage:
    return BadPackage(
        f"The package has too many files: the limit is {MAX_FILES:,}. Leave some out."
    )


def _escapes(name: str) -> BadPackage:
    return BadPackage(
        f"The package's entry {name[:200]!r} leads outside the app's folder. Pack the app from "
        "within its folder, with relative paths."
    )
