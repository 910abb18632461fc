"""Managed dependencies, with the real pwsh and repositories on loopback."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import pytest

from funcyard_cli.build.files import lay_out
from funcyard_cli.build.package import Source, stage
from funcyard_cli.build.target import Target
from funcyard_cli.errors import CommandError
from funcyard_cli.local.powershell import nupkg, resolver
from funcyard_cli.output import divert
from funcyard_core.package import BadPackage
from funcyard_core.powershell import INSTALLED
from tests.stacks.projects import http_function, powershell_worker
from tests.support import powershell
from tests.support.local import funcyard, write_files
from tests.support.powershell import ModuleFeed, module_files

pytestmark = pytest.mark.toolchains

APP = {
    "host.json": {"version": "2.0", "managedDependency": {"Enabled": True}},
    "echo/function.json": http_function(),
    "echo/run.ps1": "",
}


@pytest.fixture
def public():
    with ModuleFeed() as feed:
        for version in ("1.0.0", "1.9.0", "1.10.0", "1.11.0-preview", "2.0.0"):
            feed.add("Core", version)
        feed.add("Mail", "3.0.0", {"Core": "[1.9.0, )"})
        yield feed


@pytest.fixture
def private():
    with ModuleFeed() as feed:
        yield feed


@pytest.fixture(autouse=True)
def _pwsh(public, private, tmp_path, monkeypatch):
    powershell.require_pwsh()
    for name, value in powershell.environment(tmp_path, private=private, public=public).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def build(tmp_path_factory):
    """Returns the folder that a pod would have."""

    def build(requirements, files=None, **settings):
        folder = tmp_path_factory.mktemp("build")
        app = write_files(folder / "app", APP | {"requirements.psd1": requirements} | (files or {}))
        target = Target("powershell", None, "amd64", settings)
        lay_out(stage(Source(app, from_zip=False), target, folder), folder / "pod")
        return folder / "pod"

    return build


def installed(folder):
    return (folder / INSTALLED).read_text().splitlines()


def in_pwsh(root, script):
    """With the modules that Microsoft's worker would have."""
    command = ["pwsh", "-NoProfile", "-Command", f"$env:PSModulePath = 'Modules'; {script}"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout


def test_versions_are_chosen_by_number_and_dependencies_follow(build, public, private):
    for minor in range(100, 250):  # as text, 9.249.0 comes after a page of others
        public.add("Many", f"9.{minor}.0")
        public.add("Many", f"99.{minor}.0")
    public.add("Next", "4.0.0-beta2", {"Early": "[0.1.0, )"})
    public.add("Next", "4.0.0")
    public.add("Early", "0.2.0-alpha")
    private.add("Shop", "1.0.0", {"mail": "[3.0.0, 3.0.0]"})
    pod = build("@{ Shop = '1.0'; many = '9.*'; Next = '4.0.0-beta2'; Core = '1.*' }")
    assert installed(pod) == [
        *("Core 1.10.0", "Early 0.2.0-alpha", "Mail 3.0.0", "Many 9.249.0", "Next 4.0.0-beta2"),
        "Shop 1.0.0",
    ]
    said = in_pwsh(pod, "Get-Shop; Get-Core; Get-Next")
    assert said.splitlines() == ["Shop 1.0.0", "Core 1.10.0", "Next 4.0.0-beta2"]


def test_a_dependency_that_the_lists_version_does_not_suit_gets_its_own(build):
    pod = build("@{ Core = '1.0.0'; Mail = '3.*' }")
    assert installed(pod) == ["Core 1.0.0", "Core 2.0.0", "Mail 3.0.0"]


def test_a_module_is_laid_out_as_its_author_had_it(build, public):
    files = module_files("MyTools", "1.2") | {"a b/c+d.txt": "x", "empty.txt": ""}
    public.add("mytools", "1.2.0", files=files)
    pod = build("@{ MYTOOLS = '1.*' }")
    folder = pod / "Modules/MyTools/1.2"
    assert {str(p.relative_to(folder)) for p in folder.rglob("*") if p.is_file()} == set(files)
    assert in_pwsh(pod, "Import-Module mytools; Get-MyTools") == "MyTools 1.2\n"


def test_a_list_may_be_saved_as_on_windows(build):
    lines = ["# é", "<# a", "note #>", "@{", '\t"core" = "1.9.0" # why', "\u2018Mail' = '3.*';}"]
    pod = build("\r\n".join(lines).encode("utf-16"))
    assert installed(pod) == ["Core 1.9.0", "Mail 3.0.0"]


FAULTS = {
    "no such version": ("@{ Core = '7.*' }", r"Core 7\.\* is in none of .* private, public\."),
    "no such dependency": ("@{ Odd = '1.0.0' }", r"Gone \[1.0.0, \), which Odd needs, is in none"),
    "a version that Azure refuses": ("@{\nCore = '1.9.*' }", "Line 2: '1.9.*' is not a version"),
    "a number": ("@{ Core = 1.10 }", "1.10 is not a version for Core. In quotes"),
    "a pattern": ("@{ 'Co*' = '1.*' }", "is not a module's name"),
    "code": ("@{ Core = $(New-Item ran) }", "Line 1 holds code"),
    "bad syntax": ("@{\nCore = '1.*'\ncore = '2.*' }", "Line 3 cannot be read: Duplicate keys"),
    "too many": ("@{" + ";".join(f"M{n}='1.*'" for n in range(51)) + "}", "more than 50 modules"),
    "a licence": ("@{ Terms = '1.*' }", "Terms 1.0.0: Its licence must be accepted"),
}


@pytest.mark.parametrize("requirements, message", FAULTS.values(), ids=list(FAULTS))
def test_a_fault_is_named(build, public, requirements, message):
    public.add("Odd", "1.0.0", {"Gone": "[1.0.0, )"})
    public.add("Terms", "1.0.0", nuspec="<requireLicenseAcceptance>true</requireLicenseAcceptance>")
    with pytest.raises(CommandError, match=f"^requirements.psd1: .*{message}"):
        build(requirements)


def test_a_modules_files_stay_in_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.nupkg", "w") as archive:
        archive.writestr("A.psd1", "@{}")
        archive.writestr("..%2Fout.txt", "x")
    with pytest.raises(BadPackage, match="leads out of its folder"):
        nupkg.unpack(tmp_path / "a.nupkg", "A", "1.0.0", tmp_path / "Modules")


def test_a_public_namesake_never_replaces_a_private_module(build, public, private):
    private.add("Core", "1.1.0")
    assert installed(build("@{ Core = '1.*' }")) == ["Core 1.1.0"]
    with pytest.raises(CommandError, match=r"Mail 3\.\* is in none of the repositories private\."):
        build("@{ Mail = '3.*' }", POWERSHELL_REPOSITORIES="Private")
    with pytest.raises(CommandError, match="POWERSHELL_REPOSITORIES has a name that"):
        build("@{ Core = '1.*' }", POWERSHELL_REPOSITORIES="unregistered, public")
    private.status = 401
    with pytest.raises(CommandError, match="The repository private did not answer for Core"):
        build("@{ Core = '1.*' }")
    assert public.queries == 0


def test_an_exact_version_is_asked_for_once(build, public):
    first = build("@{ Core = '1.9.0'; Mail = '3.0.0' }", POWERSHELL_REPOSITORIES="public")
    public.status = 503
    second = build("@{ Mail = '3.0.0'; Core = '1.9' }", POWERSHELL_REPOSITORIES="public")
    assert installed(first) == installed(second) == ["Core 1.9.0", "Mail 3.0.0"]


def test_a_module_that_is_long_unused_is_dropped(build, tmp_path):
    build("@{ Core = '1.0.0'; Mail = '3.*' }")
    for path in (tmp_path / "cache/funcyard/powershell").iterdir():
        os.utime(path, (0, 0))
    build("@{ Core = '1.0.0' }")
    kept = (tmp_path / "cache").glob("funcyard/powershell/*/Modules/*/*")
    assert [(path.parent.name, path.name) for path in kept] == [("Core", "1.0.0")]


def test_a_run_keeps_its_versions_for_a_day_or_while_the_repository_is_away(public, tmp_path):
    (requirements := tmp_path / "requirements.psd1").write_text("@{ Core = '2.*' }")

    def version(*, a_day_later):
        for path in (tmp_path / "cache/funcyard/powershell").glob("*.json") if a_day_later else ():
            os.utime(path, (0, path.stat().st_mtime - 90_000))
        return resolver.resolve_daily(requirements, {})[0].version

    assert version(a_day_later=False) == "2.0.0"
    public.add("Core", "2.1.0")
    assert version(a_day_later=False) == "2.0.0"
    assert version(a_day_later=True) == "2.1.0"
    public.status = 503
    with divert(warnings := [], quiet=True):
        assert version(a_day_later=True) == "2.1.0"
    assert "runs on the modules that it had before" in warnings[0]


def test_apps_share_downloads_and_their_zip(public, tmp_path):
    for name in ("one", "two"):
        own = {"requirements.psd1": "@{ Mail = '3.*' }", "Modules/Own/Own.psm1": f"# {name}"}
        done = funcyard("pack", write_files(tmp_path / name, APP | own), "--to", tmp_path / "a.zip")
        assert done.returncode == 0, done.stderr
    assert public.downloads == ["Mail 3.0.0", "Core 2.0.0"]
    assert len(list((tmp_path / "cache/funcyard/zips").iterdir())) == 1
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert archive.read("Modules/Own/Own.psm1") == b"# two"
        assert b"Core 2.0.0" in archive.read("Modules/Core/2.0.0/Core.psm1")


def test_a_module_that_the_app_also_has_is_warned_of(build):
    with divert(warnings := [], quiet=True):
        build("@{ Core = '2.*' }", {"Modules/core/core.psm1": "#"})
    assert "Both Modules and requirements.psd1 give Core" in warnings[0]


def test_start_and_check_install_them_too_and_leave_the_apps_folder_alone(start_app, tmp_path):
    own = {"Modules/Own/Own.psm1": "function Get-Own { 'own' }", "profile.ps1": "'profile'"}
    run = start_app(
        APP | own | {"requirements.psd1": "@{ Core = '1.*' }"},
        settings=powershell_worker(tmp_path / "worker"),
    )

    def seen():
        told = run.post("/api/echo").json()
        load, first = told["load"], told["first_load"]
        assert not first["downloads"] and load["directory"] == str(run.folder / "echo")
        return in_pwsh(Path(first["directory"]).parent, "Get-Core; Get-Own; ./profile.ps1")

    assert seen() == "Core 1.10.0\nown\nprofile\n"
    (run.folder / "requirements.psd1").write_text("@{ Core = '2.*' }")
    run.wait(lambda: seen().startswith("Core 2.0.0"), "the edit to count")
    assert os.listdir(run.folder / "Modules") == ["Own"]
    run.close()

    [report] = json.loads(funcyard("check", run.folder, "-o", "json").stdout)
    assert (report["errors"], report["warnings"]) == ([], [])
    (run.folder / "requirements.psd1").write_text("@{ Core = '7.*' }")
    assert "Core 7.* is in none of" in funcyard("check", run.folder).stdout
