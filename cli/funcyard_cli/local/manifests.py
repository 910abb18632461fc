"""The resources in manifests, checked as the API server would check them."""

import base64
import difflib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from funcyard_cli.local.yaml_file import Document, read_yaml
from funcyard_core.errors import AppConfigError
from funcyard_core.resources import API_VERSION, GROUP, FunctionAppSpec, FunctionPlanSpec

DEFAULT_NAMESPACE = "default"
_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_SUBDOMAIN = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_KINDS = {
    "FunctionApp": API_VERSION,
    "FunctionPlan": API_VERSION,
    "Secret": "v1",
    "ConfigMap": "v1",
}
_NOT_TEXT = 'It must be text. Put a number or a truth value in quotes, as in "2".'

Name = tuple[str, str]  # namespace and name
Spec = TypeVar("Spec", bound=BaseModel)


@dataclass
class Manifests:
    apps: dict[Name, tuple[FunctionAppSpec, Document]] = field(default_factory=dict)
    plans: dict[Name, FunctionPlanSpec] = field(default_factory=dict)
    entries: dict[tuple[str, Name], dict[str, str]] = field(default_factory=dict)  # by kind too
    skipped: list[str] = field(default_factory=list)
    _seen: dict[tuple[str, Name], Path] = field(default_factory=dict)

    def read(self, path: Path) -> None:
        for document in read_yaml(path):
            self._add(document)

    def _add(self, document: Document) -> None:
        resource = document.value
        kind = resource.get("kind") if isinstance(resource, dict) else None
        if not isinstance(kind, str):
            raise document.error(
                (), "This is not a manifest: it has no `kind`. Name an app's folder or a manifest."
            )
        if kind == "List" and isinstance(resource.get("items"), list):
            for index in range(len(resource["items"])):
                self._add(document.child("items", index))
            return
        if kind not in _KINDS:
            if str(resource.get("apiVersion")).startswith(f"{GROUP}/"):
                raise document.error(["kind"], "It must be FunctionApp or FunctionPlan.")
            self.skipped.append(f"{document.path}: a local run ignores the kind {kind}.")
            return
        if resource.get("apiVersion") != _KINDS[kind]:
            raise document.error(["apiVersion"], f"For a {kind} it must be {_KINDS[kind]}.")
        name = _name(document, _SUBDOMAIN if _KINDS[kind] == "v1" else _LABEL)
        if (kind, name) in self._seen:
            raise document.error(
                ["metadata", "name"],
                f"{self._seen[kind, name]} already has a {kind} of this name. Rename one.",
            )
        self._seen[kind, name] = document.path
        if kind == "FunctionApp":
            self.apps[name] = (_spec(document, FunctionAppSpec), document)
        elif kind == "FunctionPlan":
            self.plans[name] = _spec(document, FunctionPlanSpec)
        else:
            self.entries[kind, name] = _entries(document, kind)


def _name(document: Document, form: re.Pattern[str]) -> Name:
    metadata = _mapping(document, "metadata")
    namespace, name = metadata.get("namespace", DEFAULT_NAMESPACE), metadata.get("name")
    for key, value, pattern in (("namespace", namespace, _LABEL), ("name", name, form)):
        if not isinstance(value, str) or not pattern.fullmatch(value):
            raise document.error(
                ["metadata", key], "It must be up to 63 lower-case letters, digits and hyphens."
            )
    return namespace, str(name)


def _mapping(document: Document, key: str) -> dict[str, Any]:
    value = document.value.get(key, {})
    if not isinstance(value, dict):
        raise document.error([key], "It must hold `name: value` pairs.")
    return value


def _refuse_others(document: Document, *known: str) -> None:
    for key in document.value:
        if key not in ("apiVersion", "kind", "metadata", *known):
            raise document.error([key], "There is no such field. Check its indentation.")


def _spec(document: Document, model: type[Spec]) -> Spec:
    _refuse_others(document, "spec", "status")
    try:
        return model.model_validate(_mapping(document, "spec"), strict=True, by_name=False)
    except ValidationError as error:
        faults = [
            str(document.error(["spec", *fault["loc"]], _explain(fault, model)))
            for fault in error.errors()[:10]
        ]
        raise AppConfigError("\n".join(faults)) from None


def _explain(fault: ErrorDetails, model: type[BaseModel]) -> str:
    if fault["type"] == "extra_forbidden":
        schema = model.model_json_schema()
        parts = (schema, *schema.get("$defs", {}).values())
        known = {name for part in parts for name in part.get("properties", ())}
        if fault["loc"][-1] in known:
            return "This field does not belong here. Check its indentation."
        near = difflib.get_close_matches(str(fault["loc"][-1]), known, n=1)
        return "There is no such field." + (f" Did you mean {near[0]}?" if near else "")
    if fault["type"] == "string_type":
        return _NOT_TEXT
    if fault["type"] == "model_type":
        return "It must hold `name: value` pairs."
    return fault["msg"].removeprefix("Value error, ") + "."


def _entries(document: Document, kind: str) -> dict[str, str]:
    secret = kind == "Secret"
    own = ("stringData", "type") if secret else ("binaryData",)
    _refuse_others(document, "data", "immutable", *own)
    entries = {}
    for section in ("data", "stringData"):
        for key, value in _mapping(document, section).items():
            if not isinstance(value, str):
                raise document.error([section, key], _NOT_TEXT)
            try:
                encoded = secret and section == "data"
                entries[key] = _decode(value) if encoded else value
            except ValueError:
                raise document.error(
                    [section, key], "It must be text in base64. Put plain text under stringData."
                ) from None
    return entries


def _decode(value: str) -> str:
    return base64.b64decode("".join(value.splitlines()), validate=True).decode()
