"""Noticing edits to apps and manifests."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

import watchfiles

from funcyard_cli.local import code_files

# Long enough for an editor's "save all" or a formatter to count as one edit.
_QUIET_MS = 80


async def edits(roots: Callable[[], Sequence[Path]]) -> AsyncIterator[None]:
    """Yields whenever one of these folders or files may have changed. The caller compares."""
    polling: bool | None = None
    while True:
        files, folders = await asyncio.to_thread(_list, roots())

        def matters(_: watchfiles.Change, name: str) -> bool:
            path = Path(name)
            return path in files or path in folders or code_files.is_code(path) or path.is_dir()  # noqa: B023

        # Folder by folder: a recursive watch would take in node_modules and virtual environments.
        watch = watchfiles.awatch(
            *folders,
            watch_filter=matters,
            recursive=False,
            step=_QUIET_MS,
            rust_timeout=250,
            yield_on_timeout=True,
            force_polling=polling,
            ignore_permission_denied=True,
        )
        # Look once after the watch has begun, for what was edited before then.
        begun = False
        try:
            async with contextlib.aclosing(watch):
                async for changes in watch:
                    if changes or not begun:
                        begun = True
                        yield
                        if await asyncio.to_thread(_list, roots()) != (files, folders):
                            break
        except FileNotFoundError:
            continue  # a folder went between listing and watching
        except OSError:
            if polling:
                raise
            polling = True  # the system's limit of watches is used up


def _list(roots: Sequence[Path]) -> tuple[set[Path], set[Path]]:
    named = {Path(os.path.realpath(root)) for root in roots}
    folders = {folder for root in named for folder, _ in code_files.walk(root)}
    # Editors replace a file, and builds a folder, so each root's parent is watched too.
    folders |= {next(filter(Path.is_dir, root.parents), root) for root in named}
    return named, folders
