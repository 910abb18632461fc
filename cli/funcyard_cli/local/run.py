"""`funcyard start`: the controller and a FrontEnd, with files in place of an API server."""

import asyncio
import contextlib
import logging
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from funcyard_cli.local import azurite, listeners
from funcyard_cli.local.answers import Answers
from funcyard_cli.local.builds import Builds
from funcyard_cli.local.console import Console
from funcyard_cli.local.debugging import add_debuggers, keep_inspector_from_helpers
from funcyard_cli.local.driver import ProcessDriver
from funcyard_cli.local.powershell.roots import provide_modules
from funcyard_cli.local.processes import Children
from funcyard_cli.local.project import LocalApp, Project, add_sign_in, load_project
from funcyard_cli.local.runs import serve_run
from funcyard_cli.local.state import AppState
from funcyard_cli.local.state_service import StateProcess, take_database_url
from funcyard_cli.sign_in.auth_file import AuthFile
from funcyard_controller.controller import Controller
from funcyard_controller.driver import Caller, FunctionApp, Plan, Problem
from funcyard_controller.options import Options
from funcyard_core.errors import AppConfigError
from funcyard_core.resources import FunctionAppStatus
from funcyard_core.service import spawn

log = logging.getLogger("funcyard.local")

DEFAULT_PORT = 7071
DRAIN_S = 10
# A host gives its calls 2 s to heed their cancellation, and then its workers 5 s to exit.
_STOP_S = 10


@dataclass(frozen=True)
class StartOptions:
    paths: Sequence[Path]
    address: str
    port: int | None
    enable_auth: bool
    reload: bool
    as_json: bool
    verbose: bool
    auth_file: AuthFile | None = None
    certificate: str = ""  # in PEM, with its key. With one, the port serves HTTPS
    build: bool = True  # whether to build .NET and Java projects
    signal_echo_s: float = 0  # a signal this soon after the first is not a second Ctrl-C

    def load(self) -> Project:
        project = load_project(self.paths)
        if self.auth_file:
            add_sign_in(project, self.auth_file)
        return project

    def console(self) -> Console:
        return Console(self.as_json, self.verbose)

    async def abandoned(self) -> None:
        """Returns if the run should stop although no signal has come."""
        await asyncio.Future()


def start(options: StartOptions) -> None:
    enforce_keys = not listeners.is_loopback(options.address) or options.enable_auth
    database_url = take_database_url()
    keep_inspector_from_helpers()

    async def serve() -> None:
        run = LocalRun(options, sockets, cluster_sockets, children, enforce_keys, database_url)
        await run.serve(project, load)

    def load() -> Project:
        project = options.load()
        add_debuggers(project)
        if options.build:
            builds.provide(project)
        provide_modules(project, children.directory / "powershell")
        return project

    with contextlib.closing(Children()) as children:
        builds = Builds(children.directory / "builds")
        project = load()
        port = (project.port or DEFAULT_PORT) if options.port is None else options.port
        sockets = listeners.listen(options.address, port)
        cluster_sockets = listeners.listen_for_apps(port)
        asyncio.run(serve())


