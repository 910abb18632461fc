"""What clients can make a FrontEnd keep is bounded, each alone and all together."""

import asyncio
import contextlib
import gc
import socket

import pytest

from funcyard_frontend import connection, server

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
    monkeypatch.setattr(server, "MAX_CLIENT_BYTES", 4 << 20)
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


def post(length, sent):
    return b"POST / HTTP/1.1\r\nHost: app\r\nContent-Length: %d\r\n\r\n%b" % (length, b"x" * sent)


def bytes_in_cycles():
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect()
    gc.set_debug(0)
    held = {id(each): each for each in gc.get_referents(*gc.garbage) if type(each) is bytes}
    gc.garbage.clear()
    return sum(map(len, held.values()))


@pytest.mark.parametrize("fate", ["too large", "unavailable", "lost", "hung up", "pipelined"])
@pytest.mark.parametrize("length, sent", [(100_000, 100_000), (200_000, 100_000), (9**7, 200_000)])
async def test_a_failed_requests_body_is_freed_without_the_collector(
    frontend, monkeypatch, fate, length, sent
):
    """The FrontEnd collects so rarely that hundreds of bodies would pile up."""
    if fate == "pipelined":  # the plain path can only bound these, by collecting sooner
        monkeypatch.setattr(connection, "MAX_UNCOLLECTED_BYTES", 10_000)
    frontend.server._options["lingering_time"] = 0.05  # for the rest of a refused body
    host = await frontend.host(accepting=fate != "unavailable")
    fields = {"too large": {"max_body_bytes": 1}, "unavailable": {"unavailable": "Stopped."}}
    app = frontend.route(host, **fields.get(fate, {}))
    await frontend.until(lambda: app.usable or fate == "unavailable")
    gc.freeze()  # so that collections pass over all that earlier tests made
    gc.disable()
    try:
        _, writer = await frontend.raw(post(1, 1) * (fate == "pipelined") + post(length, sent))
        await frontend.until(lambda: app.requests or app.statuses)
        if fate == "lost":
            host.close()
        await frontend.until(lambda: not writer.transport.get_write_buffer_size())
        writer.close()
        await frontend.until(lambda: not any(c.transport for c in frontend.server.connections))
        host.answer_all()
        await frontend.until(lambda: not (app.requests or frontend.server.connections))
        await asyncio.sleep(0)  # for the callbacks of the task that has just ended
        assert bytes_in_cycles() < 10_000
    finally:
        gc.unfreeze()
        gc.enable()
