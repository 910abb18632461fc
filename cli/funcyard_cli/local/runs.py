"""How `status`, `ps` and `dashboard` reach a local run: a Unix socket in its private folder.

A caller sends one line, a namespace or nothing, and reads the snapshot to the end.
"""

import asyncio
import contextlib
import glob
import os
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec

from funcyard_cli.errors import CommandError
from funcyard_cli.local.directories import RUN_PREFIX, runs_directory
from funcyard_controller.snapshot import Snapshot

_TIMEOUT_S = 10


async def serve_snapshots(
    directory: Path, port: int, snapshot: Callable[[str | None, bool], Awaitable[Snapshot]]
) -> asyncio.Server:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, ValueError):
            if line := (await reader.readline()).decode():
                writer.write(msgspec.json.encode(await snapshot(line.strip() or None, True)))
                await writer.drain()

    return await asyncio.start_unix_server(answer, directory / f"{port}.status")


def find_runs() -> dict[int, Path]:
    """This user's runs: each one's socket, by the port on which it serves."""
    runs = {}
    root = runs_directory()
    # Path.glob raises if another run ends, and its folder goes, while it looks.
    for path in (root / name for name in glob.glob(f"{RUN_PREFIX}*/*.status", root_dir=root)):
        with contextlib.suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as probe:
            if path.parent.lstat().st_uid == os.getuid():
                probe.settimeout(1)
                probe.connect(str(path))  # a power cut leaves the file behind
                runs[int(path.stem)] = path
    return runs


async def read_snapshot(port: int, namespace: str | None = None) -> bytes:
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            reader, writer = await asyncio.open_unix_connection(find_runs()[port])
            with contextlib.closing(writer):
                writer.write(f"{namespace or ''}\n".encode())
                if answer := await reader.read():
                    return answer
    except (KeyError, OSError):
        pass
    raise CommandError(f"No `funcyard start` of yours answers for port {port}.")
