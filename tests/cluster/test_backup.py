"""Keys and imported settings outlive a FunctionApp, and come back from an export."""

import base64
import hashlib
import json
import re

import pytest

from funcyard_core.resources import API_VERSION, APP_LABEL
from tests.cluster.test_publish import User
from tests.support.cluster import NAMESPACE, ROOT, App, name_of, wait
from tests.support.cluster_pages import environment_for, run_step, steps
from tests.support.local import resource, write_files

KEY = "from-azure"
SETTINGS_OF = "funcyard.io/settings-of"


@pytest.fixture
def user(namespace, tmp_path):
    namespace.plan()
    return User(namespace, tmp_path)


def import_key(user):
    write_files(user.folder, {"keys.json": {"masterKey": KEY}})
    user.run("keys", "import", "orders", user.folder / "keys.json")


def opens(app, path="/api/say"):
    return app.get(path, headers={"x-functions-key": KEY}).status == 200


def delete_app(namespace, name):
    """Until the garbage collector has been through what the app owned."""
    namespace.delete("FunctionApp", name)
    wait(lambda: not namespace.get("Secret", f"{name}-funcyard-revisions"), "its revisions to go")
    wait(lambda: not App(namespace, name).pods(), "its pods to go")


def owners(namespace, secret):
    found = namespace.get("Secret", secret)
    return found and found["metadata"].get("ownerReferences", [])


def owned_as_earlier_releases_did(uid):
    owner = {"apiVersion": API_VERSION, "kind": "FunctionApp", "name": "app", "uid": uid}
    keys = resource("Secret", "app-funcyard-keys", stringData={"host.master": KEY})
    keys["metadata"] |= {"labels": {APP_LABEL: "app"}, "ownerReferences": [owner]}
    settings = resource("Secret", f"app-settings-{'a' * 12}", stringData={"VERSION": "kept"})
    settings["metadata"] |= {"labels": {SETTINGS_OF: "app"}, "ownerReferences": [owner]}
    return keys, settings | {"immutable": True}


def test_backup_and_restore_as_the_page_says(user, namespace, tmp_path):
    page = (ROOT / "docs/operations.md").read_text()
    page = re.sub(r"\bshop\b", namespace.name, page).replace("-n funcyard", f"-n {NAMESPACE}")
    sections = {text.partition("\n")[0]: text for text in page.split("\n### ")}
    environment = environment_for(namespace, tmp_path)

    def follow(section):
        for command, expected in steps(sections[section]):
            run_step(command, expected, tmp_path, environment)

    user.publish("orders", "1", colour="red")
    import_key(user)
    user.publish("orders", "2", colour="blue")
    app = App(namespace, "orders")
    revision = app.status["revision"]
    follow("Back up")

    namespace.cluster.run("kubectl", "delete", "namespace", namespace.name)
    store = name_of(namespace.cluster.component("packages")[0])
    namespace.cluster.system.exec(store, "packages", f"rm -r /packages/v1/{namespace.name}")
    follow("Restore")
    assert (app.get("/api/work").text, app.status["revision"]) == ("2 blue", revision)
    assert opens(app)
    run_step("funcyard rollback orders", [], tmp_path, environment)
    assert app.get("/api/work").text == "1 red"

    follow("Delete an app for good")
    wait(lambda: not namespace.list("Secret"), "every Secret to go")


def test_a_plain_export_restores_though_the_app_comes_first(user, namespace, tmp_path):
    user.publish("orders", "1", colour="red")
    import_key(user)
    wait(lambda: namespace.get("FunctionApp", "orders")["metadata"].get("annotations"), "its mark")
    for kind in ("functionapps", "secrets"):
        (tmp_path / kind).write_text(namespace.kubectl("get", kind, "-o", "yaml").stdout)
    delete_app(namespace, "orders")
    namespace.kubectl("delete", "secrets", "--all")

    namespace.kubectl("apply", "-f", tmp_path / "functionapps")
    app = App(namespace, "orders")
    message = app.wait_for_condition("Ready", "False", "KeysMissing")["message"]
    assert namespace.list("Secret") == []
    namespace.kubectl("apply", "-f", tmp_path / "secrets")
    assert app.wait_ready().get("/api/work").text == "1 red"
    assert opens(app)

    delete_app(namespace, "orders")
    namespace.delete("Secret", "orders-funcyard-keys")
    namespace.kubectl("apply", "-f", tmp_path / "functionapps")
    app.wait_for_condition("Ready", "False", "KeysMissing")
    namespace.cluster.run(*message.split("`")[1].split())
    assert not opens(app.wait_ready())


