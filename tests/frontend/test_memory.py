"""What clients can make a FrontEnd keep is bounded, each alone and all together."""

import asyncio
import contextlib
import socket

import pytest

from funcyard_frontend import connections

GET = b"GET / HTTP/1.1\r\nHost: %s\r\n"


@pytest.mark.parametrize("rest", [b"", b"Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n"])
async def test_headers_and_trailers_that_never_end_are_cut_off(frontend, rest):
    frontend.route(await frontend.host())
    fields = b"".join(b"h%d: %s\r\n" % (number, b"a" * 60_000) for number in range(40))
    reader, writer = await frontend.raw(GET % b"app" + rest + fields)
    async with asyncio.timeout(30):
        with contextlib.suppress(ConnectionError):  # the reset may overtake the answer
            assert (await reader.read())[:12] in (b"HTTP/1.1 431", b"")
    writer.close()


async def test_a_long_pipeline_is_not_taken_for_one_head(frontend):
    frontend.route(host := await frontend.host())
    host.answer_all()
    request = GET % b"app" + b"Padding: %s\r\n\r\n" % (b"a" * 10_000)
    reader, writer = await frontend.raw(request * 8)
    for _ in range(300):
        writer.write(request)
        await reader.readuntil(b"\r\n\r\nok")
    writer.close()


async def test_slow_readers_lose_their_connections_and_another_apps_keep_theirs(
    frontend, monkeypatch
):
    monkeypatch.setattr(connections, "MAX_CLIENT_BYTES", 4 << 20)
    body, apps = b"x" * (16 << 20), {}
    for name in ("other", "crowded"):
        apps[name] = frontend.route(host := await frontend.host(), name=name)
        host.answer_all(body)
    with contextlib.ExitStack() as exits:
        for name in (b"other", *[b"crowded"] * 12):
            client = exits.enter_context(socket.create_connection(("127.0.0.1", frontend.port)))
            client.sendall(GET % name + b"\r\n")
        await frontend.until(lambda: apps["crowded"].statuses.total() >= 5)
        assert (apps["other"].requests, apps["other"].statuses.total()) == (1, 0)
        assert apps["crowded"].requests > 0
