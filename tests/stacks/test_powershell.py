"""PowerShell apps, with no pwsh and with a worker that echoes what the host tells it."""

import json

import pytest

from funcyard_cli.build.package import Source, stage
from funcyard_cli.build.target import Target
from funcyard_cli.errors import CommandError
from funcyard_cli.output import divert
from funcyard_core.powershell import INSTALLED, requirements_file
from tests.stacks.projects import http_function, powershell_worker
from tests.support.local import write_files

MANAGED = {"host.json": {"version": "2.0", "managedDependency": {"enabled": True}}}
LISTED = {"requirements.psd1": "@{ Az = '14.*' }"}
TEMPLATE = "# A note\r\n<# and\r\nanother #>\r\n@{\r\n    # 'Az' = '14.*'\r\n}\r\n"
SYSTEM_LOG = (
    "LanguageWorkerConsoleLogSystem Log: {{ Request-Id: 1; Log-Level: {}; Log-Message: {} }}\n"
)


@pytest.fixture
def start(start_app, tmp_path):
    """Runs files as a pod gets them, with no build."""

    def start(files, **settings):
        functions = {f"{name}/function.json": http_function() for name in ("echo", "print")}
        folder = write_files(tmp_path / "files", functions | files)
        texts = {
            str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()
        }
        spec = {"runtime": {"stack": "powershell"}, "package": {"files": texts}}
        spec["scale"] = {"alwaysReadyInstances": 1, "maximumInstances": 1}
        return start_app({}, spec=spec, settings=powershell_worker(tmp_path / "worker") | settings)

    return start


@pytest.mark.parametrize("is_packed", [True, False])
def test_the_worker_downloads_modules_only_if_the_package_lacks_them(start, is_packed):
    with start(MANAGED | LISTED | ({INSTALLED: "Az 14.0.0"} if is_packed else {})) as run:
        assert run.post("/api/echo").json()["load"]["downloads"] != is_packed
    assert bool(run.find_logs("each new instance downloads them")) != is_packed


@pytest.mark.parametrize("level", ["Information", "Debug"])
def test_the_workers_trace_of_each_call_is_logged_only_for_debugging(start, level):
    with start({}, AzureFunctionsJobHost__logging__logLevel__default=level) as run:
        lines = [SYSTEM_LOG.format("Trace", "Invoking"), SYSTEM_LOG.format("Error", "It failed")]
        run.post("/api/print", "\n".join([*lines, "The app's own"]))
        run.wait_for_log("The app's own")
        assert run.find_logs("It failed")
        assert bool(run.find_logs("Log-Message: Invoking")) == (level == "Debug")


def test_trigger_metadata_has_sys(start):
    with start({}) as run:
        given = json.loads(run.post("/api/echo").json()["trigger_metadata"]["sys"]["json"])
    assert (given["MethodName"], given.keys()) == ("echo", {"MethodName", "UtcNow", "RandGuid"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_of_comments_is_no_list(tmp_path, encoding):
    (path := tmp_path / "Requirements.psd1").write_bytes(TEMPLATE.encode(encoding))
    assert requirements_file(tmp_path) is None
    path.write_bytes(TEMPLATE.replace("# 'Az'", "'Az'").encode(encoding))
    assert requirements_file(tmp_path) == path


@pytest.fixture
def warnings_of_build(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def build(files, **options):
        source = Source(write_files(tmp_path / "app", files), from_zip=False)
        with divert(warnings := [], quiet=True):
            stage(source, Target("powershell", None, "amd64"), tmp_path, **options)
        return "".join(warnings)

    return build


def test_only_a_list_that_is_to_be_installed_needs_pwsh(warnings_of_build):
    assert not warnings_of_build(MANAGED | {"requirements.psd1": TEMPLATE})
    assert not warnings_of_build(MANAGED | LISTED, install=False)
    with pytest.raises(CommandError, match=r"pwsh is not on the PATH\. Install PowerShell"):
        warnings_of_build(MANAGED | LISTED)


def test_modules_that_the_worker_would_not_find_are_warned_of(warnings_of_build):
    said = warnings_of_build(LISTED | {"host.json": {}, "modules/A/A.psm1": "#"})
    assert "does not look for modules in modules" in said
    assert 'host.json needs "managedDependency"' in said
