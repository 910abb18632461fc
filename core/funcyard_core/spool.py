"""Large values, which pass between Storage and a worker as files.

The host streams a large blob into a file in a folder that its workers can read, and sends them the
path. A worker returns a large output the same way. So the host holds neither in memory.

A worker may still read a whole file into memory. Each call therefore takes its files' sizes from
one budget before they are downloaded, which also bounds the disk that they use.
"""

import os
import shutil
import tempfile
from contextvars import ContextVar
from pathlib import Path
from typing import Self

from funcyard_core.byte_budget import ByteBudget, Claim

LARGE_BYTES = 1 << 20  # a value up to this size stays in memory
PIECE_BYTES = 1 << 20  # how much of a file is read or written at once

# Until `configure`. Not `gettempdir`, which fails on the operator's read-only file system.
directory = Path("/tmp")
budget = ByteBudget(256 << 20)


def empty_folder(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def configure(folder: Path, budget_bytes: int) -> None:
    """Call once as the host starts. Files that an earlier host left in the folder are deleted."""
    global directory
    directory, budget.capacity_bytes = empty_folder(folder), budget_bytes


class Files:
    """The files of one event, or one attempt's inputs or outputs, and their part of the budget.

    Inside `with`, they are `current`, and a call that starts there counts as the same claimant.
    """

    def __init__(self, beside: "Files | None" = None) -> None:
        self.claim: Claim = budget.claim(beside.claim if beside else None)
        self._paths: list[str] = []

    def new_path(self) -> str:
        descriptor, path = tempfile.mkstemp(prefix="funcyard-", dir=directory)
        os.close(descriptor)
        self._paths.append(path)
        return path

    def adopt(self, path: str) -> str:
        """Take over a file that a worker wrote. Its new path outlasts that worker's restart."""
        if not Path(path).resolve().is_relative_to(directory.resolve()):
            raise ValueError("The worker named a file outside the spool.")
        os.replace(path, adopted := self.new_path())
        return adopted

    def close(self) -> None:
        while self._paths:
            Path(self._paths.pop()).unlink(missing_ok=True)
        self.claim.release()

    def __enter__(self) -> Self:
        self._token = current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current.reset(self._token)
        self.close()


current: ContextVar[Files | None] = ContextVar("spool_files", default=None)


def current_files() -> Files:
    files = current.get()
    assert files is not None, "a large value is read outside `with Files()`"
    return files
