"""ASP.NET Core's route templates, as an HTTP trigger's `route` writes them."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from funcyard_core.errors import AppConfigError
from funcyard_host.aspnet.dates import is_datetime

Check = Callable[[str], object]

_TOKEN = re.compile(r"\{\{|\}\}|\{((?:\{\{|\}\}|[^{}])*)\}|.", re.DOTALL)
_PARAMETER = re.compile(r"(\*{0,2})([^:=?*/{}]+)(.*?)(\??)", re.DOTALL)
_CONSTRAINT = re.compile(r":(\w+)(?:\((.*?)\))?(?=:\w|=|$)", re.DOTALL)
_WHOLE = re.compile(r"\s*[-+]?0{0,100}[0-9]{1,19}\s*")
_DIGITS = r"(?:[0-9][0-9,]*(?:\.[0-9]*)?|\.[0-9]+)"
_DECIMAL = rf"[-+]?{_DIGITS}|{_DIGITS} *[-+]"
_FLOAT = rf"[-+]?(?:{_DIGITS}(?:e[-+]?[0-9]+)?|nan|infinity)"
_HYPHENATED = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_GUID = rf"[0-9a-f]{{32}}|{_HYPHENATED}|\{{{_HYPHENATED}\}}|\({_HYPHENATED}\)"
_FILE = re.compile(r"\.[^./][^/]*$")


def _between(low: float, high: float) -> Check:
    return lambda text: _WHOLE.fullmatch(text) and low <= int(text) <= high


def _length(low: float, high: float) -> Check:
    return lambda text: low <= len(text.encode("utf-16-le")) // 2 <= high  # as .NET counts


def _matches(pattern: str) -> Check:
    return re.compile(rf"\s*(?:{pattern})\s*", re.IGNORECASE | re.ASCII).fullmatch


_CONSTRAINTS: dict[str, Callable[..., Check]] = {
    "int": lambda: _between(-(2**31), 2**31 - 1),
    "long": lambda: _between(-(2**63), 2**63 - 1),
    "bool": lambda: _matches("true|false"),
    "datetime": lambda: is_datetime,
    "decimal": lambda: _matches(_DECIMAL),
    "double": lambda: _matches(_FLOAT),
    "float": lambda: _matches(_FLOAT),
    "guid": lambda: _matches(_GUID),
    "alpha": lambda: re.compile("[A-Za-z]*").fullmatch,
    "length": lambda low, high=None: _length(low, low if high is None else high),
    "minlength": lambda low: _length(low, float("inf")),
    "maxlength": lambda high: _length(0, high),
    "min": lambda low: _between(low, float("inf")),
    "max": lambda high: _between(-float("inf"), high),
    "range": _between,
    "required": lambda: bool,
    "file": lambda: _FILE.search,
    "nonfile": lambda: lambda text: not _FILE.search(text),
}


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    checks: tuple[Check, ...]
    default: str | None
    optional: bool
    catch_all: bool
    required: bool

    def bind(self, text: str, values: dict[str, str]) -> bool:
        if not text:
            if self.default is None:
                return (self.optional or self.catch_all) and not self.required
            text = self.default
        for check in self.checks:
            if not check(text):
                return False
        values[self.name] = text
        return True


@dataclass(frozen=True, slots=True)
class Compound:
    """A segment such as `{name}.{ext?}`. Like ASP.NET it matches from the right, in one pass."""

    parts: tuple[str | Parameter, ...]

    def bind(self, text: str, values: dict[str, str]) -> bool:
        found = self._split(self.parts, text)
        if found is None and isinstance(last := self.parts[-1], Parameter) and last.optional:
            found = None if text.endswith(".") else self._split(self.parts[:-2], text)
        return found is not None and all(part.bind(value, values) for part, value in found)

    @staticmethod
    def _split(parts: tuple[str | Parameter, ...], text: str) -> list[tuple[Parameter, str]] | None:
        lowered = "".join(char.lower()[0] for char in text)  # keeps every position
        found, end, waiting = [], len(text), None
        for part in reversed(parts):
            if isinstance(part, Parameter):
                waiting = part
                continue
            start = lowered.rfind(part, 0, max(end - (waiting is not None), 0))
            if start < 0 or (waiting is None and start + len(part) != end):
                return None
            if waiting is not None:
                found.append((waiting, text[start + len(part) : end]))
            end, waiting = start, None
        if waiting is not None:
            found.append((waiting, text[:end]))
        return found[::-1] if (end > 0) == (waiting is not None) else None


Segment = str | Parameter | Compound  # a literal is in lower case


def parse_template(route: str) -> list[Segment]:
    try:
        segments = [_segment(parts) for parts in _split_route(route)]
        if any(isinstance(s, Parameter) and s.catch_all for s in segments[:-1]):
            raise ValueError("a catch-all parameter must come last")
    except (ValueError, re.error) as error:
        raise AppConfigError(f"Its route {route!r} is not valid: {error}.") from None
    return segments


def _split_route(route: str) -> list[list[str | Parameter]]:
    segments: list[list[str | Parameter]] = [[]]
    names = set()
    for token in _TOKEN.finditer(route.strip("/")):
        parts = segments[-1]
        if token[1] is not None:
            parts.append(parameter := _parameter(token[1]))
            if parameter.name.lower() in names:
                raise ValueError(f"it names {parameter.name!r} twice")
            names.add(parameter.name.lower())
        elif token[0] == "/":
            segments.append([])
        elif token[0] in ("{", "}", "?"):
            raise ValueError(f"it has a stray {token[0]!r}")
        else:
            before = parts.pop() if parts and isinstance(parts[-1], str) else ""
            parts.append(f"{before}{token[0][0].lower()}")
    return [] if segments == [[]] else segments


def _segment(parts: list[str | Parameter]) -> Segment:
    if not parts:
        raise ValueError("it has two slashes in a row")
    if len(parts) == 1:
        return parts[0]
    for index, part in enumerate(parts):
        if isinstance(part, str):
            continue
        if part.catch_all or (index and isinstance(parts[index - 1], Parameter)):
            raise ValueError("parameters in one segment need text between them, and no `*`")
        if part.optional and (index != len(parts) - 1 or parts[index - 1] != "."):
            raise ValueError("an optional parameter must end its segment, after a dot")
    return Compound(tuple(parts))


def _parameter(text: str) -> Parameter:
    match = _PARAMETER.fullmatch(text.replace("{{", "{").replace("}}", "}"))
    if match is None:
        raise ValueError("a parameter has no name")
    stars, name, rest, optional = match.groups()
    checks, required = [], False
    while constraint := _CONSTRAINT.match(rest):
        checks.append(_check(constraint[1].lower(), constraint[2]))
        required |= constraint[1].lower() == "required"
        rest = rest[constraint.end() :]
    if rest and not rest.startswith("="):
        raise ValueError(f"{rest!r} is neither a constraint nor a default")
    default = rest[1:] if rest else None
    return Parameter(name, tuple(checks), default, bool(optional), bool(stars), required)


def _check(name: str, arguments: str | None) -> Check:
    if name == "regex" and arguments:
        pattern = re.sub(r"\(\?<(?=\w)", "(?P<", arguments.replace("[[", "[").replace("]]", "]"))
        return re.compile(pattern, re.IGNORECASE).search
    if name not in _CONSTRAINTS:
        raise ValueError(f"{name!r} is none of the constraints regex, {', '.join(_CONSTRAINTS)}")
    try:
        return _CONSTRAINTS[name](*map(int, arguments.split(",") if arguments else ()))
    except (TypeError, ValueError):
        raise ValueError(f"the constraint {name!r} has the wrong arguments") from None
