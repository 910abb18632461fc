"""The FrontEnds: demand comes in from each, and routes go out to all."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from funcyard_controller.context import Context
from funcyard_controller.control_server import Connection
from funcyard_controller.route_feed import RouteFeed
from funcyard_core.wire.channel import MAX_MESSAGE_BYTES, ProtocolError
from funcyard_core.wire.control import Demand, Route

# Demand is unknown for this long after a FrontEnd disconnects. That FrontEnd may still hold
# requests, and will report them when it has dialled again.
DOUBT_S = 5


class FrontEnds:
    """The connected FrontEnds, with the requests that they report for each app."""

    def __init__(self, context: Context, changed: Callable[[str], None]) -> None:
        """`changed` is told each app whose demand has changed."""
        self.requests: Counter[str] = Counter()
        self._context = context
        self._changed = changed
        self._reports: dict[Connection, dict[str, int] | None] = {}
        self._held_since_s: dict[Connection, dict[str, float]] = {}
        self._doubt_until_s = 0.0
        self._routes: dict[str, Route] = {}
        self._feeds: dict[Connection, RouteFeed] = {}
        self._unsent: set[str] = set()

    def __len__(self) -> int:
        return len(self._reports)

    @property
    def known(self) -> bool:
        """Whether `requests` is all there is, rather than a lower bound."""
        return (
            self._context.settled
            and self._context.now() >= self._doubt_until_s
            and any(report is not None for report in self._reports.values())
        )

    def held_since_s(self, key: str) -> float:
        """When the app's oldest held request arrived, or infinity."""
        times_s = (held.get(key, math.inf) for held in self._held_since_s.values())
        return min(times_s, default=math.inf)

    def admit(self, connection: Connection) -> None:
        def receive(message: Any, _: bytes) -> None:
            if not isinstance(message, Demand):
                raise ProtocolError(f"a FrontEnd may not send {type(message).__name__}")
            now_s = self._context.now()
            self._held_since_s[connection] = {key: now_s - s for key, s in message.held_s.items()}
            self._count(connection, {key: n for key, n in message.requests.items() if n > 0})

        def closed(_: object) -> None:
            self._count(connection, {})
            del self._reports[connection], self._feeds[connection]
            self._held_since_s.pop(connection, None)
            self._doubt_until_s = self._context.now() + DOUBT_S

        self._reports[connection] = None
        self._feeds[connection] = RouteFeed(self._context, connection, self._routes)
        connection.max_frame_bytes = MAX_MESSAGE_BYTES  # its Demand grows with the busy apps
        connection.closed.add_done_callback(closed)
        connection.admit(receive)

    def set_route(self, key: str, route: Route | None) -> None:
        if self._routes.get(key) != route:
            self._unsent.add(key)
            if route is None:
                del self._routes[key]
            else:
                self._routes[key] = route

    def send_routes(self) -> None:
        if self._unsent:
            for feed in self._feeds.values():
                feed.send(self._unsent)
            self._unsent.clear()

    def _count(self, connection: Connection, report: dict[str, int]) -> None:
        """Replace one FrontEnd's counts in the totals."""
        before, self._reports[connection] = self._reports[connection] or {}, report
        for key in before | report:
            if change := report.get(key, 0) - before.get(key, 0):
                self.requests[key] += change
                if not self.requests[key]:
                    del self.requests[key]
                self._changed(key)
