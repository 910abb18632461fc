"""The Toolchain of Java projects, under Maven or Gradle with Microsoft's plugin."""

import os
import re
import shutil
from pathlib import Path

from funcyard_cli.errors import CommandError
from funcyard_cli.projects.common import elements, require_program
from funcyard_cli.tools import ToolFailed, run_tool
from funcyard_core.java import version_needed

_POM = "pom.xml"
_GRADLE_BUILDS = ("build.gradle", "build.gradle.kts")
_GRADLE_SETTINGS = ("settings.gradle", "settings.gradle.kts")
_STAGING = "azure-functions"  # the plugins write an app to OUTPUT/azure-functions/NAME
_MAVEN_PLUGIN = "azure-functions-maven-plugin"
_GRADLE_PLUGIN = "com.microsoft.azure.azurefunctions"
_GRADLE_SCRIPT = Path(__file__).with_name("modules.gradle")
# Each program's wrapper, and the file without which that cannot run.
_WRAPPERS = {
    "mvn": ("mvnw", ".mvn/wrapper/maven-wrapper.properties"),
    "gradle": ("gradlew", "gradle/wrapper/gradle-wrapper.jar"),
}
_NO_TELEMETRY = "-DallowTelemetry=false"
# Extensions are for Microsoft's host, and the plugin would need Core Tools to install them.
# Gradle's plugin has no such option.
_NO_EXTENSIONS = "-Dfunctions.skipInstallExtensions=true"


def is_project(folder: Path) -> bool:
    return _has(folder, _POM, *_GRADLE_BUILDS) and not is_built(folder)


def is_app(folder: Path) -> bool:
    """Whether it is a module that Microsoft's plugin packages. That needs no host.json."""
    code = _text_of(folder, _POM, *_GRADLE_BUILDS)
    return (_MAVEN_PLUGIN in code or _GRADLE_PLUGIN in code) and (folder / "src").is_dir()


def is_built(folder: Path) -> bool:
    return any(folder.glob("*/function.json"))


def is_output(folder: Path) -> bool:
    if folder.name not in ("target", "build", "bin"):
        return False
    # A Gradle module may have no build file of its own.
    return is_project(folder.parent) or (folder.parent / "src").is_dir()


def sources(folder: Path) -> list[Path]:
    return [_root(folder)]


def by_hand(folder: Path) -> str:
    if _has(folder, _POM):
        return f"the folder that `mvn clean package` writes in target/{_STAGING}"
    return f"the folder that `gradle azureFunctionsPackage` writes in build/{_STAGING}"


def build(folder: Path, scratch: Path, *, release: bool) -> Path:
    """It cleans first, or a function whose source has gone could live on as a class."""
    folder, root = folder.resolve(), _root(folder)
    if _has(folder, _POM):
        tool, plugin, output, place = "Maven", _MAVEN_PLUGIN, "target", root
        command = [*_program(root, "mvn"), "--batch-mode", "--quiet", "-DskipTests"]
        if root != folder:
            command += ["--projects", os.path.relpath(folder, root), "--also-make"]
        command += [_NO_TELEMETRY, _NO_EXTENSIONS, "clean", "package"]
    else:
        tool, plugin, output, place = "Gradle", _GRADLE_PLUGIN, "build", folder
        command = [*_program(root, "gradle"), "--quiet", "--init-script", str(_GRADLE_SCRIPT)]
        command += [_NO_TELEMETRY, "clean", "azureFunctionsPackage"]
    try:
        run_tool(command, place, f"{tool} could not build {folder.name}:")
    except ToolFailed as failed:
        if "function extension installation" not in failed.output:
            raise
        raise CommandError(
            f"Microsoft's {tool} plugin needs Core Tools for an app with no extension bundle. Add "
            'this to host.json: "extensionBundle": {"id": '
            '"Microsoft.Azure.Functions.ExtensionBundle", "version": "[4.*, 5.0.0)"}'
        ) from None
    apps = [path.parent for path in folder.glob(f"{output}/{_STAGING}/*/host.json")]
    if len(apps) != 1:
        remedy = f"The project needs a function, and Microsoft's plugin `{plugin}` to package it."
        if staged := sorted(folder.glob(f"*/**/{output}/{_STAGING}/*/host.json")):
            modules = " or ".join(str(path.parents[3]) for path in staged)
            remedy = f"Name the folder of the app's own module: {modules}."
        raise CommandError(
            f"{tool} wrote {len(apps)} apps in {folder / output / _STAGING}, and should write "
            f"one. {remedy}"
        )
    # A copy, since the next build of a sibling module may clean this one.
    shutil.rmtree(scratch, ignore_errors=True)
    shutil.copytree(apps[0], scratch)
    return scratch


def built_for(folder: Path, project: Path | None) -> str:
    """The later of what its classes need, and what its project asks Azure for."""
    versions = [version_needed(jar) for jar in folder.glob("*.jar")]
    return str(max([*versions, _asked_of_azure(project) if project else 0]) or "")


def _asked_of_azure(project: Path) -> int:
    """The plugin's `javaVersion`, which is written as 17, "Java 17" or 1.8."""
    text = _maven_setting(project) if _has(project, _POM) else _gradle_setting(project)
    found = re.fullmatch(r"(?i:java\s*)?(?:1\.)?([0-9]{1,2})", text)
    return int(found[1]) if found else 0


def _maven_setting(project: Path) -> str:
    """A module inherits the plugin's configuration, and properties, from the POMs above it."""
    folder, root = project.resolve(), _root(project)
    folders = [folder, *(each for each in folder.parents if each.is_relative_to(root)), root]

    def nearest(name: str) -> str:
        return next((text for each in folders for text in _pom_texts(each, name)), "")

    text = nearest("javaVersion")
    return nearest(named[1]) if (named := re.fullmatch(r"\$\{(.+)\}", text)) else text


def _gradle_setting(project: Path) -> str:
    """Only a literal can be read. In Kotlin it is a call: javaVersion("17")."""
    code = _text_of(project, *_GRADLE_BUILDS)
    given = re.search(r"""^(?:(?!//).)*\bjavaVersion\s*[=(]\s*['"](.*?)['"]""", code, re.M)
    return given[1] if given else ""


def _text_of(folder: Path, *names: str) -> str:
    """Those of the files that the folder has, joined."""
    paths = (folder / name for name in names if _has(folder, name))
    return "".join(path.read_text(errors="replace") for path in paths)


def _root(folder: Path) -> Path:
    """The top of the multi-module project that the folder is in, or else the folder."""
    root = folder.resolve()
    if not _has(root, _POM):
        return next((each for each in (root, *root.parents) if _has(each, *_GRADLE_SETTINGS)), root)
    for above in root.parents:
        if any((above / module).resolve() == root for module in _pom_texts(above, "module")):
            root = above
    return root


def _program(root: Path, name: str) -> list[str]:
    """The project's wrapper, which has the version that it needs, or else the machine's own."""
    script, support = (root / each for each in _WRAPPERS[name])
    # A .gitignore often drops its support, and Windows gives it line ends that no shell can read.
    if script.is_file() and support.is_file() and b"\r\n" not in script.read_bytes():
        return ["bash", str(script)]
    require_program(name, root)
    return [name]


def _has(folder: Path, *names: str) -> bool:
    return any((folder / name).is_file() for name in names)


def _pom_texts(folder: Path, name: str) -> list[str]:
    return [(each.text or "").strip() for each in elements(folder / _POM, name)]
