"""A blob trigger's name pattern, such as `in/{name}.{extension}`."""

import re

from funcyard_core.errors import AppConfigError

_TOKEN = re.compile(r"\{\{|\}\}|\{[^{}]+\}|[^{}]+|.")
# A monitor matches every name in a container, so a pattern must be cheap to match.
_MAX_LENGTH = 2048
_MAX_CAPTURES = 64


class BlobPattern:
    """Matches names without a regular expression, which could backtrack for hours."""

    def __init__(self, text: str) -> None:
        if len(text) > _MAX_LENGTH or text.replace("{{", "").count("{") > _MAX_CAPTURES:
            raise AppConfigError(
                f"The blobTrigger binding's path is over the limit of {_MAX_LENGTH} characters "
                f"or {_MAX_CAPTURES} captures. Shorten it."
            )
        self.text = text
        self._literals, self._captures = [""], []  # they alternate, with a literal at each end
        self._matches_all = not text
        for token in _TOKEN.findall(text):
            if token in ("{", "}"):
                raise AppConfigError(
                    "The blobTrigger binding's path has a brace without its pair. "
                    "Write {{ or }} for a brace in a blob's name."
                )
            if token in ("{{", "}}"):
                self._literals[-1] += token[0]
            elif token.startswith("{"):
                self._captures.append(token[1:-1])
                self._literals.append("")
            else:
                self._literals[-1] += token
        self.prefix = self._literals[0]

    def match(self, name: str) -> dict[str, str] | None:
        """The captures, or None if the name does not match. Earlier captures are greedy."""
        if not self._captures:
            return {} if self._matches_all or name == self.prefix else None
        start, end = len(self.prefix), len(name) - len(self._literals[-1])
        if start > end or not name.startswith(self.prefix) or not name.endswith(self._literals[-1]):
            return None
        found = {}
        for index in range(len(self._captures) - 1, 0, -1):
            literal = self._literals[index]
            if (position := name.rfind(literal, start, end)) < 0:
                return None
            found[self._captures[index]] = name[position + len(literal) : end]
            end = position
        return found | {self._captures[0]: name[start:end]}
