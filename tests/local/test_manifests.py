import json
from pathlib import Path

import pytest

from funcyard_cli.local.project import load_project
from funcyard_core.errors import AppConfigError
from tests.support.local import resource, write_manifest

APP = """\
apiVersion: funcyard.io/v1alpha1
kind: FunctionApp
metadata: {name: orders}
spec:
  runtime: {stack: python}
  package: {files: {function_app.py: ""}}
"""
SECRET = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: s}\n"
SPEC = {"runtime": {"stack": "python"}, "package": {"path": "."}}
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def load(tmp_path, content):
    path = tmp_path / "app.yaml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_project([path])


FAULTS = {
    "a misspelt field": (
        APP + "  scale:\n    idleSecond: 1\n",
        r"app.yaml:8: spec.scale.idleSecond: .*Did you mean idleSeconds\?",
    ),
    "a misplaced field": (APP + "  idleSeconds: 1\n", r":7: spec.idleSeconds: .*indentation"),
    "a field beside spec": (APP + "scale: {}\n", r":7: scale: .*indentation"),
    "python's spelling": (APP + "  settings_from: []\n", "Did you mean settingsFrom"),
    "a number as a setting": (APP + "  settings: {N: 2}\n", r"spec.settings.N: .*quotes"),
    "text as a number": (APP + "  replicas: '2'\n", "spec.replicas: .*integer"),
    "out of range": (APP + "  scale: {idleSeconds: 0}\n", "idleSeconds: .*equal to 1"),
    "no runtime": (APP.replace("  runtime: {stack: python}\n", ""), "spec.runtime: .*required"),
    "two packages": (APP.replace("{files", "{path: x, files"), "spec.package: .*exactly one"),
    "a missing folder": (APP.replace('files: {function_app.py: ""}', "path: x"), ":6: .*relative"),
    "a bad name": (APP.replace("orders", "Orders"), ":3: metadata.name: .*lower-case"),
    "another version": (APP.replace("v1alpha1", "v2"), ":1: apiVersion: "),
    "another kind": (APP.replace("FunctionApp", "Functionapp"), ":2: kind: "),
    "a missing separator": (APP + APP, ":7: This key is repeated.*---"),
    "the same app twice": (APP + "---\n" + APP, "already has a FunctionApp"),
    "plain text as base64": (APP + SECRET + "data: {A: hunter2}", ":11: data.A: .*stringData"),
    "broken YAML": (APP + SECRET + "stringData: {A: hunter2\nB: [", ":12: .*not valid YAML"),
    "no app": (SECRET, "no FunctionApp"),
    "not a manifest": ('{"version": "2.0"}', "not a manifest"),
    "a zip": (b"PK\x03\x04\xff", "not a manifest"),
    "deep nesting": ("[" * 70 + "]" * 70, "nests deeper"),
    "a loop": ("a: &a [*a]", "nests deeper"),
    "a bomb": (ALIASES, "more than 200,000 values"),
}


@pytest.mark.parametrize("content, message", FAULTS.values(), ids=list(FAULTS))
def test_a_fault_names_file_line_and_field(tmp_path, content, message):
    with pytest.raises(AppConfigError, match=message) as caught:
        load(tmp_path, content)
    assert "app.yaml" in str(caught.value)
    assert "hunter2" not in str(caught.value)


ALIKE = {
    "BOM and CRLF": "\ufeff" + APP.replace("\n", "\r\n"),
    "UTF-16": APP.encode("utf-16"),
    "empty documents": "---\n# nothing\n---\n" + APP + "---\n",
    "an empty field": APP + "  settings:\n",
    "kubectl's output": APP + "status: {instances: 1}\n",
}


@pytest.mark.parametrize("content", ALIKE.values(), ids=list(ALIKE))
def test_a_manifest_as_people_save_it(tmp_path, content):
    assert load(tmp_path, content) == load(tmp_path, APP)


def test_a_list_in_json(tmp_path):
    items = [resource("FunctionApp", "a", spec=SPEC), resource("Namespace", "n")]
    project = load(tmp_path, json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    assert list(project.apps) == ["default/a"]
    assert "ignores the kind Namespace" in project.warnings[0]


def test_a_date_is_text(tmp_path):
    project = load(tmp_path, APP + "  settings: {SINCE: 2030-01-02}")
    assert project.apps["default/orders"].settings == {"SINCE": "2030-01-02"}


def test_settings_merge_across_files_in_order(tmp_path):
    sources = [{"configMapRef": {"name": "c"}}, {"secretRef": {"name": "s"}}]
    spec = SPEC | {"settingsFrom": sources, "settings": {"C": "own"}}
    apps = [resource("FunctionApp", "a", namespace, spec=spec) for namespace in ("one", "two")]
    config = resource("ConfigMap", "c", "one", data=dict.fromkeys("ABCD", "config"))
    secret = resource("Secret", "s", "one", data={"B": "c2VjcmV0"}, stringData={"C": "x", "D": "d"})
    paths = [write_manifest(tmp_path / "a", *apps), write_manifest(tmp_path / "b", config, secret)]
    one, two = load_project(paths).apps.values()
    assert one.settings == {"A": "config", "B": "secret", "C": "own", "D": "d"}
    assert one.spec.package.path == str(tmp_path.resolve())
    assert (one.problem, two.problem[0]) == (None, "SettingsMissing")


@pytest.mark.parametrize("name", ["scaling.yaml", "queue.yaml"])
def test_the_examples_suit_a_cluster_too(name):
    assert not load_project([Path(__file__).parents[2] / "examples" / name]).packages
