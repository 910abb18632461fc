"""Which of an app's instances gets a request.

The rule is the least loaded. But calls that reach an instance in one batch take a fraction of the
CPU that they would take apart, so a request may follow the one before it. Nobody knows yet how long
it will run, and a batch of slow calls would crowd one instance while others idle. So batches are
only as large as the load that the app has just shown it can carry:

- The *sustained* load is the least mean number of requests under way in each of the last three
  tenths of a second. A burst adds nothing to it, so whatever a burst brings is spread evenly.
- Only an instance that has answered in the last moment is given a batch.
- Short calls all go to one instance, up to twice the sustained load, unless some call of the app
  has lately been slow or still is.
- Other calls go to the least loaded instance, in batches of a third of its part of that load.
"""

import math
from collections import deque
from operator import attrgetter

from funcyard_frontend.link import Link

SHORT_CALL_S = 0.002  # the most that an instance needs for each; longer calls gain too little
# The most work that is put before a request for the sake of a batch: of short calls, and of others.
SHORT_BATCH_S = 0.02
LONG_BATCH_S = 0.1
LONG_BATCH_SHARE = 1 / 3
SLOW_CALL_S = 0.25
SLOW_MEMORY_S = 10
WINDOW_S = 0.1
_WINDOWS = 3
_SMOOTHING = 128  # answers; several batches, since each batch comes all at once

by_load = attrgetter("load")


class Balancer:
    def __init__(self) -> None:
        self.link: Link | None = None
        """The link that was given the latest batch."""
        self.full_load = 0.0
        """The load on `link` at which the batch ends."""
        # The time that an instance needs for each request: its busy time over its answers.
        self._service_s = 1.0
        self._slow_seen_s = -math.inf
        self._window_began_s = -math.inf
        self._call_time_s = 0.0  # of the calls answered in this window, together
        self._mean_loads = deque([0.0], maxlen=_WINDOWS)
        self._sustained = 0.0

    def answered(self, link: Link, sent_s: float, now_s: float) -> None:
        busy_since_s = link.answered_s if link.answered_s > sent_s else sent_s
        link.answered_s = now_s
        self._service_s += (now_s - busy_since_s - self._service_s) / _SMOOTHING
        self._call_time_s += (took_s := now_s - sent_s)
        if took_s > SLOW_CALL_S:
            self._slow_seen_s = now_s

    def begin_batch(self, links: list[Link], now_s: float) -> Link:
        if len(links) == 1:
            self.link, self.full_load = links[0], math.inf
            return links[0]
        if now_s - self._window_began_s >= WINDOW_S:
            self._end_window(links, now_s)
        link, service_s = self.link, self._service_s
        if service_s < SHORT_CALL_S and now_s - self._slow_seen_s > SLOW_MEMORY_S:
            self.full_load = min(2 * self._sustained, SHORT_BATCH_S / service_s)
            answering = link is not None and now_s - link.answered_s < SHORT_BATCH_S
            if link is not None and answering and link.usable and link.load < self.full_load:
                return link
        link = self.link = min(links, key=by_load)
        self.full_load = link.load
        if now_s - link.answered_s < LONG_BATCH_S:
            share = self._sustained / len(links) * LONG_BATCH_SHARE
            self.full_load += min(share, LONG_BATCH_S / service_s)
        return link

    def _end_window(self, links: list[Link], now_s: float) -> None:
        elapsed_s = now_s - self._window_began_s
        # A window ends only with a request, so a long one means that the traffic has paused.
        paused = elapsed_s > 2 * WINDOW_S
        self._mean_loads.append(0 if paused else self._call_time_s / elapsed_s)
        self._sustained = min(self._mean_loads)
        self._window_began_s, self._call_time_s = now_s, 0
        if any(link.longest_call_s(now_s) > SLOW_CALL_S for link in links):
            self._slow_seen_s = now_s
