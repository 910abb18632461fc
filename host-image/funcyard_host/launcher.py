"""The host's end of a launcher: the shell script that starts a worker in the worker's container.

The two share a folder. To start a worker, the host writes the script `start` there and sends a
run's number down the pipe `orders`. The launcher answers on the pipe `events`. See launcher.sh.
"""

import asyncio
import contextlib
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from funcyard_host.last_words import SHELL_LINES, LastWords

_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Launcher:
    """One worker's launcher, through which the host starts the process and learns of its exit."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.name = directory.name
        self.pid: int | None = None
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        """The exit status of the current run, or of the next one."""
        self.last_words = ""  # of the run that was last cleared, if they were kept
        self._listening: LastWords | None = None
        self._attached = asyncio.Event()
        self._running = False
        self._killed = False
        self._run = 0
        directory.mkdir(parents=True, exist_ok=True)
        self._orders = self._open("orders")
        self._events = self._open("events")
        os.write(self._orders, b"hello\n")
        asyncio.get_running_loop().add_reader(self._events, self._read_events)

    def _open(self, name: str) -> int:
        with contextlib.suppress(FileExistsError):
            os.mkfifo(self.directory / name)
        # A pipe that is opened to read and write does not wait for its other end, and stays open
        # when the launcher restarts.
        return os.open(self.directory / name, os.O_RDWR | os.O_NONBLOCK)

    async def attached(self) -> None:
        await self._attached.wait()

    def start(
        self,
        command: Sequence[str] | str | None,
        environment: Mapping[str, str],
        cwd: Path | None = None,
        *,
        keep_last_words: bool = False,
        preamble: str = "",
    ) -> None:
        """Start a worker. `command` is arguments, a shell line, or None for the image's own.

        `preamble` is shell lines that run first, before the app's settings can affect them.
        """
        lines = [f"cd {shlex.quote(str(cwd))} || exit 1"] if cwd else []
        lines.append(preamble)
        if keep_last_words:
            self._listening = LastWords(self.directory)
            lines.append(SHELL_LINES)
        # Every process can see arguments, so `env` gets only the names that a shell cannot export.
        unusual = []
        for name, value in environment.items():
            if _SHELL_NAME.fullmatch(name):
                lines.append(f"export {name}={shlex.quote(value)}")
            else:
                unusual.append(f"{name}={value}")
        prefix = shlex.join(["env", "--", *unusual]) if unusual else ""
        words = command if isinstance(command, str) else shlex.join(command) if command else '"$@"'
        lines.append(f"exec {prefix} {words}")
        script = self.directory / "start"
        script.touch(mode=0o600)
        script.write_text("\n".join(lines) + "\n", encoding="utf-8")
        self._run += 1
        self._running, self._killed = True, False
        os.write(self._orders, b"%d\n" % self._run)

    def kill(self) -> None:
        """End the worker and the processes that it started."""
        self._killed = True
        if self.pid is None:
            return
        with contextlib.suppress(psutil.Error):
            worker = psutil.Process(self.pid)
            for process in (worker, *worker.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    process.kill()

    async def clear(self) -> int | None:
        """End the current run, if there is one, and return its exit status."""
        if self._running:
            self.kill()
            await asyncio.wait([self.exited])
        listening, self._listening = self._listening, None
        self.last_words = await listening.finish() if listening else ""
        if not self.exited.done():
            return None
        status = self.exited.result()
        self.exited = asyncio.get_running_loop().create_future()
        return status

    def _read_events(self) -> None:
        # No line is cut: each is one short write, and this read empties the pipe.
        for line in os.read(self._events, 1 << 16).decode(errors="replace").splitlines():
            match line.split():
                case ["attached"]:
                    self._attached.set()
                case ["ready"]:
                    self._attached.set()
                    self._ended(137)  # a new launcher, so the container and its worker were killed
                case ["started", run, pid] if run == str(self._run) and pid.isdecimal():
                    self.pid = int(pid)
                    if self._killed:
                        self.kill()
                case ["exited", run, status] if run == str(self._run) and status.isdecimal():
                    self._ended(int(status))

    def _ended(self, status: int) -> None:
        if self._running:
            self._running, self.pid = False, None
            self.exited.set_result(status)
