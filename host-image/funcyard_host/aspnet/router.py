"""Finding the function for a path. As on Azure, the first match by function name wins."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Generic, TypeVar

from funcyard_host.aspnet.query import percent_decode
from funcyard_host.aspnet.template import Compound, Parameter, Segment

Target = TypeVar("Target")


@dataclass(slots=True)
class _Route(Generic[Target]):
    order: int
    methods: frozenset[str]
    target: Target
    variables: list[tuple[int, Parameter | Compound]]
    catch_all: tuple[int, Parameter] | None


@dataclass(slots=True)
class _Node(Generic[Target]):
    literals: dict[str, "_Node[Target]"] = field(default_factory=dict)
    variable: "_Node[Target] | None" = None
    ending: list[_Route[Target]] = field(default_factory=list)  # may match a path that ends here
    open: list[_Route[Target]] = field(default_factory=list)  # may match whatever follows


_MAX_REMEMBERED = 1024
_order = attrgetter("order")


class Router(Generic[Target]):
    """A tree of segments narrows the routes down, so their number hardly matters."""

    def __init__(self, routes: Iterable[tuple[list[Segment], frozenset[str], Target]]) -> None:
        """Earlier routes win. No methods means all."""
        self._root = _Node[Target]()
        self._without_values: dict[tuple[str, str], Target] = {}  # a cache for literal paths
        for order, (segments, methods, target) in enumerate(routes):
            self._add(_Route(order, methods, target, [], None), segments)

    def _add(self, route: _Route[Target], segments: list[Segment]) -> None:
        node = self._root
        for index, segment in enumerate(segments):
            if isinstance(segment, str):
                node = node.literals.setdefault(segment, _Node())
                continue
            if isinstance(segment, Parameter) and segment.catch_all:
                route.catch_all = (index, segment)
                node.open.append(route)
                return
            if all(isinstance(rest, Parameter) for rest in segments[index:]):
                node.ending.append(route)  # binding decides whether the rest may be absent
            route.variables.append((index, segment))
            node.variable = node.variable or _Node()
            node = node.variable
        node.ending.append(route)

    def find(self, method: str, path: str) -> tuple[Target, dict[str, str]] | None:
        if (method, path) in self._without_values:
            return self._without_values[method, path], {}
        found = self._search(method, path)
        room = len(self._without_values) < _MAX_REMEMBERED and len(path) < 256
        if found and not found[1] and room:
            self._without_values[method, path] = found[0]
        return found

    def _search(self, method: str, path: str) -> tuple[Target, dict[str, str]] | None:
        parts = split_path(path)
        candidates: list[_Route[Target]] = []
        self._collect(self._root, parts, 0, candidates)
        if len(candidates) > 1:
            candidates.sort(key=_order)
        for route in candidates:
            if route.methods and method not in route.methods:
                continue
            values: dict[str, str] = {}
            for index, variable in route.variables:
                if not variable.bind(parts[index] if index < len(parts) else "", values):
                    break
            else:
                if route.catch_all is None:
                    return route.target, values
                index, parameter = route.catch_all
                rest = "/".join(parts[index:])
                if parameter.bind(rest + "/" if rest and path[-1] == "/" else rest, values):
                    return route.target, values
        return None

    def _collect(
        self, node: _Node[Target], parts: list[str], depth: int, found: list[_Route[Target]]
    ) -> None:
        for part in parts[depth:]:
            depth += 1
            found += node.open
            literal = node.literals.get(part.lower())
            variable = node.variable if part else None
            if literal is not None and variable is not None:
                self._collect(variable, parts, depth, found)
            if (following := literal or variable) is None:
                return
            node = following
        found += node.open
        found += node.ending


def split_path(path: str) -> list[str]:
    """A path's segments as Kestrel sees them: decoded but for %2F, with dot segments resolved."""
    if "%" in path:
        path = percent_decode(path.replace("%2F", "%252F").replace("%2f", "%252f"))
    parts = path[1:].split("/")
    if not parts[-1]:
        parts.pop()
    if "/." not in path:
        return parts
    resolved: list[str] = []
    for part in parts:
        if part == "..":
            del resolved[-1:]
        elif part != ".":
            resolved.append(part)
    return resolved
