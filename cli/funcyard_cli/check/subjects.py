"""The apps that a command line names, each with the settings that it is to be checked with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from funcyard_cli import azure_json
from funcyard_cli.azure_json import Imported
from funcyard_cli.azure_settings import unhonoured
from funcyard_cli.check.report import AppReport
from funcyard_cli.errors import CommandError
from funcyard_cli.local import code_files, folder
from funcyard_cli.local.project import LocalApp, load_project
from funcyard_cli.projects import java
from funcyard_core.errors import AppConfigError
from funcyard_core.redaction import redact
from funcyard_core.resources import DEFAULT_PLAN, FunctionPlanSpec

_APP_FILES = {"host.json", "function_app.py", folder.SETTINGS_FILE}
# In a shell, these would lend an app packages that it does not ship.
SEARCH_PATHS = ("PYTHONPATH", "NODE_PATH")


@dataclass
class Subject:
    """One app to check. If its report already has an error, there is nothing more to find out."""

    report: AppReport
    path: Path | None = None  # the folder or zip that `publish` would be given
    manifest: LocalApp | None = None
    plan: FunctionPlanSpec = field(default_factory=FunctionPlanSpec)
    settings: dict[str, str] = field(default_factory=dict)
    settings_files: list[Path] = field(default_factory=list)
    imported: Imported = field(default_factory=Imported)

    @property
    def has_local_settings(self) -> bool:
        """Whether it has the settings of `funcyard start`, for want of those of a cluster."""
        return self.manifest is None and not self.settings_files


def find_subjects(paths: Sequence[Path], settings_files: Sequence[Path]) -> list[Subject]:
    manifests = [path for path in paths if path.is_file() and not _is_zip(path)]
    named = (app for path in paths if path not in manifests for app in _apps_at(path))
    # Each once, and as it was first spelled.
    apps: dict[Path, Path] = {}
    for path in named:
        apps.setdefault(path.resolve(), path)
    if settings_files and not apps:
        raise CommandError("--settings is for folders and zips. A manifest has its own settings.")
    if Path("-") in settings_files and len(apps) > 1:
        raise CommandError("--settings - is for one app. For several, name a file.")
    subjects = [_to_publish(path, settings_files) for path in apps.values()]
    return subjects + (_in_manifests(manifests) if manifests else [])


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and not path.is_dir()


def _apps_at(path: Path) -> list[Path]:
    return list(_apps_within(path)) or [path]


def _apps_within(root: Path) -> Iterator[Path]:
    """The topmost folders that hold an app. Those below one are its tests or its build output."""
    found: set[Path] = set()
    for place, names in code_files.walk(root):
        is_app = not _APP_FILES.isdisjoint(names) or java.is_app(place)
        if is_app and found.isdisjoint(place.parents):
            found.add(place)
            yield place
        if root in found:
            return


def _to_publish(path: Path, patterns: Sequence[Path]) -> Subject:
    own_name = path.stem if _is_zip(path) else path.resolve().name
    name = folder.app_name(path.with_suffix("") if _is_zip(path) else path)
    subject = Subject(AppReport(str(path), name), path)
    subject.settings_files = [
        Path(str(pattern).replace("{app}", own_name).replace("{path}", str(path)))
        for pattern in patterns
    ]
    try:
        if subject.settings_files:
            subject.imported = azure_json.read_settings(subject.settings_files)
            subject.settings = subject.imported.values
            subject.report.warnings += subject.imported.warnings
        else:
            written = folder.read_local_settings(path).values
            subject.settings = _with_environment(written)
            subject.report.warnings += unhonoured(written)
    except (AppConfigError, CommandError) as error:
        subject.report.errors.append(str(error))
    redact.add_settings(subject.settings | subject.imported.of_sign_in)
    return subject


def _with_environment(written: dict[str, str]) -> dict[str, str]:
    settings = {"AZURE_FUNCTIONS_ENVIRONMENT": "Development"} | folder.with_environment(written)
    kept = {name: value for name, value in settings.items() if name not in SEARCH_PATHS}
    return kept | {name: written[name] for name in SEARCH_PATHS if name in written}


def _in_manifests(paths: list[Path]) -> list[Subject]:
    """They are read together, since they may refer to each other."""
    try:
        project = load_project(paths)
    except AppConfigError as error:
        return [Subject(AppReport(" ".join(map(str, paths)), errors=[str(error)]))]
    subjects = []
    for app in project.apps.values():
        report = AppReport(str(app.source), app.name, app.spec.runtime.stack)
        report.warnings += unhonoured(app.settings)
        plan = project.plans.get(f"{app.namespace}/{app.spec.plan or DEFAULT_PLAN}")
        if plan is None and app.spec.plan not in (None, DEFAULT_PLAN):
            report.warnings.append(
                f"Its plan, {app.spec.plan}, is in none of these files. It must exist."
            )
        # A folder reaches a cluster only through `publish`. A zip could be served as it is.
        path = Path(app.spec.package.path) if app.spec.package.path else None
        built = path if path and path.is_dir() else None
        subjects.append(Subject(report, built, app, plan or FunctionPlanSpec(), app.settings))
    # Which Python `start` would take is beside the point: a check makes its own choice.
    pythons = {app.worker.python for app in project.apps.values() if app.worker} - {""}
    notes = [text for text in project.warnings if not any(python in text for python in pythons)]
    subjects[0].report.warnings += notes
    return subjects
