"""One connection to one instance's host, which speaks for that instance and no other."""

import asyncio
import ipaddress
import itertools
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from funcyard_controller.apps import AppState
from funcyard_controller.context import Context, describe, log
from funcyard_controller.control_server import Connection
from funcyard_controller.driver import Caller, Problem
from funcyard_controller.instance import TrackedInstance
from funcyard_controller.reports import bounded_inspection, bounded_report
from funcyard_core.addresses import check_address
from funcyard_core.reasons import Reason
from funcyard_core.wire.channel import ProtocolError
from funcyard_core.wire.control import (
    AskDrain,
    AskTimer,
    Assign,
    ChangeKey,
    DrainAnswer,
    DrainStatus,
    Endpoint,
    HostHello,
    HostReport,
    Inspect,
    Inspection,
    KeyChanged,
    Question,
    Released,
    SetKeys,
    TimerAnswer,
)

INSPECT_S = 2
MAX_KEY_CHANGES = 32
MAX_SECRET = 256


class Host:
    def __init__(
        self,
        context: Context,
        instance: TrackedInstance,
        connection: Connection,
        hello: HostHello,
        caller: Caller,
        app_of: Callable[[TrackedInstance], AppState | None],
    ) -> None:
        address = caller.address or hello.address
        # FrontEnds dial this, so it may not be a name or an address that tenants are kept from.
        ipaddress.ip_address(address)
        if not caller.address:
            check_address(address)
        secrets = hello.frontend_secret, hello.host_secret
        if not 0 < hello.port < 65536 or max(map(len, secrets)) > MAX_SECRET:
            raise ProtocolError("its hello is out of bounds")
        self.endpoint = Endpoint(
            name=instance.name,
            address=address,
            port=hello.port,
            frontend_secret=hello.frontend_secret,
            host_secret=hello.host_secret,
        )
        self.tell = connection.tell
        self.hang_up = connection.abort
        self._context = context
        self._instance = instance
        self._app_of = app_of
        self._reported = self._assigned = self._released = self._described = False
        self._keys: Mapping[str, str] | None = None
        self._key_changes = 0
        self._ids = itertools.count()
        self._inspections: dict[int, asyncio.Future[Inspection]] = {}
        connection.closed.add_done_callback(self._closed)
        connection.admit(self._receive, instance.cpu_budget)

    @property
    def awaits_app(self) -> bool:
        report = self._instance.report
        return report is not None and report.phase in _EMPTY and not self._assigned

    def assign(self, assign: Assign) -> None:
        self._assigned, self._keys = True, assign.keys
        self._instance.note_assigned()
        self.tell(assign)

    def set_keys(self, keys: dict[str, str]) -> None:
        if keys is not self._keys and not self.awaits_app:
            self._keys = keys
            self.tell(SetKeys(keys=keys))

    def release(self) -> None:
        """Let it exit, if it drains."""
        report = self._instance.report
        if report is not None and report.phase == "draining" and not self._released:
            self._released = True
            self.tell(Released())

    async def inspect(self) -> Inspection | None:
        number = next(self._ids)
        answer: asyncio.Future[Inspection] = self._context.loop.create_future()
        self._inspections[number] = answer
        self.tell(Inspect(id=number))
        try:
            async with asyncio.timeout(INSPECT_S):
                return await answer
        except TimeoutError:
            return None
        finally:
            del self._inspections[number]

    def _receive(self, message: Any, _: bytes) -> None:
        if isinstance(message, HostReport):
            # Once only, since each new description is stored and restarts the app's watches.
            self._report(
                bounded_report(replace(message, info=None) if self._described else message)
            )
        elif isinstance(message, Inspection):
            if (answer := self._inspections.get(message.id)) and not answer.done():
                answer.set_result(bounded_inspection(message))
        elif not isinstance(message, Question) or not self._reported:
            raise ProtocolError(f"a host may not send {type(message).__name__} now")
        elif isinstance(message, AskTimer):
            self.tell(TimerAnswer(id=message.id, schedule_status=self._schedule_status(message)))
        elif isinstance(message, AskDrain):
            self.tell(DrainAnswer(id=message.id, status=self._drain_status(message)))
        elif self._key_changes >= MAX_KEY_CHANGES:
            self.tell(KeyChanged(id=message.id, error="Too many key changes at once. Try again."))
        else:
            self._key_changes += 1
            self._context.spawn(self._answer(message))

    def _report(self, report: HostReport) -> None:
        instance = self._instance
        if not self._reported:
            # Only now is it the instance's host, so that the instance's report is always its own.
            self._reported = True
            if instance.host is not None:
                instance.host.hang_up("the host has connected again")
            instance.host = self
            had_app = report.revision or (instance.report and instance.report.phase not in _EMPTY)
            if report.phase in _EMPTY and had_app:
                instance.restarts += 1
        if report.phase == "draining":
            instance.leave()
        if report.info is not None:
            self._described, instance.info = True, report.info
        instance.hear(report)

    def _schedule_status(self, question: AskTimer) -> dict[str, str] | None:
        app = self._app_of(self._instance)
        timer = app.timers.timers.get(question.function) if app else None
        return timer.schedule_status() if timer else None

    def _drain_status(self, question: AskDrain) -> DrainStatus | None:
        if (app := self._app_of(self._instance)) is None:
            return None
        if question.resume:
            app.drains.resume(self._context.now())
        return app.drains.status(self._context.now())

    async def _answer(self, change: ChangeKey) -> None:
        error = ""
        try:
            if (app := self._app_of(self._instance)) is None:
                raise Problem(Reason.NO_APP, "This instance has no app.")
            await app.keyring.change(change.name, change.value)
        except Problem as problem:
            error = problem.message
        except Exception as other:
            log.warning("Could not change a key for %s: %s", self._instance.key, describe(other))
            error = "The key could not be stored. Try again."
        finally:
            self._key_changes -= 1
        self.tell(KeyChanged(id=change.id, error=error))

    def _closed(self, _: object) -> None:
        if self._instance.host is self:
            self._instance.disconnected()


_EMPTY = ("starting", "placeholder")
