"""What goes into the zip when: the dependencies, which are kept for the next build, and the app."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from funcyard_cli.build import archive, dependency_zips, python
from funcyard_cli.build.files import Files
from funcyard_cli.build.target import Target
from funcyard_cli.progress import step


def write_zip(
    files: Files, path: Path, target: Target, installed: Files, programs: Collection[str]
) -> None:
    """`installed` is those of the files that are dependencies. `programs` are made executable."""
    sizes = archive.check_sizes(files)
    compiler = python.compiler(target) if target.stack == "python" else None

    def add(part: Files, what: str) -> None:
        total = sum(sizes.get(name, 0) for name in part)
        with step(f"Packing {len(part):,} {what}", total) as advance, ThreadPoolExecutor(1) as pool:
            if not compiler:
                return archive.add_files(path, part, programs, advance)
            # Other processes compile while this one deflates. Their bytecode replaces any older.
            compiling = pool.submit(python.bytecode, part, compiler, target, path.parent)
            old = {name: file for name, file in part.items() if "__pycache__/" in name}
            archive.add_files(path, _without(part, old), programs, advance)
            archive.add_files(path, old | compiling.result(), (), lambda _: None)

    if installed:
        dependency_zips.provide(
            path, installed, compiler, lambda: add(installed, "files of dependencies")
        )
        files = _without(files, installed)
    add(files, "files")


def _without(files: Files, others: Files) -> Files:
    return {name: file for name, file in files.items() if name not in others}
