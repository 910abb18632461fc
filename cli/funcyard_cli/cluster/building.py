"""The package that a publish uploads: built for this cluster, or packed earlier and fit for it."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from funcyard_cli.azure_json import Imported
from funcyard_cli.build.label import Label
from funcyard_cli.build.package import Package, Source, build
from funcyard_cli.build.steering import build_settings
from funcyard_cli.build.target import Target
from funcyard_cli.cluster.changes import ARCHITECTURE_LABEL, Changes, Request, choose_runtime
from funcyard_cli.cluster.client import Cluster, Object
from funcyard_cli.cluster.settings import Effective, warn_of_kept_version
from funcyard_cli.cluster.upload import architectures
from funcyard_cli.errors import CommandError
from funcyard_cli.output import warning
from funcyard_cli.progress import say
from funcyard_cli.runtime_version import asked_version


async def provide_package(
    cluster: Cluster,
    source: Source,
    spec: Object,
    changes: Changes,
    imported: Imported,
    effective: Effective,
    scratch: Path,
) -> Package:
    """Adds the package, its runtime and the nodes that it needs to `changes`."""
    request, present = changes.request, await architectures(cluster)
    given = request.settings_given(imported.values)
    stack = request.stack or source.stack(given)
    if source.packed:
        request = as_packed(request, source.packed.label, present)
    asked = (
        None if request.version else asked_version(request.settings_given(imported.in_spec), stack)
    )
    with _interruptible():
        source = source.compiled(stack, scratch, allowed=request.build)
    built_for, offered = source.built_for(stack), await cluster.installation()
    changes.runtime = choose_runtime(request, stack, spec, offered, asked, built_for)
    if source.packed and not changes.request.version:
        warn_of_kept_version(request, imported, changes.runtime)
    elif request.settings_files and not (
        spec or request.version or asked or built_for or stack == "custom"
    ):
        say(
            f"No setting names its version, so the app gets {stack} {changes.runtime['version']}. "
            "`az functionapp config show` gives the one on Azure, for --runtime-version."
        )
    pinned = changes.applied_to(spec).get("nodeSelector", {}).get(ARCHITECTURE_LABEL)
    architecture = request.architecture or pinned or next(iter(present), None)
    if architecture not in ("amd64", "arm64"):
        raise CommandError("Packages are built for amd64 or arm64 nodes. Pick one with --arch.")
    if package := source.packed:
        say(f"{request.path} was made by `funcyard pack`, and is published as it is.")
    else:
        settings = build_settings(source.folder, given, effective.values) if request.build else {}
        if request.build and not effective.complete and stack in ("python", "node", "powershell"):
            warning(
                "Not all of the app's settings can be read. If one names a private index, give "
                "it as an environment variable too, or the build will not use it."
            )
        own_image = bool(request.worker_image) or (
            "image" in changes.runtime and not request.remove_worker_image
        )
        version = changes.runtime.get("version")
        target = Target(stack, version, architecture, settings, own_image=own_image)
        with _interruptible():
            private = [*request.settings_files, *filter(None, [request.auth_file])]
            package = build(source, target, scratch, install=request.build, private=private)
    changes.digest = package.digest
    native = package.label.architecture is not None
    if architecture != pinned and (pinned or (native and present != [architecture])):
        say(f"The package is for {architecture}, so the app will run only on such nodes.")
        changes.node_selector = {ARCHITECTURE_LABEL: architecture}
    return package


def as_packed(request: Request, label: Label, present: list[str]) -> Request:
    """The request with the version and architecture that its package was built for."""
    for option, asked, built in (
        ("--stack", request.stack, label.stack),
        ("--runtime-version", request.version, label.version),
        ("--arch", request.architecture, label.architecture),
    ):
        if asked and built and asked != built:
            raise CommandError(
                f"{request.path} was packed for {built}, not {asked}. Leave out {option}, or pack "
                f"it again with {option} {asked}."
            )
    if label.architecture and not request.architecture and label.architecture not in present:
        raise CommandError(
            f"{request.path} holds native code for {label.architecture}, and the cluster's nodes "
            f"are {' and '.join(present) or 'unknown'}. Pack it again with --arch, or pass --arch "
            f"{label.architecture} if such nodes will come."
        )
    return replace(
        request,
        version=label.version or request.version,
        architecture=label.architecture or request.architecture,
    )


@contextmanager
def _interruptible() -> Iterator[None]:
    """Let Ctrl-C interrupt a long step with no `await`. asyncio would only cancel its task."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
