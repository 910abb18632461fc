"""Reads requirements.txt far enough to tell what is missing. pip judges a line that is odd."""

import codecs
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from funcyard_worker.distributions import Distribution, canonical, requirement_class
from funcyard_worker.errors import DependenciesMissing

Installed = dict[str, Distribution]

_COMMENT = re.compile(r"(^|\s)#.*")
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[\s=]*(.+)")
_EDITABLE = re.compile(r"^(-e|--editable)[\s=]*")
_PLAIN = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(?:==\s*([\w.]+))?")
_NAMED_FILE = re.compile(r"#egg=([\w.-]+)|(?:^|/)([\w.]+)-\d[^/]*\.(?:whl|tar\.gz|zip)\b")


@dataclass
class Requirements:
    """The lines of requirements.txt and of the files that it includes."""

    lines: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)

    def missing(self, visible: Installed) -> list[str]:
        return [line for line in self.lines if not _satisfied(without_options(line), visible)]


def without_options(line: str) -> str:
    return re.split(r"\s--?[A-Za-z]", line, maxsplit=1)[0].strip()


def read(app_directory: str) -> Requirements:
    found = Requirements()
    path = os.path.join(app_directory, "requirements.txt")
    if os.path.isfile(path):
        _read_into(found, found.lines, path, set())
    return found


def _read_into(found: Requirements, lines: list[str], path: str, seen: set[str]) -> None:
    seen.add(os.path.realpath(path))
    for line in _logical_lines(path):
        include = _INCLUDE.fullmatch(line)
        if include and "://" not in line:
            other = os.path.join(os.path.dirname(path), include[2].strip("\"'"))
            if os.path.realpath(other) not in seen:
                into = found.constraints if include[1] in ("-c", "--constraint") else lines
                _read_into(found, into, other, seen)
        elif _EDITABLE.match(line) or line.startswith(("-r", "--requirement")) or line[0] != "-":
            lines.append(_EDITABLE.sub("", line))
        else:
            found.options.append(line)


def _logical_lines(path: str) -> Iterator[str]:
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise DependenciesMissing(
            f"{os.path.relpath(path)}, which lists requirements, cannot be read: {error.strerror}."
        ) from None
    # Windows PowerShell writes `pip freeze > requirements.txt` as UTF-16.
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    begun = ""
    for line in [*data.decode("utf-16" if utf16 else "utf-8-sig", "replace").splitlines(), ""]:
        line = begun + _COMMENT.sub("", line)
        begun = line[:-1] if line.endswith("\\") else ""
        if not begun and line.strip():
            yield line.strip()


def _satisfied(line: str, visible: Installed) -> bool:
    if named := _NAMED_FILE.search(line) if " @" not in line else None:
        return canonical(named[1] or named[2]) in visible
    if plain := _PLAIN.fullmatch(line):
        # Most lines are like this, and are settled without importing a parser.
        distribution = visible.get(canonical(plain[1]))
        if distribution is None or plain[2] in (None, distribution.version):
            return distribution is not None
    parse = requirement_class()
    try:
        return parse is not None and _met(parse(line), visible, "", set())
    except ValueError:
        return _installed_from(line, visible)


def _met(requirement: Any, visible: Installed, extra: str, seen: set[tuple[str, str]]) -> bool:
    if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
        return True
    name = canonical(requirement.name)
    distribution = visible.get(name)
    if distribution is None:
        return False
    if requirement.specifier and not requirement.specifier.contains(distribution.version, True):
        return False
    for wanted in requirement.extras:
        if (name, wanted) not in seen:
            seen.add((name, wanted))
            needs = re.findall(
                r"(?m)^Requires-Dist: (.*\bextra\b.*)", distribution.read("METADATA")
            )
            if not all(_met(type(requirement)(need), visible, wanted, seen) for need in needs):
                return False
    return True


def _installed_from(location: str, visible: Installed) -> bool:
    """Whether pip has recorded a folder or repository of this name as some package's source."""
    path = location.split("#")[0].rstrip("/")
    name = re.sub(r"@[^/]*$", "", path).rpartition("/")[2]
    return any(f'/{name}"' in found.read("direct_url.json") for found in visible.values())
