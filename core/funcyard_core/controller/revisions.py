"""An app's revisions: the one that serves, the one that is to, and the one before."""

import secrets
from typing import Any

import msgspec

from funcyard_core.config import Settings, integer
from funcyard_core.controller.context import Context, Setback
from funcyard_core.controller.driver import REVISION_FIELDS, App, Problem, Revision, Shape
from funcyard_core.controller.reports import clip
from funcyard_core.errors import AppConfigError
from funcyard_core.resources import FunctionAppSpec, FunctionPlanSpec, FunctionStatus, PodOptions
from funcyard_core.wire.control import MAX_BODY_BYTES, AppInfo, Assign, FunctionInfo, Package

MAX_WORKERS = 10
HTTP, TIMER, WARMUP = "httptrigger", "timertrigger", "warmuptrigger"


def trigger_type(function: FunctionInfo) -> str:
    return str(function.trigger.get("type", "")).lower()


def instance_spec(plan: FunctionPlanSpec) -> FunctionPlanSpec:
    """The part of a plan that shapes an instance: a change to its counts replaces none."""
    return FunctionPlanSpec(tier=plan.tier, sku=plan.sku, resources=plan.resources)


class Release:
    """A revision, with what the controller has worked out from it. Raises Problem."""

    def __init__(self, revision: Revision) -> None:
        self.revision = revision
        self.id = revision.id
        self.settings = Settings(revision.settings)
        self.workers = self._number("FUNCTIONS_WORKER_PROCESS_COUNT", 1, MAX_WORKERS)
        self.max_body_bytes = self._number(
            "FUNCTIONS_REQUEST_BODY_SIZE_LIMIT", MAX_BODY_BYTES, 10**18 - 1
        )
        self.setback = Setback()
        # These three are set by `fit`. Without a shape, `unfit` says why.
        self.shape: Shape | None = None
        self.fingerprint = ""
        self.unfit: Problem | None = None
        self._describe(msgspec.convert(revision.info or {}, AppInfo))

    def _number(self, name: str, default: int, highest: int) -> int:
        try:
            return integer(self.settings.get(name) or default, f"The setting {name}", 1, highest)
        except AppConfigError as error:
            raise Problem("BadConfiguration", str(error)) from None

    def set_info(self, info: AppInfo) -> None:
        self.revision = self.revision.model_copy(update={"info": msgspec.to_builtins(info)})
        self._describe(info)

    def _describe(self, info: AppInfo) -> None:
        self.info = info
        self.runnable = [f for f in info.functions if not f.disabled and not f.error]
        self.http_functions = [f.name for f in info.functions if trigger_type(f) == HTTP]
        self.broken = {f.name: f.error for f in info.functions if f.error and not f.disabled}
        self.statuses = [
            FunctionStatus(
                name=f.name,
                trigger=clip(str(f.trigger.get("type", "")), 64),
                route=f.route or None,
                methods=f.methods,
                auth_level=f.auth_level or None,
                disabled=f.disabled,
                error=f.error or None,
            )
            for f in info.functions
        ]

    def fit(self, context: Context, namespace: str, plan: FunctionPlanSpec) -> None:
        spec = self.revision.spec
        shape = Shape(
            stack=spec.runtime.stack,
            version=spec.runtime.version,
            workers=1 if spec.runtime.in_process else self.workers,
            in_process=spec.runtime.in_process,
            image=spec.package.image,
            pod=PodOptions(**{name: getattr(spec, name) for name in PodOptions.model_fields}),
            plan=instance_spec(plan),
        )
        try:
            if spec.package.stored and not context.options.stored_package_url:
                remedy = "Install the package store, or give the package by url."
                raise Problem("BadPackage", f"There is no store for `package.stored`. {remedy}")
            self.fingerprint = context.driver.fingerprint(shape, namespace)
            self.shape, self.unfit = shape, None
        except Problem as problem:
            self.shape, self.fingerprint, self.unfit = None, "", problem

    def assignment(self, context: Context, app: App, **rest: Any) -> Assign:
        spec = self.revision.spec
        source = spec.package
        package = Package(
            url=source.url or "",
            sha256=(source.sha256 or "").lower(),
            files=source.files or {},
            path=source.path or "",
        )
        if source.stored:
            digest = source.stored.lower()
            url = context.options.stored_package_url
            url = url.format(namespace=app.namespace, app=app.name, sha256=digest)
            package = Package(url=url, sha256=digest, stored=True)
        return Assign(
            namespace=app.namespace,
            app=app.name,
            revision=self.id,
            package=package,
            settings=self.revision.settings,
            enforce_keys=context.options.enforce_keys,
            cors_origins=spec.cors.allowed_origins,
            cors_credentials=spec.cors.support_credentials,
            **rest,
        )


class Revisions:
    def __init__(self, app: App) -> None:
        stored = [Release(revision) for revision in app.revisions[:2]]
        self.serving = stored[0] if stored else None
        self.previous = stored[1] if len(stored) > 1 else None
        self.candidate: Release | None = None  # the newest, until an instance has loaded it
        self.problem: Problem | None = None  # why the spec makes no revision

    @property
    def main(self) -> Release | None:
        """The revision that the app scales with."""
        return self.serving or self.candidate

    @property
    def in_use(self) -> list[Release]:
        return [release for release in (self.serving, self.candidate) if release]

    @property
    def to_store(self) -> list[Revision]:
        return [release.revision for release in (self.serving, self.previous) if release]

    def find(self, revision: str | None) -> Release | None:
        known = (self.serving, self.candidate, self.previous)
        return next((release for release in known if release and release.id == revision), None)

    def set_app(self, app: App) -> None:
        self.problem = app.problem
        if app.problem is not None:
            self.candidate = None
            return
        fields = {name: getattr(app.spec, name) for name in REVISION_FIELDS}
        spec, settings = FunctionAppSpec.model_construct(**fields), dict(app.settings)
        for release in (self.serving, self.candidate, self.previous):
            if release is not None:
                known = release.revision
                if (known.spec, known.settings, known.edition) == (spec, settings, app.edition):
                    self.candidate = None if release is self.serving else release
                    return
        # The id is on every pod's label, so it is not a digest of settings that hold passwords.
        revision = Revision(
            id=secrets.token_hex(5), spec=spec, settings=settings, edition=app.edition
        )
        try:
            self.candidate = Release(revision)
        except Problem as problem:
            self.candidate, self.problem = None, problem

    def promote(self) -> None:
        self.serving, self.previous, self.candidate = self.candidate, self.serving, None
