"""Renewing a lease for as long as its work runs."""

import asyncio
from collections.abc import Awaitable, Callable

from funcyard_bindings.delivery.running import log
from funcyard_core.errors import SourceUnavailable
from funcyard_core.service import spawn

RENEWALS_A_LEASE = 5


class Heartbeat:
    """A timer that calls `renew` several times a lease, and soon again after a failure.

    It starts when it is made, and stops at the end of its `with` block.
    """

    def __init__(
        self,
        lease_s: float,
        renew: Callable[[], Awaitable[object]],
        failed: Callable[[str], None] = log.warning,
    ) -> None:
        self._failed = failed
        self._interval_s = lease_s / RENEWALS_A_LEASE
        self._renew = renew
        self._stopped = False
        self._schedule(self._interval_s)

    def _schedule(self, delay_s: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(delay_s, lambda: spawn(self._beat()))

    async def _beat(self) -> None:
        if self._stopped:
            return
        delay_s = min(self._interval_s, 1)
        try:
            await self._renew()
            delay_s = self._interval_s
        except SourceUnavailable as error:
            self._failed(f"A lease could not be renewed, so its work may run twice. {error}")
        finally:
            if not self._stopped:
                self._schedule(delay_s)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self._timer.cancel()
