"""Reading YAML as kubectl does, remembering the line of each field."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from funcyard_core.config import MAX_DEPTH, MAX_FILE_BYTES
from funcyard_core.errors import AppConfigError

# Counted with aliases expanded, which can make a small file stand for a huge one.
MAX_VALUES = 200_000


class _Loader(yaml.SafeLoader):
    pass


# Kubernetes has no dates: such values are text.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


@dataclass(frozen=True)
class Document:
    path: Path
    node: yaml.Node
    value: Any

    def child(self, *steps: str | int) -> "Document":
        value = self.value
        for step in steps:
            value = value[step]
        return Document(self.path, self._find(steps)[1], value)

    def error(self, steps: Sequence[str | int], text: str) -> AppConfigError:
        """An error that names the file, line and field."""
        field = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps).lstrip(".")
        line = self._find(steps)[0].start_mark.line + 1
        return AppConfigError(f"{self.path}:{line}: {field + ': ' if field else ''}{text}")

    def _find(self, steps: Sequence[str | int]) -> tuple[yaml.Node, yaml.Node]:
        """The key and value of the field, or of its nearest parent that is there."""
        found = (self.node, self.node)
        for step in steps:
            node = found[1]
            if isinstance(node, yaml.MappingNode):
                found = next((pair for pair in node.value if pair[0].value == step), found)
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                found = (node.value[step], node.value[step])
        return found


def read_yaml(path: Path) -> list[Document]:
    documents = []
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise AppConfigError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
        loader = _Loader(path.read_bytes())
        while loader.check_node() and (node := loader.get_node()):
            _check(path, node)
            if (value := loader.construct_document(node)) is not None:
                documents.append(Document(path, node, _without_nulls(value)))
    except OSError as error:
        raise AppConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        # The parser's full text quotes the file, which may hold secrets.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise AppConfigError(f"{path}:{line}: This is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise AppConfigError(f"{path} is not a manifest in UTF-8 text. Save it as UTF-8.") from None
    except ValueError:
        raise AppConfigError(f"{path} has a number that cannot be read. Quote it.") from None
    except RecursionError:
        raise AppConfigError(f"{path} nests deeper than {MAX_DEPTH} levels.") from None
    return documents


def _check(path: Path, root: yaml.Node) -> None:
    """Refuse what is too large, and a repeated key, of which the parser would keep the last."""
    pending, count = [(root, 0)], 0
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise RecursionError
        children = [] if isinstance(node, yaml.ScalarNode) else node.value
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key, _ in children:
                if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                    raise AppConfigError(
                        f"{path}:{key.start_mark.line + 1}: This key is repeated, or is not text. "
                        "Two resources in one file need a line of --- between them."
                    )
                seen.add(key.value)
            children = [value for _, value in children]
        if (count := count + len(children)) > MAX_VALUES:
            raise AppConfigError(f"{path} holds more than {MAX_VALUES:,} values.")
        pending += ((child, depth + 1) for child in children)


def _without_nulls(value: Any) -> Any:
    """Kubernetes takes a null field as absent."""
    if isinstance(value, dict):
        return {str(key): _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
