"""What blob bindings give to a function and take from it."""

import asyncio
import gzip
import random
from pathlib import Path

import pytest
from azure.storage.blob import ContentSettings

from funcyard_bindings.contract import Outcome, Status
from funcyard_bindings.storage.blobs import transfer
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
    monkeypatch.setattr(transfer, "_CHUNK_BYTES", 1500)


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
    monkeypatch.setattr(transfer, "MAX_BLOB_BYTES", 2000)
    container.upload_blob("a", LARGE)
    event = await run_trigger(host, container, "a", properties={"supportsdeferredbinding": True})
    assert b'"BlobName":"a"' in event.value.references()[0].content
    assert event.metadata["Properties"]["ContentLength"] == len(LARGE)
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


@pytest.mark.parametrize("size", [0, 10, 5000], ids=["empty", "small", "large"])
async def test_a_blob_with_a_content_encoding_arrives_as_it_was_stored(host, container, size):
    stored = gzip.compress(LARGE[:size]) if size else b""
    container.upload_blob("a", stored, content_settings=ContentSettings(content_encoding="gzip"))
    assert await read(host, binding(container, dataType="binary"), name="a") == Value(
        "bytes", stored
    )
    event = await run_trigger(host, container, "a")
    assert event.metadata["Properties"]["ContentEncoding"] == "gzip"


@pytest.mark.parametrize("kind", ["key", "signature", "localhost"])
async def test_odd_names_are_signed_and_sent_as_they_are(app, azurite, container, kind):
    connection = azurite.connection_string
    if kind == "localhost":
        connection = connection.replace("127.0.0.1", "localhost")
    elif kind == "signature":
        connection = azurite.signed_connection_string()
    host, name = app({"AzureWebJobsStorage": connection}), "é 😀/a+b%2F'(c)&d=#?;~@{e}"
    await host.write(binding(container), Value("string", b"x"), name=name)
    assert list(container.list_blob_names()) == [name]
    assert await read(host, binding(container), name=name) == Value("string", b"x")
    with pytest.raises(ValueError, match="between its slashes"):
        await host.write(binding(container), Value("string", b"x"), name="../other/a")


@pytest.mark.parametrize("pinned", [True, False], ids=["trigger", "input"])
async def test_a_blob_that_changes_during_its_download_is_never_mixed(host, container, pinned):
    etag = container.get_blob_client("a").upload_blob(LARGE)["etag"]
    path, blobs = f"{container.container_name}/a", transfer.open_transfer(host.context, None)

    async def download():
        with spool.Files():
            value = await blobs.download(path, etag if pinned else "")
            return value and value.loaded().data

    other = spool.Files()
    await other.claim.take(8000)
    downloading = asyncio.create_task(download())
    await until(lambda: len(spool.budget._claims) == 2)  # it has the first chunk, and waits
    container.upload_blob("a", LARGE[::-1], overwrite=True)
    other.close()
    assert await downloading == (None if pinned else LARGE[::-1])


async def test_of_large_outputs_to_one_name_at_once_one_wins_whole(host, container, tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(name.encode() * 5000)
    values = [Value("bytes", b"", str(tmp_path / name)) for name in "ab"]
    await asyncio.gather(*(host.write(binding(container), v, name="same") for v in values))
    assert container.download_blob("same").readall() in (b"a" * 5000, b"b" * 5000)
    [stored] = container.list_blobs()
    assert stored.content_settings.content_type == "application/octet-stream"
