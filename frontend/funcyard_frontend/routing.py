"""Which app a host name belongs to, and what the controller is told of each app's demand."""

import asyncio
from pathlib import Path
from typing import NoReturn

import msgspec

from funcyard_core.wire import control
from funcyard_core.wire.channel import Channel
from funcyard_core.wire.dial import stay_connected
from funcyard_frontend.routed_app import Holding, RoutedApp

# A burst's first request is reported at once; the rest of it, together, after this long.
_REPORT_GAP_S = 0.005
_LASTING_S = 0.1


class Routing:
    def __init__(self, hold_s: float) -> None:
        self.known = asyncio.Event()
        self.apps: dict[str, RoutedApp] = {}
        # The apps with requests since the last report, so that reporting ignores sleeping apps.
        self.busy: set[RoutedApp] = set()
        self._by_hostname: dict[str, RoutedApp] = {}
        # Apps from an earlier connection that this one's first routes have yet to name.
        self._unconfirmed: set[str] = set()
        self._holding = Holding(hold_s, self._report_soon)
        self._channel: Channel | None = None
        self._loop = asyncio.get_running_loop()
        self._reported_s = 0.0
        self._due: asyncio.Handle | None = None

    def find(self, host: str) -> RoutedApp | None:
        by_hostname = self._by_hostname
        name = host.partition(":")[0]
        return (
            by_hostname.get(name)
            or by_hostname.get(name.lower().removesuffix("."))
            or by_hostname.get("*")
        )

    async def follow(self, controller: str, token_file: Path, name: str) -> NoReturn:
        """Routes outlast the connection: with the controller away, running apps still serve."""

        def greet(channel: Channel) -> None:
            self._channel, self._unconfirmed = channel, set(self.apps)
            channel.send(control.FrontEndHello(token=token_file.read_text().strip(), name=name))
            self._report()

        await stay_connected(controller, control.to_frontend, self.apply, greet)

    def apply(self, message: control.Routes, _: bytes = b"") -> None:
        removed = set(message.removed)
        if message.complete:
            self._unconfirmed = set(self.apps)
        self._unconfirmed.difference_update(route.app for route in message.routes)
        if not message.more:
            removed, self._unconfirmed = removed | self._unconfirmed, set()
        for key in removed & self.apps.keys():
            app = self.apps.pop(key)
            self._unlist(app)
            gone = "This app was deleted."
            app.update(msgspec.structs.replace(app.route, endpoints=[], unavailable=gone))
        for route in message.routes:
            if (known := self.apps.get(route.app)) is None:
                known = self.apps[route.app] = RoutedApp(route, self._holding)
            else:
                self._unlist(known)
                known.update(route)
            self._by_hostname.update(dict.fromkeys(route.hostnames, known))
        if not message.more:
            self.known.set()

    def _unlist(self, app: RoutedApp) -> None:
        for hostname in app.route.hostnames:
            if self._by_hostname.get(hostname) is app:
                del self._by_hostname[hostname]

    def _report_soon(self) -> None:
        wait_s = self._reported_s + _REPORT_GAP_S - self._loop.time()
        if wait_s <= 0:
            self._report()
        elif self._due is not None:
            self._due.cancel()
            self._due = self._loop.call_later(wait_s + 0.001, self._report)

    def _sample(self) -> None:
        for app in self.busy:
            app.sampled = app.requests
        self._due = self._loop.call_later(_LASTING_S, self._report)

    def _report(self) -> None:
        if self._due is not None:
            self._due.cancel()
        self._due = self._loop.call_later(control.REPORT_INTERVAL_S - _LASTING_S, self._sample)
        now_s = self._loop.time()
        elapsed_s, self._reported_s = max(now_s - self._reported_s, _REPORT_GAP_S), now_s
        demand = control.Demand(requests={}, held_s={})
        for app in self.busy:
            demand.requests[app.route.app] = app.demand(elapsed_s)
            if app.held:
                demand.held_s[app.route.app] = now_s - next(iter(app.held.values()))
        self.busy = {app for app in self.busy if app.requests}
        if self._channel is not None:
            self._channel.send(demand)
