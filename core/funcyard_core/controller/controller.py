"""The scale controller's public face."""

from prometheus_client.registry import Collector

from funcyard_core.controller.driver import App, Driver, Instance, Plan
from funcyard_core.controller.options import Options
from funcyard_core.controller.snapshot import Snapshot


class Controller:
    collector: Collector

    def __init__(self, driver: Driver, options: Options) -> None:
        raise NotImplementedError

    def set_plan(self, plan: Plan) -> None: ...
    def remove_plan(self, key: str) -> None: ...
    def set_app(self, app: App) -> None: ...
    def remove_app(self, key: str) -> None: ...
    def set_instance(self, instance: Instance) -> None: ...
    def remove_instance(self, key: str) -> None: ...

    async def listen(self, address: str, port: int) -> int:
        raise NotImplementedError

    async def run(self) -> None:
        raise NotImplementedError

    async def snapshot(self, namespace: str | None = None, inspect: bool = False) -> Snapshot:
        raise NotImplementedError
