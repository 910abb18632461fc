import base64
import json
import os
import ssl

import pytest
import trustme
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from funcyard_cli.cluster.client import Unreachable, connect
from funcyard_cli.cluster.kubeconfig import load_context, log_in
from funcyard_cli.errors import CommandError


def write(path, name="one", *, cluster=None, user=None, namespace=None, current=True):
    document = {
        "current-context": name if current else "",
        "contexts": [
            {"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}
        ],
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}"} | (cluster or {})}],
        "users": [{"name": name, "user": user}],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(document))
    return str(path)


def plugin(folder, script):
    (folder / "login").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "login").chmod(0o755)
    return {"exec": {"command": "./login", "env": [{"name": "WHO", "value": "me"}]}}


def encoded(blob):
    return base64.b64encode(blob.bytes()).decode()


def test_files_merge_and_options_win_as_in_kubectl(tmp_path, monkeypatch):
    files = [
        write(tmp_path / "a", "plain", current=False),
        str(tmp_path / "missing"),
        write(tmp_path / "b", "first", namespace="shop"),
        write(tmp_path / "c", "second"),
        write(tmp_path / "d", "first", cluster={"server": "https://shadowed"}),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))

    def chosen(*options):
        context = load_context(*options)
        return context.server, context.namespace

    assert chosen(None, None, None) == ("https://first", "shop")
    assert chosen(None, "second", None) == ("https://second", "default")
    assert chosen(files[4], None, "other") == ("https://shadowed", "other")
    with pytest.raises(CommandError, match=r"no context 'third'.*first, plain, second"):
        chosen(None, "third", None)


def test_a_broken_file_is_named_and_not_quoted(tmp_path):
    (tmp_path / "config").write_text("users: [{token: hunter2")
    with pytest.raises(CommandError, match="not a valid kubeconfig") as failure:
        load_context(str(tmp_path / "config"), None, None)
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    "script, cause", [("exit 3", "exit code 3"), ("echo hi", "no ExecCredential"), (None, "brew")]
)
def test_a_plugin_that_fails_is_an_error_and_not_an_anonymous_call(tmp_path, script, cause):
    missing = {"exec": {"command": "no-such-plugin", "installHint": "brew install it"}}
    path = write(tmp_path / "config", user=plugin(tmp_path, script) if script else missing)
    with pytest.raises(CommandError, match=cause):
        log_in(load_context(path, None, None))


@pytest.fixture
async def echo():
    """A TLS server that says what credential it was shown."""

    async def handle(request):
        certificate = request.transport.get_extra_info("peercert") or {}
        names = [name for _, name in certificate.get("subjectAltName", ())]
        return web.json_response({"names": names, "token": request.headers.get("Authorization")})

    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("api.internal").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_OPTIONAL
    app = web.Application()
    app.router.add_get("/", handle)
    server = TestServer(app)
    await server.start_server(ssl=tls)
    cluster = {
        "server": f"https://127.0.0.1:{server.port}",
        "tls-server-name": "api.internal",
        "certificate-authority-data": encoded(authority.cert_pem),
    }
    yield authority, cluster
    await server.close()


@pytest.mark.parametrize("form", ["data", "files", "plugin"])
async def test_a_client_certificate_is_shown(echo, tmp_path, form):
    authority, cluster = echo
    issued = authority.issue_cert("me.example")
    certificate, key = issued.cert_chain_pems[0], issued.private_key_pem
    certificate.write_to_path(tmp_path / "me.crt")
    key.write_to_path(tmp_path / "me.key")
    status = {
        "clientCertificateData": certificate.bytes().decode(),
        "clientKeyData": key.bytes().decode(),
    }
    (tmp_path / "answer").write_text(json.dumps({"status": status}))
    user = {
        "data": {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)},
        "files": {"client-certificate": "me.crt", "client-key": "me.key"},
        "plugin": plugin(tmp_path, f"cat {tmp_path}/answer"),
    }[form]
    async with connect(kubeconfig=write(tmp_path / "config", cluster=cluster, user=user)) as client:
        assert await client.get("/") == {"names": ["me.example"], "token": None}


@pytest.mark.parametrize("year, renewed", [(2000, True), (2999, False)])
async def test_a_plugins_token_is_renewed_when_it_expires(echo, tmp_path, year, renewed):
    status = '{"token": "%s-%s", "expirationTimestamp": "%s-01-01T00:00:00Z"}'
    user = plugin(tmp_path, f"printf '{{\"status\": {status}}}' $WHO $$ {year}")
    async with connect(kubeconfig=write(tmp_path / "config", cluster=echo[1], user=user)) as client:
        first, second = [(await client.get("/"))["token"] for _ in range(2)]
    assert first.startswith("Bearer me-")
    assert (first != second) == renewed


async def test_the_old_oidc_provider_gives_its_token(echo, tmp_path):
    claims = base64.urlsafe_b64encode(b'{"exp": 99999999999}').decode().rstrip("=")
    user = {"auth-provider": {"name": "oidc", "config": {"id-token": f"a.{claims}.c"}}}
    async with connect(kubeconfig=write(tmp_path / "config", cluster=echo[1], user=user)) as client:
        assert (await client.get("/"))["token"] == f"Bearer a.{claims}.c"


async def test_a_server_of_another_authority_is_refused(echo, tmp_path):
    cluster = echo[1] | {"certificate-authority-data": encoded(trustme.CA().cert_pem)}
    async with connect(kubeconfig=write(tmp_path / "config", cluster=cluster)) as client:
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            await client.get("/")
