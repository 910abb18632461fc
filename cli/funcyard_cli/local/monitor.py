"""The monitor of a local run: a child process, started when an app first has a source to read."""

import asyncio
import logging
import sys
import time
from collections.abc import Mapping

from funcyard_cli.local.processes import Children, Lines
from funcyard_core.service import spawn

log = logging.getLogger("funcyard.local")

START_S = 10  # for a new process to connect
REDIAL_S = 2  # for one that was connected to connect again


class MonitorProcess:
    def __init__(self, children: Children, environment: Mapping[str, str], show: Lines) -> None:
        self._children = children
        # The apps are the user's own, and their sources are often on loopback.
        self._environment = {**environment, "FUNCYARD_ALLOW_ANY_ADDRESS": "1"}
        self._show = show
        self._start()

    def replace_if_hung(self, missing_s: float) -> None:
        """Do a liveness probe's job. `missing_s` is how long the controller has had no monitor."""
        if missing_s >= REDIAL_S and time.monotonic() - self._started_s >= START_S:
            log.warning("The monitor does not answer, and starts again.")
            self._task.cancel()  # which kills the process
            self._start()

    def _start(self) -> None:
        self._started_s = time.monotonic()
        command = [sys.executable, "-m", "funcyard_monitor"]
        never = asyncio.Event()  # it has nothing to drain, so it is killed when the run ends
        self._task = spawn(
            self._children.keep_running(
                command, self._environment, self._show, self._crashed, stop=never
            )
        )

    def _crashed(self, how: str, pause_s: float) -> None:
        log.warning("The monitor %s, and starts again.", how)
        self._started_s = time.monotonic() + pause_s
