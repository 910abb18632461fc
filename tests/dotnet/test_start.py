"""Apps that cannot start are told why."""

import json
import os
from pathlib import Path

import pytest

from funcyard_core.dotnet import BuiltApp, read_built_app
from funcyard_core.errors import CannotRun
from tests.support import dotnet
from tests.support.local import LocalRun

pytestmark = pytest.mark.dotnet


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.chmod(0o644)
    path.write_text(text.replace(old, new))


def told(home):
    files = {"host.json": (home / "app/host.json").read_bytes()}
    settings = {"FUNCTIONS_WORKER_RUNTIME": "dotnet-isolated"}
    with LocalRun.of_app(home, files, settings=settings, ready=False) as run:
        return run.wait_for_condition("Ready", "False")


@pytest.mark.parametrize("name, version", [("plain", "10.0"), ("web", "8.0"), ("old", "6.0")])
def test_the_version_is_read_from_the_build(tmp_path, name, version):
    assert read_built_app(dotnet.published(name, tmp_path / "app")) == BuiltApp(version)


def test_an_exception_at_start_leads_the_status(start):
    with start("web", ready=False, FAIL_AT_START="no tea") as run:
        message = run.wait_for_condition("Ready", "False")["message"]
    assert "System.InvalidOperationException: no tea" in message.splitlines()[0]


def test_a_missing_runtime_is_named(tmp_path):
    app = dotnet.published("plain", tmp_path / "app")
    edit(app / "App.runtimeconfig.json", '"10.0.0"', '"99.0.0"')
    condition = told(tmp_path)
    assert condition["reason"] == "CannotRun"
    assert "99.0 runtime, which is not installed" in condition["message"]


def test_a_build_for_windows_is_named(tmp_path):
    app = dotnet.published("plain", tmp_path / "app", for_windows=True)
    assert read_built_app(app).system == "Windows"
    assert "ReadyToRun build for Windows" in told(tmp_path)["message"]


def test_an_app_for_net_framework_is_named(tmp_path):
    description = {"defaultExecutablePath": "{WorkerRoot}App.exe", "defaultWorkerPath": "App.exe"}
    (tmp_path / "worker.config.json").write_text(json.dumps({"description": description}))
    with pytest.raises(CannotRun, match=r"\.NET Framework.*net8\.0 or later"):
        read_built_app(tmp_path)


def test_an_older_app_is_told_what_it_runs_on(start):
    with start("old") as run:
        assert run.wait_for_log(r"built for \.NET 6")["level"] == "Warning"


def test_a_log_line_keeps_its_loggers_category(start, account):
    with start("web", AzureWebJobsStorage=account) as run:
        assert run.get("/api/logs").status == 204
        assert run.wait_for_log("Packed tea", function="logs")["logger"] == "Functions"


def test_a_worker_takes_no_inotify_instance(start):
    with start("web") as run:
        assert run.get("/api/hello").text == "hello"
        [pid] = run.pids("worker-0")
        descriptors = [os.path.realpath(each) for each in Path(f"/proc/{pid}/fd").iterdir()]
    assert descriptors and not [each for each in descriptors if "inotify" in each]