def test_the_manifest_can_be_deleted_and_applied_again(user, namespace, tmp_path):
    user.publish("orders", "1", colour="red")
    import_key(user)
    (tmp_path / "orders.yaml").write_text(user.publish("orders", "1", "--print-manifests"))
    for colour in ("green", "blue"):  # after which no rollback needs the manifest's settings
        user.run("publish", "orders", "--settings-only", *user.settings(colour))
    delete_app(namespace, "orders")
    namespace.kubectl("apply", "-f", tmp_path / "orders.yaml")
    app = App(namespace, "orders").wait_ready()
    assert app.get("/api/work").text == "1 red"
    assert opens(app)


def test_a_new_app_of_an_old_name_has_its_keys_and_nothing_else(user, namespace):
    user.publish("orders", "1", colour="red")
    import_key(user)
    [old] = map(name_of, namespace.list("Secret", SETTINGS_OF))
    delete_app(namespace, "orders")
    said = user.publish("orders", None, code=1)
    assert "takes the keys" in said and f"--secret {old}" in said
    app = App(namespace, "orders")
    assert "revision" not in app.status
    user.publish("orders", "2", colour="blue")
    assert opens(app) and namespace.get("Secret", old)


def test_secrets_that_an_earlier_release_gave_an_owner_outlive_the_app(namespace):
    app = namespace.app().wait_ready()
    secrets = owned_as_earlier_releases_did(namespace.get("FunctionApp", "app")["metadata"]["uid"])
    for secret in secrets:
        namespace.apply(secret)
    wait(lambda: all(owners(namespace, name_of(s)) == [] for s in secrets), "no owner", 30)
    delete_app(namespace, "app")
    namespace.app(settingsFrom=[{"secretRef": {"name": name_of(secrets[1])}}]).wait_ready()
    assert app.get("/api/work").json()["version"] == "kept"
    assert opens(app, "/api/private")


def test_an_earlier_releases_export_survives_the_garbage_collector(namespace):
    secrets = owned_as_earlier_releases_did("00000000-0000-0000-0000-000000000000")
    for _ in range(5):  # either may win the race
        namespace.kubectl("delete", "secrets", "--all")
        for secret in secrets:
            namespace.cluster.kind("Secret").create(namespace=namespace.name, body=secret)
        wait(lambda: all(owners(namespace, name_of(s)) == [] for s in secrets), "both", 30)
    app = namespace.app(settingsFrom=[{"secretRef": {"name": name_of(secrets[1])}}]).wait_ready()
    assert app.get("/api/work").json()["version"] == "kept"
    assert opens(app, "/api/private")


def test_a_name_that_is_a_digest_of_the_settings_goes_with_the_next_change(user, namespace):
    content = json.dumps([namespace.name, "orders", [("COLOUR", "red")]]).encode()
    guessable = f"orders-settings-{hashlib.sha256(content).hexdigest()[:12]}"
    namespace.apply(resource("Secret", guessable, stringData={"COLOUR": "red"}))
    user.publish("orders", "1", "--secret", guessable)

    def spec_after(version, **options):
        published = json.loads(user.publish("orders", version, "-o", "json", **options))
        return published["metadata"]["generation"], published["spec"]["settingsFrom"]

    generation, sources = spec_after("1", colour="red")
    assert sources == [{"secretRef": {"name": guessable}}]
    changed = spec_after("2")
    [source] = changed[1]
    assert changed[0] == generation + 1 and source["secretRef"]["name"] != guessable
    copy = namespace.get("Secret", source["secretRef"]["name"])
    assert base64.b64decode(copy["data"]["COLOUR"]) == b"red"
    assert spec_after("2", colour="red") == changed