class LocalRun:
    def __init__(
        self,
        options: StartOptions,
        sockets: list[socket.socket],
        cluster_sockets: list[socket.socket],
        children: Children,
        enforce_keys: bool,
        database_url: str,
    ) -> None:
        self._options = options
        self._sockets = {"FUNCYARD_LISTEN_FD": sockets, "FUNCYARD_CLUSTER_FD": cluster_sockets}
        self._children = children
        self._enforce_keys = enforce_keys
        self._port: int = sockets[0].getsockname()[1]
        specific = options.address not in (listeners.LOOPBACK, "0.0.0.0", "::")
        host = options.address if specific else "localhost"
        authority = f"[{host}]:{self._port}" if ":" in host else f"{host}:{self._port}"
        self._url = self._commands_url = f"http://{authority}"
        if options.certificate:
            # funcyard's other commands need not trust the certificate: they get a plain port.
            plain = listeners.listen("127.0.0.1", 0)
            self._sockets |= {"FUNCYARD_HTTPS_FD": sockets, "FUNCYARD_LISTEN_FD": plain}
            self._url = f"https://{authority}"
            self._commands_url = f"http://127.0.0.1:{plain[0].getsockname()[1]}"
        self._signalled_s: float | None = None
        self._stop, self._abort = asyncio.Event(), asyncio.Event()
        self._console = options.console()
        self._console.enforce_keys = enforce_keys
        self._driver = ProcessDriver(children, self._console)
        self._state = StateProcess(children, database_url, self._console.show_lines)
        self._driver.state_address = self._state.address
        self._controller = self._driver.fleet = Controller(
            self._driver,
            Options(
                url_port=self._port,
                service_suffix=f".svc.{listeners.LOOPBACK}",
                service_port=cluster_sockets[0].getsockname()[1],
                enforce_keys=enforce_keys,
                lone_app_takes_any_host=True,
                lone_url=self._url,
                instances_outlive_controller=False,
                allows_debugging=True,
            ),
        )
        self._project = Project()
        self._generation = 0
        self._created_s: dict[str, float] = {}
        self._storage: tuple[azurite.Azurite, asyncio.Task[None]] | None = None

    async def serve(self, project: Project, load: Callable[[], Project]) -> None:
        """`load` reads the project again, after an edit."""
        logging.basicConfig(handlers=[self._console], level=logging.WARNING, format="%(message)s")
        logging.getLogger("funcyard").setLevel("DEBUG" if self._options.verbose else "INFO")
        logging.getLogger("funcyard.config").disabled = True  # hosts log the same warnings
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, self._interrupted)
        port = await self._controller.listen("127.0.0.1", 0)
        self._driver.controller_address = f"127.0.0.1:{port}"
        answers = Answers(
            self._controller,
            self._driver,
            lambda: self._project.apps,
            self._commands_url,
            self._enforce_keys,
        )
        await serve_run(self._children.directory, self._port, answers)
        log.info("Listening on %s", self._url, extra={"fields": {"port": self._port}})
        self._apply(project)
        controller = asyncio.create_task(self._controller.run())
        frontend = spawn(self._run_frontend())
        watcher = spawn(self._reload_on_edit(load))
        await _first(controller, self._stop.wait(), self._options.abandoned(), timeout_s=None)
        self._stop.set()
        watcher.cancel()
        if controller.done():
            controller.result()
        logging.getLogger("funcyard.scaling").disabled = True
        log.info("Stopping once running calls have finished. Press Ctrl-C again to stop now.")
        draining = spawn(self._drain(frontend))
        if not await _first(draining, self._abort.wait(), timeout_s=DRAIN_S):
            log.warning("Cancelling the calls that are still running after %g s.", DRAIN_S)
            self._driver.hurry.set()
            await _first(draining, self._abort.wait(), timeout_s=_STOP_S)
        # The state service and Azurite stop last, since draining calls may use them.
        await _first(self._state.stop(), self._abort.wait(), timeout_s=_STOP_S)
        if self._storage:
            self._storage[0].stop.set()
            await _first(self._storage[1], self._abort.wait(), timeout_s=_STOP_S)
            await _first(self._storage[1], timeout_s=azurite.SAVE_S)
        self._console.show_stopped()
        # Closing the event loop cancels every task, and each task kills its child's process group.

    def _interrupted(self) -> None:
        if self._signalled_s is None:
            self._signalled_s = time.monotonic()
            self._stop.set()
        elif time.monotonic() - self._signalled_s >= self._options.signal_echo_s:
            self._abort.set()

    async def _drain(self, frontend: asyncio.Task[None]) -> None:
        await self._driver.drain()
        # No instance will serve the requests that the FrontEnd still holds, so wait only briefly.
        await asyncio.wait([frontend], timeout=1)

    async def _run_frontend(self) -> None:
        environment = self._driver.admit(Caller("frontend"), self._children.directory / "frontend")
        if self._options.certificate:
            path = self._children.directory / "frontend" / "https.pem"
            path.write_text(self._options.certificate)
            environment["FUNCYARD_HTTPS_FILE"] = str(path)
        for name, sockets in self._sockets.items():
            environment[name] = ",".join(str(each.fileno()) for each in sockets)
        await self._children.keep_running(
            [sys.executable, "-m", "funcyard_frontend"],
            # With any other domain, a web page could point a name of its own at the cluster port.
            environment | {"FUNCYARD_CLUSTER_DOMAIN": listeners.LOOPBACK},
            self._console.show_lines,
            lambda how, _: log.warning("The FrontEnd %s, and starts again.", how),
            stop=self._stop,
            pass_fds=[each.fileno() for sockets in self._sockets.values() for each in sockets],
        )

    async def _reload_on_edit(self, load: Callable[[], Project]) -> None:
        if not self._options.reload:
            return
        from funcyard_cli.local.watch import edits

        fault = None

        def watched() -> list[Path]:
            return [*self._options.paths, *self._project.packages, *self._project.dependencies]

        async for _ in edits(watched):
            try:
                self._apply(await asyncio.to_thread(load))
                if fault:
                    log.info("The files are valid again.")
                fault = None
            except (AppConfigError, OSError) as error:
                if fault != (fault := str(error)):
                    log.error("%s\nThe apps run on as they were until this is mended.", fault)

    def _apply(self, project: Project) -> None:
        """Tell the controller what has changed, as the operator does of a cluster."""
        before = self._project
        states = {key: AppState(app) for key, app in project.apps.items() if key not in before.apps}
        self._driver.states |= states
        self._state.set_apps({key: state.key for key, state in self._driver.states.items()})
        self._project = project
        self._generation += 1
        self._console.lone_url = self._url if len(project.apps) == 1 else None
        for warning in project.warnings:
            if warning not in before.warnings:
                log.warning("%s", warning)
        for key in before.apps.keys() - project.apps.keys():
            self._controller.remove_app(key)
            del self._created_s[key]
        for key in before.plans.keys() - project.plans.keys():
            self._controller.remove_plan(key)
        for key, spec in project.plans.items():
            if spec != before.plans.get(key):
                namespace, name = key.split("/")
                self._controller.set_plan(Plan(namespace, name, spec, key, self._generation))
        for key, app in project.apps.items():
            if app != before.apps.get(key):
                self._set_app(key, app, is_new=key in states)
        values = (value for app in project.apps.values() for value in app.settings.values())
        if self._storage is None and azurite.is_wanted(values):
            emulator = azurite.Azurite(self._children, self._console, project.packages)
            self._storage = (emulator, spawn(emulator.provide()))

    def _set_app(self, key: str, app: LocalApp, *, is_new: bool) -> None:
        state = self._driver.states[key]
        state.update(keys=state.stored.keys | app.keys)
        self._driver.logs[key].hide(settings=app.settings, keys=state.stored.keys)
        if not is_new:
            self._console.show_change(key)
        elif self._enforce_keys:
            fields = {"app": key, "keysFile": str(state.path)}
            log.info("Its keys are in %s", state.path, extra={"fields": fields})
        created_s = self._created_s.setdefault(key, time.time())
        self._controller.set_app(
            FunctionApp(
                app.namespace,
                app.name,
                app.spec,
                app.settings,
                uid=f"{key}/{created_s}",
                generation=self._generation,
                created_s=created_s,
                keys=state.stored.keys,
                problem=Problem(*app.problem) if app.problem else None,
                edition=app.edition,
                local_worker=app.worker,
                status=FunctionAppStatus(timers=state.stored.timers),
            )
        )


async def _first(*waits: Awaitable[object], timeout_s: float | None) -> bool:
    """Wait for the first to end. False on a timeout. The others run until the loop closes."""
    futures = [asyncio.ensure_future(wait) for wait in waits]
    done, _ = await asyncio.wait(futures, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
    return bool(done)
