"""What needs no API server. tests/cluster has listings and watches, on a real one."""

import asyncio
import ssl

import aiohttp
import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer

from funcyard_kube import endpoint
from funcyard_kube.api import Api
from funcyard_kube.client import Client, check, encode_body, retry_when_busy
from funcyard_kube.errors import ApiError, Unreachable
from funcyard_kube.objects import APPS, SECRETS, TOKEN_REVIEWS


def test_paths():
    assert TOKEN_REVIEWS.path() == "/apis/authentication.k8s.io/v1/tokenreviews"
    assert APPS.path("a", "b", "status").endswith("/v1alpha1/namespaces/a/functionapps/b/status")
    assert SECRETS.path("a", "b/c?d") == "/api/v1/namespaces/a/secrets/b%2Fc%3Fd"


def test_the_shape_of_a_patch_chooses_its_type():
    assert encode_body("PATCH", []) == ("application/json-patch+json", b"[]")
    assert encode_body("PATCH", {"a": None}) == ("application/merge-patch+json", b'{"a": null}')
    assert encode_body("DELETE", None) == ("application/json", None)


RETRIES = {  # each refusal's status and Retry-After; when requests are sent; the outcome
    "429 is sent again after a second": ([(429, None)], [0, 1], "done"),
    "Retry-After is heeded, up to a limit": ([(429, 3), (429, 600)], [0, 3, 8], "done"),
    "the fifth 429 is the answer": ([(429, 1)] * 9, [0, 1, 2, 3, 4], 429),
    "a write that may have happened is not sent again": ([(0, None)], [0], 0),
    "nor is any other refusal": ([(503, 1)], [0], 503),
}


@pytest.mark.parametrize("refusals, times_s, outcome", RETRIES.values(), ids=list(RETRIES))
async def test_retries(virtual_time, refusals, times_s, outcome):
    sent_s = []

    async def request():
        sent_s.append(asyncio.get_running_loop().time())
        if len(sent_s) > len(refusals):
            return "done"
        status, retry_after_s = refusals[len(sent_s) - 1]
        raise ApiError(status, "no", retry_after_s=retry_after_s)

    try:
        result = await retry_when_busy(request)
    except ApiError as error:
        result = error.status
    assert (sent_s, result) == (times_s, outcome)


@pytest.fixture
async def account(tmp_path, monkeypatch):
    """A pod's service account folder, for a TLS server that refuses, quoting the credential."""

    async def refuse(request):
        text = request.headers["Authorization"]
        return web.Response(status=404, text=text, headers={"Retry-After": "7"})

    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("first")
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", refuse)
    server = TestServer(app)
    await server.start_server(ssl=tls)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
    yield tmp_path
    await server.close()


async def refusal(client):
    async with client.open("GET", "/", timeout=aiohttp.ClientTimeout(total=30)) as response:
        with pytest.raises(ApiError) as failure:
            await check(response)
    return failure.value


async def test_a_refusal_keeps_its_status_text_and_retry_after(account):
    async with Client(endpoint.in_cluster(account)) as client:
        error = await refusal(client)
    assert (error.status, str(error), error.retry_after_s) == (404, "Bearer first", 7)


@pytest.mark.parametrize("reread_s, token", [(60, "first"), (0, "second")])
async def test_a_replaced_token_is_read_when_due(account, monkeypatch, reread_s, token):
    monkeypatch.setattr(endpoint, "REREAD_TOKEN_S", reread_s)
    async with Client(endpoint.in_cluster(account)) as client:
        (account / "token").write_text("second")
        assert str(await refusal(client)) == f"Bearer {token}"


async def test_a_404_in_plain_text_does_not_mean_that_an_object_is_absent(account):
    statuses = []
    async with Client(endpoint.in_cluster(account)) as client:
        api = Api(client, on_request=lambda *request: statuses.append(request))
        with pytest.raises(ApiError, match="404, not in JSON"):
            await api.get(APPS, "a", "b")
    assert statuses == [("GET", APPS, 404)]


async def test_no_write_is_sent_once_it_is_forbidden(account):
    sent = []
    async with Client(endpoint.in_cluster(account)) as client:
        api = Api(client, may_write=lambda: False, on_request=lambda *request: sent.append(request))
        with pytest.raises(ApiError, match="may not write"):
            await api.request("DELETE", SECRETS, "a", "b")
    assert sent == []


async def test_a_server_of_another_authority_is_not_trusted(account):
    trustme.CA().cert_pem.write_to_path(account / "ca.crt")
    async with Client(endpoint.in_cluster(account)) as client:
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            await Api(client).get(APPS, "a", "b")
