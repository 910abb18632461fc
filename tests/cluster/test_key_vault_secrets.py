"""Key Vault references on a cluster, with a stand-in for the vault beside the tests."""

import base64
import gzip
import json
import uuid

import pytest

from tests.support.cluster import name_of, wait
from tests.support.key_vault import KeyVault
from tests.support.local import resource

SOURCE = """
import logging
import os
import azure.functions as func

app = func.FunctionApp(http_auth_level=func.AuthLevel.ANONYMOUS)

@app.route("%DOOR%")
def word(req):
    logging.info("the word is %s", os.environ["WORD"])
    return os.environ["WORD"]

@app.queue_trigger("message", os.environ["JOBS"], "Storage")
def job(message):
    pass
"""


@pytest.fixture
def vault(cluster, tmp_path):
    """The monitors trust its certificate while the test lasts."""

    def patch(volume, variable, mount):
        container = {"name": "monitor", "env": [variable], "volumeMounts": [mount]}
        body = {"spec": {"template": {"spec": {"volumes": [volume], "containers": [container]}}}}
        cluster.system.kubectl("patch", "deployment/funcyard-monitor", "-p", json.dumps(body))
        cluster.wait_rolled_out("monitor")

    name, path, delete = "test-vault", "/run/test-vault", {"$patch": "delete"}
    with KeyVault.in_thread(tmp_path, cluster.own_address) as vault:
        trusted = {"ca.pem": (tmp_path / "ca.pem").read_text()}
        cluster.system.apply(resource("ConfigMap", name, data=trusted))
        try:
            patch(
                {"name": name, "configMap": {"name": name}},
                {"name": "SSL_CERT_FILE", "value": f"{path}/ca.pem"},
                {"name": name, "mountPath": path},
            )
            yield vault
        finally:
            parts = {"name": name}, {"name": "SSL_CERT_FILE"}, {"mountPath": path}
            patch(*(part | delete for part in parts))
            cluster.system.delete("ConfigMap", name)


def everything_in(namespace):
    """Its objects, its Secrets' contents and its pods' logs."""
    for kind in ("FunctionApp", "Pod", "Event", "ConfigMap", "Service", "Lease", "Secret"):
        yield json.dumps(namespace.list(kind))
    for secret in namespace.list("Secret"):
        for key, text in secret.get("data", {}).items():
            data = base64.b64decode(text)
            yield repr(gzip.decompress(data) if key.endswith(".gz") else data)
    for pod in namespace.list("Pod"):
        if "deletionTimestamp" not in pod["metadata"]:
            for container in pod["spec"]["containers"] + pod["spec"].get("initContainers", []):
                yield namespace.logs(name_of(pod), container["name"])


@pytest.mark.disruptive
def test_values_reach_the_app_and_no_object_or_log(cluster, vault, namespace, storage):
    names = ("WORD", "DOOR", "JOBS")
    values = {name: f"plain-{uuid.uuid4().hex[:10]}" for name in names}
    values["Storage"] = storage.connection_string
    for name, value in values.items():
        vault.set(name, value)
    settings = vault.sign_in | {name: vault.reference(name) for name in values}
    settings["FUNCYARD_KEY_VAULT_POLL_SECONDS"] = "1"
    namespace.plan()
    scale = {"preWarmedInstances": 0}  # or the instance that is left may never have logged a call
    app = namespace.app(files={"function_app.py": SOURCE}, settings=settings, scale=scale)
    app.wait_ready()
    revision, path = app.status["revision"], f"/api/{values['DOOR']}"
    assert app.get(path).text == values["WORD"]

    def has_rotated():
        reply = app.get(path)
        assert reply.status == 200
        return reply.text == rotated

    def everything():
        texts = (*everything_in(namespace), *everything_in(cluster.system))
        text = "\n".join((*texts, json.dumps(cluster.snapshot())))
        return "the word is [hidden: WORD]" in text and text

    vault.set("WORD", rotated := f"plain-{uuid.uuid4().hex[:10]}")
    wait(has_rotated, "the rotated value")
    app.wait_for_instances(1)
    assert app.status["revision"] == revision
    text = wait(everything, "the function's log")
    assert "%JOBS%" in text  # from the stored revision
    assert not [value for value in (*values.values(), rotated) if value in text]
