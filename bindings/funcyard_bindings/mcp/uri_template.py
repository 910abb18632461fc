"""A resource's URI, whose `{parameters}` make it a template for many URIs."""

import re

from funcyard_core.errors import AppConfigError

_PARAMETER = re.compile(r"\{([^{}]+)\}")
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:", re.IGNORECASE)


class UriTemplate:
    """A URI with any number of parameters. It matches in any case, as on Azure.

    A parameter takes one or more characters up to the next `/`, `?` or `#`. Directly after `?` or
    `&` it runs to the next `&` or `#` instead. Where there is a choice, earlier parameters take
    more: `{name}.{type}` reads `a.b.c` as `a.b` and `c`.
    """

    def __init__(self, text: str) -> None:
        parts = _PARAMETER.split(text)
        literals = parts[::2]
        self.names = parts[1::2]
        if fault := _fault(literals, self.names):
            raise AppConfigError(f"The mcpResourceTrigger binding's uri {fault}")
        self.shape = "{}".join(literals).lower()
        """Equal for two templates that match the same URIs."""
        self._reversed = _reversed_pattern(literals)

    def match(self, uri: str) -> dict[str, str] | None:
        """The parameters' values, with their percent escapes left in, or None."""
        if (found := self._reversed.match(uri[::-1])) is None:
            return None
        values = (value[::-1] for value in reversed(found.groups()))
        return dict(zip(self.names, values, strict=True))


def _reversed_pattern(literals: list[str]) -> re.Pattern[str]:
    """A pattern for the URI read backwards, which takes time in proportion to the URI's length.

    The plain pattern would try every way to share a long URI among the parameters before it
    failed. Read backwards, each parameter can stop at the first place where the literal before it
    fits, and an atomic group keeps that choice from being tried again.
    """
    *leading, last = literals
    pattern = re.escape(last[::-1])
    for index, literal in reversed(list(enumerate(leading))):
        allowed = "[^&#]" if literal.endswith(("?", "&")) else "[^/?#]"
        step = f"({allowed}+?){re.escape(literal[::-1])}"
        pattern += f"(?>{step})" if index else step
    return re.compile(rf"{pattern}\Z", re.IGNORECASE)


def _fault(literals: list[str], names: list[str]) -> str:
    if any("{" in literal or "}" in literal for literal in literals):
        return "has an empty or unmatched brace. Write a parameter as {name}."
    if not _SCHEME.match("x".join(literals)):
        return "has no scheme. Write it in full, such as file://readme.md."
    if not all(literals[1:-1]):
        return "has two parameters with nothing between them. Separate them, as in {a}/{b}."
    if any(re.search(r"[/#?&\s]", name) for name in names):
        return "has a parameter with a space, /, #, ? or & in it. Write a plain {name}."
    if len({name.lower() for name in names}) < len(names):
        return "has two parameters with one name. Rename one."
    return ""
