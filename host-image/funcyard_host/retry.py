"""Retry policies: how often, and how soon, a failed call is run again."""

import random
from dataclasses import dataclass
from typing import Any

from funcyard_core.config import integer, lower_keys, timespan_s
from funcyard_core.errors import AppConfigError


@dataclass(frozen=True)
class RetryPolicy:
    max_retry_count: int  # -1 is endless
    minimum_s: float
    maximum_s: float

    def delay_s(self, retry: int) -> float | None:
        """The wait before this retry, counted from 1, or None if there is to be none."""
        if 0 <= self.max_retry_count < retry:
            return None
        growth = 0 if retry == 1 else 2 ** min(retry - 2, 40) * random.uniform(0.8, 1.2)
        return min(self.minimum_s * (1 + growth), self.maximum_s)


def read_retry_policy(written: Any) -> RetryPolicy | None:
    if not written:
        return None
    policy = lower_keys(written) if isinstance(written, dict) else {}
    strategy = str(policy.get("strategy")).strip().lower().replace("_", "")
    if strategy == "fixeddelay":
        names = ("delayInterval", "delayInterval")
    elif strategy == "exponentialbackoff":
        names = ("minimumInterval", "maximumInterval")
    else:
        raise AppConfigError("Its retry strategy must be fixedDelay or exponentialBackoff.")
    count = integer(policy.get("maxretrycount"), "Its retry policy's maxRetryCount", -1)
    low_s, high_s = (timespan_s(policy.get(n.lower()), f"Its retry policy's {n}") for n in names)
    if low_s > high_s:
        raise AppConfigError("Its retry policy's minimumInterval is above its maximumInterval.")
    return RetryPolicy(count, low_s, high_s)
