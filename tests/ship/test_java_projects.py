"""How Maven and Gradle are run, on projects of several modules."""

import os
import shutil
import zipfile

import pytest

from funcyard_cli.check.subjects import find_subjects
from funcyard_cli.errors import CommandError
from funcyard_cli.local import code_files
from funcyard_cli.projects import java
from tests.support.local import funcyard, write_files

# A build tool that writes an app in the module `app`, whose host.json holds its command line.
TOOL = """
    #!/bin/sh
    for output in target build; do
        mkdir -p "$ROOT/app/$output/azure-functions/name"
        echo "$(basename "$0") $*" >"$ROOT/app/$output/azure-functions/name/host.json"
    done
"""
MAVEN = {"pom.xml": "<project><module>app</module></project>", "app/pom.xml": "<project/>"}
GRADLE = {"settings.gradle": "", "build.gradle": "", "app/build.gradle": ""}
MVNW = {"mvnw": TOOL, ".mvn/wrapper/maven-wrapper.properties": ""}
GRADLEW = {"gradlew": TOOL, "gradle/wrapper/gradle-wrapper.jar": ""}


@pytest.fixture
def build(tmp_path, monkeypatch):
    for tool in write_files(tmp_path / "tools", {"mvn": TOOL, "gradle": TOOL}).iterdir():
        tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "tools"), prepend=os.pathsep)
    monkeypatch.setenv("ROOT", str(tmp_path / "all"))

    def build(files, module="app"):
        folder = write_files(tmp_path / "all", files) / module
        built = java.build(folder, tmp_path / "built", release=True)
        return (built / "host.json").read_text().split()

    return build


@pytest.mark.parametrize(
    "files, program",
    [
        (MAVEN | MVNW, "mvnw"),
        (MAVEN | {"mvnw": TOOL}, "mvn"),
        (MAVEN | MVNW | {"mvnw": b"#!/bin/sh\r\n"}, "mvn"),
        (GRADLE | GRADLEW, "gradlew"),
        (GRADLE | {"gradlew": TOOL}, "gradle"),
    ],
)
def test_a_wrapper_is_used_if_it_can_run(build, files, program):
    command = build(files)
    assert command[0] == program
    assert "-DallowTelemetry=false" in command


@pytest.mark.parametrize("files", [MAVEN, GRADLE])
def test_the_top_of_a_project_is_refused_with_the_name_of_the_apps_module(build, files):
    with pytest.raises(CommandError, match=r"the app's own module: \S+/all/app\.$"):
        build(files, module=".")


def test_a_plugin_that_wants_core_tools_is_answered_with_a_bundle(build):
    failing = "echo 'Core Tools is too old to support function extension installation'; exit 1"
    with pytest.raises(CommandError, match=r'Add this to host\.json: "extensionBundle"'):
        build(GRADLE | GRADLEW | {"gradlew": failing})


def test_a_check_finds_a_module_whose_host_json_is_elsewhere(tmp_path):
    pom = "<project><artifactId>azure-functions-maven-plugin</artifactId></project>"
    copies = ("app/src/main/resources", "app/target/azure-functions/name")
    files = {"pom.xml": pom, "app/pom.xml": pom} | {f"{each}/host.json": {} for each in copies}
    [subject] = find_subjects([write_files(tmp_path, files)], [])
    assert subject.path == tmp_path / "app"


def test_a_module_inherits_its_java_version(tmp_path):
    files = {
        "pom.xml": "<p><module>apps</module><v>11</v><javaVersion>${v}</javaVersion></p>",
        "apps/pom.xml": "<p><module>one</module><v>21</v></p>",
        "apps/one/pom.xml": "<p/>",
    }
    assert java.built_for(tmp_path, write_files(tmp_path, files) / "apps/one") == "21"


@pytest.mark.parametrize(
    "name, is_source",
    [
        ("words/build/libs/words.jar", False),
        ("words/src/main/java/build/Words.java", True),
        ("app/src/main/resources/application.yml", True),
    ],
)
def test_what_a_build_writes_starts_no_other_build(tmp_path, name, is_source):
    write_files(tmp_path, GRADLE | {"words/src/main/java/A.java": ""})
    before = code_files.edition(tmp_path, java.is_output)
    write_files(tmp_path, {name: ""})
    assert (code_files.edition(tmp_path, java.is_output) != before) == is_source


# As that of Microsoft's plugin, this task depends on the app's jar alone.
APP = """
    plugins { id 'java' }
    dependencies { implementation project(':words') }
    tasks.register('azureFunctionsPackage', Copy) {
        dependsOn 'jar'
        from 'host.json'
        from { configurations.runtimeClasspath.files }
        into 'build/azure-functions/name'
    }
"""


@pytest.mark.toolchains
@pytest.mark.timeout(150)
def test_gradle_builds_the_modules_that_an_app_needs(tmp_path):
    if not shutil.which("gradle"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Gradle is not installed")
    files = {
        "settings.gradle": "include 'app', 'words'",
        "words/build.gradle": "plugins { id 'java-library' }",
        "app/build.gradle": APP,
        "app/host.json": {"version": "2.0"},
    }
    app = write_files(tmp_path / "all", files) / "app"
    options = {"GRADLE_OPTS": "-Dorg.gradle.daemon=false", "GRADLE_USER_HOME": str(tmp_path)}
    done = funcyard("pack", app, "--to", tmp_path / "app.zip", env=os.environ | options)
    assert done.returncode == 0, done.stderr
    assert "words.jar" in zipfile.ZipFile(tmp_path / "app.zip").namelist()
