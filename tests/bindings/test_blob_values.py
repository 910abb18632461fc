"""What blob bindings give to a function and take from it."""

import asyncio
import random
from pathlib import Path

import pytest
from azure.storage.blob import BlobServiceClient

from funcyard_bindings.contract import Outcome, Status
from funcyard_bindings.storage.blobs import content
from funcyard_bindings.storage.blobs.events import BlobEvents
from funcyard_core import spool
from funcyard_core.byte_budget import ByteBudget
from funcyard_core.errors import AppConfigError
from funcyard_core.values import Value
from tests.support.sources import unique, until

LARGE = random.Random(0).randbytes(5000)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch, tmp_path):
    monkeypatch.setattr(spool, "directory", tmp_path)
    monkeypatch.setattr(spool, "budget", ByteBudget(8000))
    monkeypatch.setattr(spool, "LARGE_BYTES", 1000)
    monkeypatch.setattr(spool, "PIECE_BYTES", 999)


@pytest.fixture
def container(azurite):
    with BlobServiceClient.from_connection_string(azurite.connection_string) as service:
        yield service.create_container(unique("c"))


@pytest.fixture
def host(app, azurite):
    return app({"AzureWebJobsStorage": azurite.connection_string})


def binding(container, kind="blob", **more):
    return {"type": kind, "path": container.container_name + "/{name}", **more}


async def read(host, *arguments, **values):
    with spool.Files():
        value = await host.read(*arguments, **values)
        return value and value.loaded()


class Recorder:
    async def run(self, event):
        self.event = event
        return Outcome(Status.SUCCEEDED)


async def run_trigger(host, container, name, **more):
    events, recorder = BlobEvents(more, host.context), Recorder()
    path = f"{container.container_name}/{name}"
    assert (await events.run(recorder, path, "", {"name": name})).succeeded
    return recorder.event


async def test_a_trigger_gives_bytes_and_azures_properties(host, container):
    container.upload_blob("a", b'{"a": 1}', metadata={"Who": "me"}).acquire_lease(60)
    event = await run_trigger(host, container, "a", datatype="string")
    assert event.value == Value("bytes", b'{"a": 1}')
    expected = {
        "Metadata": {"Who": "me"},
        "AccessTier": "Hot",
        "BlobType": 0,
        "LeaseState": 1,
        "LeaseStatus": 0,
        "LeaseDuration": 1,
        "ContentLength": 8,
        "IsServerEncrypted": True,
        "BlobCopyStatus": None,
        "CopyCompletedOn": "0001-01-01T00:00:00+00:00",
    }
    assert {name: event.metadata["Properties"].get(name, "absent") for name in expected} == expected


async def test_a_trigger_with_an_sdk_type_downloads_nothing(host, container, monkeypatch):
    monkeypatch.setattr(content, "MAX_BLOB_BYTES", 2000)
    container.upload_blob("a", LARGE)
    event = await run_trigger(host, container, "a", properties={"supportsdeferredbinding": True})
    assert (event.value.size, event.metadata["Properties"]["ContentLength"]) == (0, len(LARGE))
    with pytest.raises(ValueError, match="Read it in code"):
        await run_trigger(host, container, "a")


async def test_running_a_trigger_on_a_missing_blob_says_so(host, container):
    with pytest.raises(ValueError, match="There is no blob"):
        await run_trigger(host, container, "missing")


async def test_large_blobs_wait_for_the_budget_and_use_no_attempt(
    app, azurite, container, tmp_path
):
    settings = {"AzureWebJobsStorage": azurite.connection_string}
    host, gate = app(settings, {"blobs": {"poisonBlobThreshold": 1}}), asyncio.Event()
    for name in "abc":
        container.upload_blob(name, LARGE)
    contents = []

    async def function(event):
        await gate.wait()
        contents.append(Path(event.value.path).read_bytes())

    listening = host.listen(binding(container, "blobTrigger"), function)
    await until(lambda: len(spool.budget._claims) == 3 and listening.running)
    assert len(list(tmp_path.iterdir())) == 1
    gate.set()
    await until(lambda: len(contents) == 3 and not list(tmp_path.iterdir()))
    assert (contents, listening.peak) == ([LARGE] * 3, 1)


async def test_a_file_is_written_to_a_new_container_and_read_back(host, tmp_path):
    (tmp_path / "output").write_bytes(LARGE)
    blob = {"type": "blob", "path": unique("c") + "/a", "dataType": "binary"}
    await host.write(blob, Value("bytes", b"", str(tmp_path / "output")))
    assert await read(host, blob) == Value("bytes", LARGE)


@pytest.mark.parametrize("repeats", [1, 500], ids=["small", "large"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
async def test_an_input_is_decoded_by_its_byte_order_mark(host, container, encoding, repeats):
    text = "thé 😀\r\n" * repeats
    container.upload_blob("a", f"\ufeff{text}".encode(encoding))
    assert await read(host, binding(container), name="a") == Value("string", text.encode())


@pytest.mark.parametrize("repeats", [1, 500], ids=["small", "large"])
async def test_what_is_not_text_is_never_lost_in_silence(host, container, caplog, repeats):
    container.upload_blob("a", data := b"th\xe9 " * repeats)
    assert await read(host, binding(container), name="a") == Value("bytes", data)
    assert not caplog.messages
    text = await read(host, binding(container, dataType="String"), name="a")
    assert text == Value("string", "th\ufffd ".encode() * repeats)
    assert "is not UTF-8 text" in caplog.text


async def test_a_path_may_be_a_blobs_url(host, container):
    url = container.upload_blob("in/thé + 1%.txt", b"found").url
    in_azure = "https://account.blob.core.windows.invalid/" + url.split("/", 4)[4] + "?sig=secret"
    for given in (url, in_azure):
        value = await read(host, {"type": "blob", "path": "{url}"}, url=given)
        assert value == Value("string", b"found")


async def test_an_outputs_name_is_read_as_on_azure(host, container):
    await host.write(binding(container), Value("string", b"x"), name="/a")
    for name in ("b/", "b.", "b\\c"):
        with pytest.raises(AppConfigError, match="cannot name a blob"):
            await host.write(binding(container), Value("string", b"x"), name=name)
    assert list(container.list_blob_names()) == ["a"]
