import logging
from types import SimpleNamespace

import pytest
from multidict import CIMultiDict

from funcyard_core.wire.link import Response
from funcyard_core.wire.stream import FIRST_PART_BYTES, WINDOW_BYTES, Cancel, Chunk
from funcyard_frontend import bodies
from funcyard_frontend.headers import RequestHeaders

POST = b"POST / HTTP/1.1\r\nHost: app\r\n"
MALFORMED = {
    "not HTTP": (b"\x16\x03\x01 hello\r\n\r\n", 400),
    "two lengths": (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400),
    "length and chunks": (POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
    "two hosts": (POST + b"Host: other\r\n\r\n", 400),
    "a space before the colon": (POST + b"x-functions-key : hunter2\r\n\r\n", 400),
    "a header that is not UTF-8": (POST + b"X: \xff\r\n\r\n", 400),
    "no path": (b"OPTIONS * HTTP/1.1\r\nHost: app\r\n\r\n", 400),
    "too many header bytes": (
        POST + b"A: %s\r\nB: %s\r\n\r\n" % (b"a" * 40_000, b"b" * 40_000),
        431,
    ),
    "too large a body": (POST + b"Content-Length: 104857601\r\nExpect: 100-continue\r\n\r\n", 413),
    "a stalled body": (POST + b"Content-Length: 10\r\n\r\nhalf", 408),
}


@pytest.mark.parametrize("data, status", MALFORMED.values(), ids=list(MALFORMED))
async def test_bad_requests_reach_no_host_and_no_log(frontend, monkeypatch, caplog, data, status):
    monkeypatch.setattr(bodies, "CLIENT_TIMEOUT_S", 0.05)
    app = frontend.route(host := await frontend.host())
    reader, writer = await frontend.raw(data)
    assert int((await reader.readline()).split()[1]) == status
    writer.close()
    assert (host.requests, app.requests) == ([], 0)
    assert [record for record in caplog.records if record.levelno > logging.INFO] == []
    host.answer_all()
    assert (await frontend.send()).status == 200


async def test_an_upload_waits_for_credit_and_a_hang_up_cancels_it(frontend):
    app = frontend.route(host := await frontend.host())
    heard = []

    class Sink:
        def from_frontend(self, message, blob):
            heard.append((message, len(blob)))

    host.serve(lambda session, request, _: session.streams.update({request.id: Sink()}))
    body = bytes(WINDOW_BYTES + 100_000)
    _, writer = await frontend.raw(POST + b"Content-Length: 9000000\r\n\r\n" + body)
    await frontend.until(lambda: sum(size for _, size in heard) >= WINDOW_BYTES)
    writer.close()
    await frontend.until(lambda: isinstance(heard[-1][0], Cancel))
    assert sum(size for _, size in heard) == WINDOW_BYTES
    assert app.requests == 0


async def test_an_upload_that_stalls_is_408_and_is_cancelled(frontend, monkeypatch):
    monkeypatch.setattr(bodies, "CLIENT_TIMEOUT_S", 0)
    app = frontend.route(host := await frontend.host())
    heard = []
    sink = SimpleNamespace(from_frontend=lambda message, _: heard.append(type(message)))
    host.serve(lambda session, request, _: session.streams.update({request.id: sink}))
    reader, writer = await frontend.raw(POST + b"Content-Length: 9000000\r\n\r\nhalf")
    assert b" 408 " in await reader.readline()
    writer.close()
    await frontend.until(lambda: Cancel in heard)
    assert (app.requests, app.usable[0].uploads) == (0, {})


async def test_a_chunked_body_is_cut_off_at_the_limit(frontend):
    frontend.route(await frontend.host(), max_body_bytes=200_000)

    async def endless():
        for _ in range(100):
            yield b"x" * 10_000

    assert (await frontend.send("POST", data=endless())).status == 413


async def test_a_host_that_ignores_the_window_loses_its_link(frontend):
    frontend.route(host := await frontend.host())
    _, writer = await frontend.raw(POST + b"\r\n")
    await frontend.until(lambda: host.requests)
    [(session, request, _)] = host.requests
    session.send(Response(request.id, 200, [], True))
    for _ in range(200):
        session.send(Chunk(request.id), b"x" * FIRST_PART_BYTES)
    await session.channel.wait_closed()
    writer.close()


async def test_a_function_cannot_frame_its_response(frontend):
    frontend.route(host := await frontend.host())
    framing = [("content-length", "1"), ("Transfer-Encoding", "chunked"), ("Content-Type", "a/b")]
    host.answer_all(b"whole", framing)
    for _ in ("held", "fast"):
        assert (await frontend.send()).body == b"whole"


CLAIMS = CIMultiDict(
    {
        "Host": "app",
        "X-Forwarded-For": "6.6.6.6, 203.0.113.9, 10.0.0.7",
        "X-Forwarded-Proto": "https",
        "X-MS-CLIENT-PRINCIPAL": "admin",
        "X_MS_CLIENT_PRINCIPAL_NAME": "admin",
        "X-Ms-Invocation-Id": "1",
    }
)


@pytest.mark.parametrize(
    "peer, identity, client, scheme, principal",
    [
        ("198.51.100.1", True, "198.51.100.1", "http", {}),
        ("10.0.0.1", False, "203.0.113.9", "https", {}),
        ("10.0.0.1", True, "203.0.113.9", "https", {"x-ms-client-principal": "admin"}),
    ],
)
def test_only_a_trusted_proxy_speaks_for_the_client(peer, identity, client, scheme, principal):
    reader = RequestHeaders(["10.0.0.0/8"], trust_identity=identity)
    reader.read(CLAIMS, "10.0.0.1")  # what a proxy may say must not be remembered as harmless
    expected = {"host": "app", "x-forwarded-for": client, "x-forwarded-proto": scheme} | principal
    assert reader.read(CLAIMS, peer) == (expected, scheme, "app")
