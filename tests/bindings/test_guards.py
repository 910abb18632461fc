"""What an app's connections can make the controller do. Every address here is on loopback."""

import asyncio
import contextlib
import socket
import ssl
import time

import jwt
import pytest
from aiohttp import web

from funcyard_bindings import network
from funcyard_bindings.contract import WorkloadIdentity
from funcyard_core.errors import SourceUnavailable
from funcyard_core.values import Value
from tests.support.azurite import Azurite
from tests.support.brokers import issue_certificate
from tests.support.sources import unique

QUEUE = {"type": "queueTrigger", "queueName": "orders", "connection": "X"}
KINDS = {
    "storage": (QUEUE, "QueueEndpoint=http://{};SharedAccessSignature=sig=s3cret"),
    "blob": (
        {"type": "blobTrigger", "path": "box/{name}", "connection": "X"},
        "BlobEndpoint=http://{0};QueueEndpoint=http://{0};SharedAccessSignature=sig=s3cret",
    ),
    "rabbitmq": (
        {"type": "rabbitMQTrigger", "queueName": "orders", "connectionStringSetting": "X"},
        "amqp://user:s3cret@{}",
    ),
    "redis": ({"type": "redisListTrigger", "key": "a", "connection": "X"}, "{},password=s3cret"),
}


@pytest.fixture
async def serve():
    """`await serve(handler)` gives host:port of an HTTP server."""
    async with contextlib.AsyncExitStack() as exits:

        async def start(handler, tls=None):
            runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)
            await runner.setup()
            exits.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
            return f"127.0.0.1:{runner.addresses[0][1]}"

        yield start


