"""Child processes that cannot outlive this one, even if it is killed.

Each child leads a process group, together with a small shell that reads the tether: a pipe that
only we can write to. When we end, however we end, the read returns and the shell kills its group.
Those shells hold a second pipe open, so the janitor that reads it removes the run's folder only
once nothing is left to write there. This needs nothing beyond POSIX.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from funcyard_cli.local.directories import RUN_PREFIX, runs_directory

# The script's first argument is how many tenths of a second the child gets between SIGTERM and
# SIGKILL, to save its data. The other arguments are the command.
_TETHERED = """
{ (
    read -r _ <&3
    left=$1
    [ "$left" = 0 ] || kill -s TERM $$
    while [ $((left -= 1)) -ge 0 ] && kill -s 0 $$ 2>/dev/null; do sleep 0.1; done
    kill -s KILL 0
) >/dev/null & } 3<&0
shift
exec "$@" </dev/null 2>&1
"""
_JANITOR = 'read -r _; chmod -R u+w "$0"; rm -rf "$0"'
_MAX_LINE_BYTES = 1 << 20
_MAX_BACK_OFF_S = 30
_STEADY_S = 60

Lines = Callable[[list[bytes]], None]


class Children:
    """The child processes of one run, with the tether that ends them and the run's folder."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix=RUN_PREFIX, dir=runs_directory()))
        self._tether, self._held = os.pipe()
        swept, self._in_use = os.pipe()
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, self.directory],
            stdin=swept,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        os.close(swept)

    def close(self) -> None:
        for descriptor in (self._held, self._in_use, self._tether):
            os.close(descriptor)
        self._janitor.wait()

    async def run(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        on_lines: Lines,
        *,
        stop: asyncio.Event | None = None,
        hurry: asyncio.Event | None = None,
        pass_fds: Sequence[int] = (),
        grace_s: int = 0,
    ) -> int:
        """Run a command to its end.

        `stop` sends it SIGTERM, and `hurry` then SIGUSR1. Cancelling kills its whole group.
        If this process is killed, the command has `grace_s` to exit by itself.
        """
        output = _Output(on_lines)
        try:
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _TETHERED, "funcyard-tether", str(10 * grace_s), *command),
                stdin=self._tether,
                stdout=output.sink,
                stderr=self._in_use,
                env={**os.environ, **environment},
                # Not the user's folder, where `python -m` would find the app's modules.
                cwd=self.directory,
                # A child that holds the read end too cannot die of a broken pipe while it saves.
                pass_fds=[*pass_fds, output.source] if grace_s else pass_fds,
                start_new_session=True,
            )
            stopper = asyncio.create_task(_terminate(process, stop, hurry))
            try:
                return await process.wait()
            finally:
                stopper.cancel()
                # The tether's shell is still in the group, so the group's id has not been reused.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        finally:
            output.close()

    async def keep_running(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        on_lines: Lines,
        on_crash: Callable[[str, float], None],
        *,
        stop: asyncio.Event,
        hurry: asyncio.Event | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        """Run a command until `stop`, restarting it with a back-off as the kubelet does.

        `on_crash` is told how the command ended, and the pause before its next start.
        """
        pause_s = 0.0
        while not stop.is_set():
            started_s = time.monotonic()
            try:
                status = await self.run(
                    command, environment, on_lines, stop=stop, hurry=hurry, pass_fds=pass_fds
                )
                how = f"exited with {status}" if status >= 0 else f"got signal {-status}"
            except OSError as error:
                how = f"could not start ({error.strerror})"
            if stop.is_set():
                return
            if time.monotonic() - started_s > _STEADY_S:
                pause_s = 0
            on_crash(how, pause_s)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), pause_s)
            pause_s = min(2 * pause_s or 1, _MAX_BACK_OFF_S)


async def _terminate(
    process: asyncio.subprocess.Process, stop: asyncio.Event | None, hurry: asyncio.Event | None
) -> None:
    for event, number in ((stop, signal.SIGTERM), (hurry, signal.SIGUSR1)):
        if event is None:
            return
        await event.wait()
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, number)


class _Output:
    """A child's output pipe. With asyncio's, `wait` would block while any grandchild held it."""

    def __init__(self, on_lines: Lines) -> None:
        self.source, self.sink = os.pipe()
        self._on_lines = on_lines
        self._partial = b""
        os.set_blocking(self.source, False)
        asyncio.get_running_loop().add_reader(self.source, self._read)

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            *lines, self._partial = (self._partial + os.read(self.source, 1 << 16)).split(b"\n")
            if len(self._partial) > _MAX_LINE_BYTES:
                lines.append(self._partial)
                self._partial = b""
            if lines:
                self._on_lines(lines)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self.source)
        self._read()
        if self._partial:
            self._on_lines([self._partial])
        os.close(self.source)
        os.close(self.sink)
