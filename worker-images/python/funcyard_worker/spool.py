"""Large values, which come from the host and go to it as files. See `funcyard_core.spool`."""

import contextlib
import mmap
import os
import tempfile
from pathlib import Path

LARGE_BYTES = 1 << 20
MEMORY_LIMIT_FILE = "/sys/fs/cgroup/memory.max"

Files = list[tuple[str, str, str]]  # binding name, kind and path

directory = ""  # for outputs


def read(kind: str, path: str) -> str | bytes:
    """The whole value, with no second copy on the way."""
    size = os.path.getsize(path)
    if size > 0.8 * _memory_limit():
        raise MemoryError(
            f"A value of {size >> 20} MiB does not fit in this worker's memory. Take it as an "
            "InputStream and read it in pieces, or give the plan more memory."
        )
    with open(path, "rb") as file:
        if kind == "bytes":
            return file.read()
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            return str(mapped, "utf-8")


def _memory_limit() -> float:
    try:
        return int(Path(MEMORY_LIMIT_FILE).read_text())
    except (OSError, ValueError):  # no container, or "max"
        return float("inf")


def write(name: str, kind: str, value: str | bytes, files: Files) -> None:
    """Add the value to `files`, which the caller discards if this raises."""
    descriptor, path = tempfile.mkstemp(dir=directory)
    files.append((name, kind, path))
    with open(descriptor, "wb") as file:
        if isinstance(value, str):
            for start in range(0, len(value), LARGE_BYTES):
                file.write(value[start : start + LARGE_BYTES].encode())
        else:
            file.write(value)


def discard(files: Files) -> None:
    for _, _, path in files:
        with contextlib.suppress(OSError):
            os.unlink(path)
