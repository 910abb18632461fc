"""Queues, blobs and a timer, bound to each type that the .NET worker offers."""

import contextlib
import json

import pytest
from azure.core.exceptions import ResourceNotFoundError
from azure.storage.blob import BlobServiceClient

from tests.dotnet.helpers import fields, queued, send

pytestmark = pytest.mark.dotnet


@pytest.fixture(scope="module")
def blobs(account):
    service = BlobServiceClient.from_connection_string(account)
    for container in ("stock", "streams", "clients", "large"):
        service.create_container(container)
    service.get_blob_client("stock", "tea.txt").upload_blob("12")
    service.get_blob_client("stock", "old/mate.txt").upload_blob("3")
    return service


@pytest.fixture(scope="module")
def run(start, account, blobs):
    quick = {"AzureFunctionsJobHost__extensions__queues__maxPollingInterval": "00:00:00.2"}
    return start("storage", AzureWebJobsStorage=account, **quick)


def seen(run, name):
    return run.wait(lambda: run.get("/api/seen").json().get(name), f"{name} to have run")


def test_every_function_loads(run):
    functions = run.app()["functions"]
    assert len(functions) == 18
    assert {each["name"]: each["error"] for each in functions if each.get("error")} == {}


def test_a_container_a_folder_and_their_texts(run):
    assert run.get("/api/container").json() == ["old/mate.txt", "tea.txt"]
    assert run.get("/api/folder").json() == ["old/mate.txt"]
    assert run.get("/api/texts").json() == ["3", "12"]


def test_a_client_for_a_blob_that_does_not_exist_yet(run, blobs):
    assert run.request("PUT", "/api/upload/new%20tea.txt", "5").text == "new tea.txt"
    blob = blobs.get_blob_client("stock", "new tea.txt")
    assert blob.download_blob().readall() == b"5"
    blob.delete_blob()


def test_the_host_does_not_download_a_blob_for_a_client(run, blobs):
    # Its pages are never written, so it takes no room. No host could hold it.
    blobs.get_blob_client("large", "disk").create_page_blob(1 << 40)
    assert fields(run.get("/api/length/disk")) == {"length": 1 << 40}


def test_a_blob_trigger_as_a_stream_with_its_uri_and_as_text(run, blobs):
    blobs.get_blob_client("streams", "a b.txt").upload_blob("thé")
    assert seen(run, "blob_stream") == {
        "name": "a b.txt",
        "Text": "thé",
        "AbsolutePath": f"/{blobs.account_name}/streams/a%20b.txt",
    }

    def copy():
        with contextlib.suppress(ResourceNotFoundError):
            return blobs.get_blob_client("copies", "a b.txt").download_blob().readall()

    assert run.wait(copy, "the copy").decode() == "THÉ"


def test_a_blob_trigger_as_a_client(run, blobs):
    blobs.get_blob_client("clients", "2027/a.bin").upload_blob(b"\xff" * 5)
    assert seen(run, "blob_client 2027/a.bin") == 5


def message(text):
    return {"Text": text, "DequeueCount": 1, "HasReceipt": True}


@pytest.mark.parametrize(
    "queue, body, function, expected",
    [
        (
            "text",
            "thé",
            "queue_text",
            {"text": "thé", "dequeueCount": 1, "HasId": True, "Recent": True},
        ),
        (
            "poco",
            '{"Item": "tea", "Count": 2}',
            "queue_poco tea",
            {"order": {"Item": "tea", "Count": 2}, "stock": "12"},
        ),
        ("bytes", b"\0\xff", "queue_bytes", "00FF"),
        ("message", "thé", "queue_message", message("thé")),
        ("binary-message", b"a\xff", "queue_binary_message", "61EFBFBD"),
        ("data", "thé", "queue_data", "thé"),
    ],
)
def test_each_type_of_a_queue_parameter(run, account, queue, body, function, expected):
    send(account, queue, body)
    assert seen(run, function) == expected


def test_a_payloads_field_binds_a_parameter_but_does_not_spoil_the_message(run, account):
    text = json.dumps({"id": "", "dequeueCount": 7})
    send(account, "text", text)
    run.wait(lambda: seen(run, "queue_text")["text"] == text, "the second text")
    assert seen(run, "queue_text") == {
        "text": text,
        "dequeueCount": 7,
        "HasId": False,
        "Recent": True,
    }
    text = json.dumps({"dequeueCount": "many", "expirationTime": 1800000000})
    send(account, "message", text)
    run.wait(lambda: seen(run, "queue_message") == message(text), "the second message")


def test_a_missing_blob_bound_to_a_string_fails_the_call(run, account):
    order = {"Item": "coffee", "Count": 1}
    send(account, "poco", json.dumps(order))
    assert run.wait(lambda: queued(account, "poco-poison"), "the poison queue") == [order]
    assert "queue_poco coffee" not in run.get("/api/seen").json()


def test_the_timer_is_retried(run):
    expected = {"IsPastDue": False, "RetryCount": 1, "MaxRetryCount": 2}
    run.wait(lambda: seen(run, "timer") == expected, "the second try")


def test_a_restart_cancels_the_workers_calls_and_lets_it_end(run, account):
    send(account, "long", "anything")
    seen(run, "queue_long")
    key = {"x-functions-key": run.keys()["host.master"]}
    assert run.post("/admin/host/restart", headers=key).status == 200
    run.wait_for_log("told to stop")
    run.wait_for_log("stopped in good order")


# This ends the module's run, so it comes last.
def test_stopping_cancels_a_call_that_outlasts_the_drain_and_lets_the_app_end(run, account):
    send(account, "long", "anything")
    seen(run, "queue_long")
    since = len(run.logs)
    assert run.stop() == 0
    steps = ["Cancelling the calls", "told to stop", "stopped in good order"]
    text = "\n".join(record["message"] for record in run.logs[since:])
    places = [text.index(step) for step in steps]
    assert places == sorted(places)
