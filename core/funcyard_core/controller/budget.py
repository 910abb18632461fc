"""A share of the controller's CPU time, so that no tenant's input can take all of it."""

import math

SHARE = 0.1  # of one core, for each app and for each host's connection
BURST_S = 0.2  # of CPU time that may be saved up


class CpuBudget:
    def __init__(self) -> None:
        self.ready_s = -math.inf  # when what was spent is made up for

    def charge(self, cpu_s: float, now_s: float) -> None:
        self.ready_s = max(self.ready_s, now_s - BURST_S / SHARE) + cpu_s / SHARE
