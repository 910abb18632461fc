"""Durations that were counted by bucket on a hot path, in the form that Prometheus wants."""

from collections.abc import Sequence
from itertools import accumulate

from funcyard_core.wire.control import LATENCY_BUCKETS_S

_BOUNDS = (*map(str, LATENCY_BUCKETS_S), "+Inf")


def cumulative_buckets(counts: Sequence[int]) -> list[tuple[str, float]]:
    return list(zip(_BOUNDS, accumulate(counts), strict=True))
