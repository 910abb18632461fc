"""The monitors that are connected, and which of them reads each app's event sources.

Apps are shared by rendezvous hashing: an app goes to the monitor whose name hashes highest with
the app's. So only a monitor's own apps move when it comes or goes, and a new leader makes the same
choice as the last.
"""

import hashlib
import math
from collections.abc import Iterable
from typing import Any

from funcyard_controller.context import Alarm, Context, log
from funcyard_controller.control_server import Connection
from funcyard_controller.watching import Watcher
from funcyard_core.cpu_budget import CpuBudget
from funcyard_core.wire import monitor as wire
from funcyard_core.wire.channel import ProtocolError

# In heartbeats missed, which come each second.
DOUBT_BEATS = 3  # its readings are too old to scale in on
LOST_BEATS = 6  # it is hung up on, and its apps move
MAX_UNSENT_BYTES = 1 << 20
SEND_PAUSE_S = 0.005


def owner(app: str, monitors: Iterable[str]) -> str | None:
    """The name of the monitor that should read this app."""

    def rank(name: str) -> bytes:
        return hashlib.sha256(f"{name} {app}".encode()).digest()

    return max(monitors, key=rank, default=None)


class MonitorLink:
    """One connected monitor. It is heard only about the apps that it was given."""

    def __init__(self, context: Context, connection: Connection) -> None:
        self.connection = connection
        self.watchers: dict[str, Watcher] = {}
        self._context = context
        self._unsent: dict[str, None] = {}  # apps whose Watch or Unwatch is due
        self._alarm = Alarm(context, self._send)
        self._asking: set[Watcher] = set()  # the apps whose identity is being fetched
        self._doubted = False

    def open(self) -> None:
        self.connection.tell(wire.Admitted())
        self.connection.admit(self._receive, CpuBudget())
        self._check_silence()

    def give(self, watcher: Watcher) -> None:
        self.watchers[watcher.key] = watcher
        watcher.monitor_is_silent = self._doubted
        self._queue(watcher.key)

    def take_back(self, key: str) -> None:
        del self.watchers[key]
        self._queue(key)

    def _queue(self, key: str) -> None:
        self._unsent[key] = None
        self._alarm.set(0)

    def _send(self) -> None:
        """No faster than the monitor reads: an app's settings may take a megabyte."""
        connection = self.connection
        while self._unsent and not connection.closed.done():
            if connection.unsent_bytes >= MAX_UNSENT_BYTES:
                self._alarm.set(self._context.now() + SEND_PAUSE_S)
                return
            del self._unsent[key := next(iter(self._unsent))]
            watcher = self.watchers.get(key)
            connection.tell(watcher.watch if watcher else wire.Unwatch(key))
            connection.flush()

    def _check_silence(self) -> None:
        if self.connection.closed.done():
            return
        silent = self.connection.silent_s
        if self._doubted != (silent >= DOUBT_BEATS):
            self._doubted = not self._doubted
            for watcher in self.watchers.values():
                watcher.monitor_is_silent = self._doubted
        if silent >= LOST_BEATS:
            self.connection.abort(f"silent for {silent} s")
        self._context.loop.call_later(0.5, self._check_silence)

    def _receive(self, message: Any, _: bytes) -> None:
        if isinstance(message, wire.Readings):
            if len(message.reports) > wire.MAX_REPORTS:
                raise ProtocolError("it sent too many readings at once")
            for report in message.reports:
                if watcher := self._given(report.app, report.revision):
                    watcher.note(report.function, wire.bounded(report.state))
        else:
            # A question about any other app has crossed an Unwatch or a new Watch on its way.
            watcher = self._given(message.app, message.revision)
            if watcher is not None and watcher not in self._asking:
                self._asking.add(watcher)
                self._context.spawn(self._send_identity(watcher))

    def _given(self, app: str, revision: str) -> Watcher | None:
        watcher = self.watchers.get(app)
        return watcher if watcher and watcher.watch.revision == revision else None

    async def _send_identity(self, watcher: Watcher) -> None:
        try:
            identity = await watcher.identity()
        finally:
            self._asking.discard(watcher)
        if self._given(identity.app, identity.revision):
            self.connection.tell(identity)


class Monitors:
    """Keeps each app's Watcher with the right monitor, as apps and monitors come and go."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._links: dict[str, MonitorLink] = {}
        self._watchers: dict[str, Watcher] = {}
        self._owners: dict[str, MonitorLink] = {}  # by app
        self._needed_since_s = math.inf  # while apps need a monitor, and none is connected
        self._reminder = Alarm(context, self._ask_for_monitor)

    def __len__(self) -> int:
        return len(self._links)

    def admit(self, name: str, connection: Connection) -> None:
        def closed(_: object) -> None:
            if self._links.get(name) is link and self._context.running.is_set():
                log.warning("Lost the monitor %s (%s)", name, connection.closed.result())
                del self._links[name]
                self._place(list(link.watchers))

        if earlier := self._links.get(name):
            earlier.connection.abort("it has dialled again")
        connection.expect(wire.from_monitor)
        link = self._links[name] = MonitorLink(self._context, connection)
        connection.closed.add_done_callback(closed)
        self._place(self._watchers)
        link.open()

    def add(self, watcher: Watcher) -> None:
        if watcher.watch.triggers:
            self._watchers[watcher.key] = watcher
            self._place([watcher.key])

    def remove(self, key: str) -> None:
        self._watchers.pop(key, None)
        if link := self._owners.pop(key, None):
            link.take_back(key)

    def _place(self, keys: Iterable[str]) -> None:
        """Move each of these apps that is not with its owner. With no monitor, ask for one."""
        for key in keys:
            link = self._links.get(owner(key, self._links) or "")
            if link is (before := self._owners.get(key)):
                continue
            if before is not None:
                del self._owners[key]
                before.take_back(key)
                self._watchers[key].await_readings()
            if link is not None:
                self._owners[key] = link
                link.give(self._watchers[key])
        if self._links:
            self._needed_since_s = math.inf
        elif self._needed_since_s == math.inf:
            self._needed_since_s = self._context.now()
            self._ask_for_monitor()

    def _ask_for_monitor(self) -> None:
        now_s = self._context.now()
        if self._links or not self._watchers or not self._context.running.is_set():
            self._needed_since_s = math.inf
        else:
            self._context.driver.provide_monitor(now_s - self._needed_since_s)
            self._reminder.set(now_s + 1)
