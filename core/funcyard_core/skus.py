"""The size of an instance on each of Azure's plans."""

from typing import NamedTuple

from funcyard_core.resources import FunctionPlanSpec


class Sku(NamedTuple):
    cores: int
    memory_mib: int


_PREMIUM = {"EP1": Sku(1, 3584), "EP2": Sku(2, 7168), "EP3": Sku(4, 14336)}
_CONSUMPTION = Sku(1, 1536)


def sku_of(plan: FunctionPlanSpec) -> Sku:
    return _CONSUMPTION if plan.tier == "Consumption" else _PREMIUM[plan.sku]
