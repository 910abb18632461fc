"""An app that cannot run says why, in its conditions and its events."""

import pytest

from tests.support.cluster import App, wait
from tests.support.local import resource

MISSING_QUEUE_SETTING = """
    import azure.functions as func
    app = func.FunctionApp()

    @app.queue_trigger(arg_name="job", queue_name="jobs", connection="OrdersStorage")
    def job(job: func.QueueMessage): ...
"""
FAULTS = {  # by the app's name: its spec, and what its condition says
    "no-plan": ({"plan": "absent"}, "absent"),
    "no-secret": ({"settingsFrom": [{"secretRef": {"name": "absent"}}]}, "Secret absent"),
    "no-setting": ({"files": {"function_app.py": MISSING_QUEUE_SETTING}}, "OrdersStorage"),
    "import-error": (
        {"files": {"function_app.py": "import os\nimport no_such_module\n"}},
        r"function_app\.py\W+(line )?2",
    ),
    "old-python": ({"runtime": {"stack": "python", "version": "2.7"}}, r"3\.11, 3\.12"),
    "no-image": ({"package": {"image": "localhost/absent:1"}}, "localhost/absent:1"),
    "no-node": ({"nodeSelector": {"disk": "absent"}}, "No node can take"),
    "no-account": ({"serviceAccountName": "absent"}, 'serviceaccount "absent" not found'),
    "host-path": ({"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}, "hostPath"),
    "no-volume": ({"volumes": [{"name": "v", "secret": {"secretName": "tls"}}]}, "Secret tls"),
    "taken-secret": ({}, "taken-secret-funcyard-revisions"),
}


@pytest.fixture(scope="module")
def faulty(module_namespace):
    theirs = resource("Secret", "taken-secret-funcyard-revisions", stringData={"a": "b"})
    module_namespace.apply(theirs)
    for name, (spec, _) in FAULTS.items():
        module_namespace.app(name, **spec)
    return module_namespace


@pytest.mark.parametrize("name", FAULTS)
def test_the_cause_is_in_a_condition_and_an_event(faulty, name):
    App(faulty, name).wait_for_fault(FAULTS[name][1])


def test_a_secret_that_is_not_ours_is_left_alone(faulty):
    App(faulty, "taken-secret").wait_for_condition("Ready", "False", "SecretConflict")
    secret = faulty.get("Secret", "taken-secret-funcyard-revisions")
    assert secret["data"] == {"a": "Yg=="}
    assert "ownerReferences" not in secret["metadata"]


def test_an_app_starts_once_its_secret_exists(namespace):
    app = namespace.app(settingsFrom=[{"secretRef": {"name": "late"}}])
    app.wait_for_condition("Ready", "False", "SettingsMissing")
    namespace.apply(resource("Secret", "late", stringData={"VERSION": "late"}))
    assert app.wait_ready().get("/api/work").json()["version"] == "late"


def test_a_quota_is_reported_and_tried_again(namespace):
    namespace.apply(resource("ResourceQuota", "none", spec={"hard": {"pods": "0"}}))
    wait(lambda: namespace.get("ResourceQuota", "none").get("status", {}).get("used"), "the quota")
    app = namespace.app()
    app.wait_for_fault("exceeded quota")
    namespace.delete("ResourceQuota", "none")
    assert app.wait_ready().get("/api/work").status == 200
