"""Installs what requirements.txt asks for and the app lacks, once for all workers."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig

from funcyard_worker import logs
from funcyard_worker.distributions import find_tool
from funcyard_worker.errors import DependenciesMissing
from funcyard_worker.requirements import Requirements, without_options

_REMEDY = (
    "Correct requirements.txt, set PIP_INDEX_URL to an index that can be reached, or put the "
    "packages in .python_packages, as `funcyard publish` does."
)
_PIN = re.compile(r"[A-Za-z0-9][\w.-]*\s*[=<>~!][^@]*")

_CAUSE_MARKS = ("\u00d7 ", "\u2570\u2500> ")


def install(
    wanted: Requirements, missing: list[str], app_directory: str, dependencies_directory: str
) -> str:
    """Install the missing packages, and return their folder. Raises DependenciesMissing."""
    # The new folder comes first on the path, so any package that pip adds to it as a dependency
    # must have the version that requirements.txt asks for.
    others = [without_options(line) for line in wanted.lines if line not in missing]
    constraints = [*wanted.constraints, *filter(_PIN.fullmatch, others)]
    local = [line for line in missing if _is_local(line)]
    facts = (sys.implementation.cache_tag, sysconfig.get_platform(), wanted.options, missing)
    identity = repr((facts, constraints, [_last_change(line) for line in local]))
    target = os.path.join(
        dependencies_directory, hashlib.sha256(identity.encode()).hexdigest()[:16]
    )
    packages = os.path.join(target, "site-packages")
    if os.path.isdir(packages):
        return packages
    names = _redact(", ".join(without_options(line) for line in missing))
    try:
        os.makedirs(target, exist_ok=True)
        with open(os.path.join(target, "lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not os.path.isdir(packages):
                logs.emit(logs.INFORMATION, f"Installing from requirements.txt: {names}")
                _run_pip(wanted.options, missing, constraints, app_directory, packages)
    except (OSError, DependenciesMissing) as error:
        raise DependenciesMissing(
            f"requirements.txt asks for {names}, which the app lacks and pip could not install: "
            f"{_redact(str(error))} {_REMEDY}"
        ) from None
    return packages


def _is_local(line: str) -> bool:
    return line.startswith(".") and os.path.exists(line)


def _last_change(path: str) -> float:
    files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    return max(os.lstat(file).st_mtime for file in [path, *files])


def _run_pip(
    options: list[str], lines: list[str], constraints: list[str], app_directory: str, packages: str
) -> None:
    # This script runs its own copy of pip under any interpreter.
    runner = find_tool("pip", "__pip-runner__.py")
    work = os.path.join(os.path.dirname(packages), "work")
    shutil.rmtree(work, ignore_errors=True)  # a worker may have been killed half way
    os.makedirs(work, mode=0o700)

    def copied(index: int, line: str) -> str:
        if not (_is_local(line) and os.path.isdir(line)):
            return line
        # pip builds a project in its folder, which is the user's.
        ignore = shutil.ignore_patterns(".*")
        return shutil.copytree(line, os.path.join(work, f"source-{index}"), ignore=ignore)

    def listing(name: str, entries: list[str]) -> str:
        with open(os.path.join(work, name), "w", encoding="utf-8-sig") as file:
            file.write("\n".join(entries))
        return file.name

    try:
        command = [sys.executable, *([runner] if runner else ["-m", "pip"]), "install"]
        command += ["--target", f"{work}/packages", "--no-input", "--disable-pip-version-check"]
        command += ["--no-user", "--no-warn-conflicts", "--quiet"]
        command += ["-r", listing("requirements.txt", [*options, *map(copied, range(9999), lines)])]
        if any("--hash" in line for line in lines):
            command.append("--no-deps")  # such a file lists every package itself
        else:
            command += ["-c", listing("constraints.txt", constraints)]
        done = subprocess.run(
            command,
            cwd=app_directory,
            env={**os.environ, "TMPDIR": work, "PIP_REQUIRE_VIRTUALENV": "0", "PYTHONUTF8": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode:
            raise DependenciesMissing(_gist(done.stdout.replace(f"{work}/", "")))
        os.makedirs(f"{work}/packages", exist_ok=True)
        os.rename(f"{work}/packages", packages)
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _gist(output: str) -> str:
    lines = [line.strip() for line in _redact(output).splitlines() if line.strip()]
    retries = [line for line in lines if "Retrying" in line][-1:]
    # Newer pips print "error: some-code", and then the cause on lines that start with a mark.
    marked = [line for line in lines if line.lower().startswith(("error", *_CAUSE_MARKS))]
    errors = [re.sub(r"^\W+ ", "", line) for line in marked] or lines[-3:]
    return " ".join(line[:500].rstrip(".") + "." for line in retries + errors[-3:])


def _redact(text: str) -> str:
    """The text without possible credentials: a URL's user and query, and settings' values."""
    for name, value in os.environ.items():
        secret = name.startswith("PIP_") or re.search("TOKEN|PASS|SECRET|KEY|PAT$", name.upper())
        for part in [value, *re.split(r"[\s:/@?&=]+", value)] if secret else ():
            if len(part) >= 12:
                text = text.replace(part, "***")
    text = re.sub(r"://\S*@(?=[^/\s]*[/\s]|[^/\s]*$)", "://***@", text)
    return re.sub(r"(/[^\s?]*)\?\S+", r"\1?***", text)