@pytest.fixture
def untouched():
    """The port of a socket of ours that nothing may connect to."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.setblocking(False)
        yield listening.getsockname()[1]
        with pytest.raises(BlockingIOError):
            listening.accept()


def refuse_loopback(address):
    if address in ("127.0.0.1", "::1"):
        raise SourceUnavailable("That address is out of bounds.")


def watch(app, kind, address, **context):
    binding, connection = KINDS[kind]
    return app({"X": connection.format(address)}, instance="", **context).monitor(binding)


@pytest.mark.parametrize("kind", KINDS)
async def test_no_spelling_of_a_refused_address_is_dialled(app, untouched, kind):
    for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "[::ffff:7f00:1]", "0x7f000001"):
        with pytest.raises(SourceUnavailable, match="out of bounds"):
            await watch(app, kind, f"{host}:{untouched}", check_address=refuse_loopback).backlog()
    for host in ("2130706433", "127.1", "0177.0.0.1"):  # which aiohttp refuses before we can
        with pytest.raises(SourceUnavailable):
            await watch(app, kind, f"{host}:{untouched}", check_address=refuse_loopback).backlog()


async def test_neither_a_redirect_nor_the_environments_proxy_is_followed(
    app, serve, untouched, monkeypatch
):
    elsewhere = f"http://127.0.0.1:{untouched}"
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, elsewhere)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)

    async def redirect(request):
        return web.Response(status=307, headers={"Location": elsewhere}, text=str(request.url))

    with pytest.raises(SourceUnavailable, match="answered 307") as raised:
        await watch(app, "storage", await serve(redirect)).backlog()
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("status", [200, 404, 503])
async def test_a_server_that_is_not_storage_is_asked_once_and_is_no_empty_queue(app, serve, status):
    requests = []

    async def answer(request):
        requests.append(request)
        return web.Response(status=status)

    with pytest.raises(SourceUnavailable):
        await watch(app, "storage", await serve(answer)).backlog()
    assert len(requests) == 1


@pytest.mark.parametrize(
    "xml",
    ['<!DOCTYPE a [<!ENTITY e "x">]><a/>', f"<a>{'<b/>' * 10**6}</a>"],
    ids=["entities", "tags"],
)
async def test_a_listing_that_would_swell_in_memory_is_refused(app, serve, xml):
    async def answer(request):
        text = xml if request.query.get("comp") == "list" else ""
        return web.Response(text=text, headers={"x-ms-approximate-messages-count": "0"})

    with pytest.raises(SourceUnavailable, match="does not answer as Storage does"):
        await watch(app, "blob", await serve(answer)).backlog()


ENDLESS = {
    "storage": b"HTTP/1.1 200 OK\r\n\r\n",
    "rabbitmq": b"\x01\x00\x00\x7f\xff\xff\xff",
    "redis": b"$2000000000\r\n",
}


@pytest.mark.parametrize("kind", ENDLESS)
async def test_an_endless_reply_is_cut_off(app, kind, caplog):
    async def flood(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            await reader.read(1000)
            writer.write(ENDLESS[kind])
            for _ in range(1000):
                writer.write(b"x" * 65536)
                await writer.drain()

    async with await asyncio.start_server(flood, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(SourceUnavailable, match=r"over the limit|too long") as raised:
            await watch(app, kind, address).backlog()
    assert "s3cret" not in str(raised.value) + caplog.text


@pytest.mark.parametrize("kind", ENDLESS)
async def test_a_silent_server_is_given_up_on(app, kind, monkeypatch):
    monkeypatch.setattr(network, "CONNECT_S", 0.1)
    monkeypatch.setattr(network, "REPLY_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        trigger = watch(app, kind, f"127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(SourceUnavailable, match="in time"):
            await trigger.backlog()


def identity_at(authority):
    async def identity():
        return WorkloadIdentity("client", "tenant", authority, lambda: asyncio.sleep(0, "own\n"))

    return identity


@pytest.fixture
def trusted(tmp_path, monkeypatch):
    issue_certificate(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    network.tls_context.cache_clear()
    yield tmp_path / "server.pem"
    network.tls_context.cache_clear()


async def test_workload_identity_trades_the_apps_token_once_and_storage_takes_it(
    app, serve, trusted, tmp_path
):
    asked = []

    async def authority(request):
        asked.append((request.path, dict(await request.post())))
        now = int(time.time())
        claims = {"iss": "https://sts.windows.net/t/", "aud": "https://storage.azure.com"}
        claims |= {"iat": now - 60, "nbf": now - 60, "exp": now + 3600}
        return web.json_response({"access_token": jwt.encode(claims, "k" * 32), "expires_in": 3600})

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(trusted)
    identity = identity_at(f"https://{await serve(authority, tls)}/")
    options = ["--oauth", "basic", "--cert", trusted, "--key", trusted]
    with Azurite(tmp_path / "azurite", in_memory=True, options=options) as azurite:
        settings = {"X__queueServiceUri": azurite.endpoint("queue"), "X__clientId": "refined"}
        instance = app(settings | {"AZURE_TENANT_ID": "other"}, identity=identity)
        binding = QUEUE | {"queueName": unique()}
        await instance.write(binding | {"type": "queue"}, Value("string", b"hi"))
        assert await instance.monitor(binding).backlog() == 1
    [(path, form)] = asked
    assert path == "/other/oauth2/v2.0/token"
    assert (form["client_id"], form["client_assertion"]) == ("refined", "own")
    assert form["scope"] == "https://storage.azure.com/.default"


async def test_a_refusal_by_the_authority_gives_its_code_alone(app, serve, untouched):
    async def authority(request):
        return web.json_response({"error": f"AADSTS700213: {await request.text()}"}, status=401)

    settings = {"X__queueServiceUri": f"https://127.0.0.1:{untouched}"}
    instance = app(settings, identity=identity_at(f"http://{await serve(authority)}"))
    with pytest.raises(SourceUnavailable, match="AADSTS700213; check") as raised:
        await instance.monitor(QUEUE).backlog()
    assert "assertion" not in str(raised.value)


async def test_the_authority_passes_the_guard_too(app, untouched):
    instance = app(
        {"X__queueServiceUri": f"https://127.0.0.1:{untouched}"},
        identity=identity_at(f"http://localhost:{untouched}"),
        check_address=refuse_loopback,
    )
    with pytest.raises(SourceUnavailable, match=r"no token.*out of bounds"):
        await instance.monitor(QUEUE).backlog()


async def test_the_processs_own_identity_is_never_used(app, untouched, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("the operator's")
    monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AZURE_AUTHORITY_HOST", f"https://127.0.0.1:{untouched}")
    for name in ("AZURE_CLIENT_ID", "AZURE_TENANT_ID"):
        monkeypatch.setenv(name, "operator")
    settings = {"X__queueServiceUri": f"https://127.0.0.1:{untouched}"}
    with pytest.raises(SourceUnavailable, match="has no workload identity"):
        await app(settings | {"X__credential": "managedidentity"}).monitor(QUEUE).backlog()
