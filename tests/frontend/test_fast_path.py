"""The fast path must be invisible, and must hand over cleanly at every point."""

import asyncio
import re
from pathlib import Path

import pytest
from aiohttp import web

from funcyard_core.wire.link import Refused, Response
from funcyard_core.wire.stream import Cancel, Chunk, End
from funcyard_frontend import proxy
from funcyard_frontend.fast_path import FastConnection

TEXT = [("Content-Type", "text/plain")]


def get(path="/", extra=b""):
    return b"GET %s HTTP/1.1\r\nHost: app\r\n%s\r\n" % (path.encode(), extra)


@pytest.fixture
async def linked(frontend):
    app = frontend.route(host := await frontend.host())
    await frontend.until(lambda: app.usable)
    yield app, host
    await frontend.until(lambda: not app.requests)
    assert [link.load for link in app.links.values()] == [0]


@pytest.mark.parametrize("frontend", ["fast"], indirect=True)
async def test_both_ways_give_the_same_response(frontend, linked, monkeypatch):
    linked[1].answer_all(b"same", [*TEXT, ("Set-Cookie", "a=é"), ("Set-Cookie", "b=2")])
    with monkeypatch.context() as patch:
        patch.setattr(FastConnection, "_send_on", FastConnection._wake)
        usual = await frontend.send("POST", data=b"x")
    monkeypatch.delattr(proxy, "_relay")
    fast = await frontend.send("POST", data=b"x")

    def facts(response):
        headers = sorted(h for h in response.headers.items() if h[0] not in ("Date", "Connection"))
        return response.status, response.reason, headers, response.body, "Date" in response.headers

    assert facts(fast) == facts(usual)


async def test_only_a_tested_aiohttp_gets_the_fast_path(frontend, linked, caplog):
    _, writer = await frontend.raw(b"")
    await frontend.until(lambda: frontend.server.connections)
    assert isinstance(frontend.server.connections[0], FastConnection) == frontend.fast
    warnings = [record.getMessage() for record in caplog.get_records("setup")]
    assert any("not been tested on aiohttp 3.99.0" in text for text in warnings) != frontend.fast
    writer.close()


def test_the_plain_path_uses_nothing_private_of_aiohttp():
    private = {
        name
        for each in (web.RequestHandler, web.BaseRequest, web.StreamResponse, web.Server)
        for name in dir(each)
        if re.fullmatch(r"_[a-z]\w*", name)
    } - {"_loop", "_headers"}  # which classes of ours have too
    for path in Path(proxy.__file__).parent.glob("*.py"):
        used = private & set(re.findall(r"\b_\w+", path.read_text()))
        assert bool(used) == (path.name == "fast_path.py"), (path.name, used)


@pytest.mark.parametrize(
    "sent", [get(extra=b"Connection: close\r\n"), get().replace(b"1.1", b"1.0")]
)
async def test_a_connection_for_one_request_is_closed_after_it(frontend, linked, monkeypatch, sent):
    linked[1].answer_all()
    if frontend.fast:
        monkeypatch.delattr(proxy, "_relay")
    reader, writer = await frontend.raw(sent)
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    assert (head.split()[1], body) == (b"200", b"ok")
    assert b"Connection: close" in head or head.startswith(b"HTTP/1.0")
    writer.close()
    await frontend.until(lambda: not frontend.server.connections)


@pytest.mark.parametrize("sent", [b"", b"GET / HTT", get()])
async def test_an_idle_connection_is_closed(frontend, linked, sent):
    linked[1].answer_all()
    frontend.server._options["keepalive_timeout"] = 0.05
    reader, writer = await frontend.raw(sent)
    assert (await reader.read()).endswith(b"ok") == (sent == get())
    writer.close()


@pytest.mark.parametrize("method, status", [("HEAD", 200), ("GET", 204), ("GET", 304)])
async def test_a_response_that_has_no_body_gets_none(frontend, linked, method, status):
    linked[1].serve(lambda session, request, _: session.respond(request.id, status, TEXT, b"body"))
    request = get().replace(b"GET", method.encode())
    reader, writer = await frontend.raw(request + request)
    for _ in range(2):
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 %d" % status)
    writer.close()


async def test_requests_sent_behind_one_in_flight_are_answered_in_order(frontend, linked):
    _, host = linked
    reader, writer = await frontend.raw(get("/1"))
    await frontend.until(lambda: host.requests)
    writer.write(
        b"".join(get(f"/{n}") for n in range(2, 99)) + get("/99", b"Connection: close\r\n")
    )

    def echo(session, request, _):
        session.respond(request.id, 200, TEXT, f"<{request.target}>".encode())

    host.serve(echo)
    echo(*host.requests[0])
    assert re.findall(rb"</(\d+)>", await reader.read()) == [b"%d" % n for n in range(1, 100)]
    writer.close()


async def test_a_refused_request_keeps_its_body(frontend, linked):
    _, host = linked
    reader, writer = await frontend.raw(get(extra=b"Content-Length: 4\r\n") + b"once")
    await frontend.until(lambda: host.requests)
    host.requests[0][0].send(Refused(host.requests[0][1].id))
    await frontend.until(lambda: len(host.requests) == 2)
    assert [body for *_, body in host.requests] == [b"once", b"once"]
    host.answer_all()
    assert b"200" in await reader.readline()
    writer.close()


async def test_a_streamed_answer_is_handed_over(frontend, linked):
    def stream(session, request, _):
        session.send(Response(request.id, 200, TEXT, True), b"a")
        session.send(Chunk(request.id), b"b")
        session.send(End(request.id))

    linked[1].serve(stream)
    assert [(await frontend.send()).body for _ in range(2)] == [b"ab", b"ab"]


async def test_a_client_that_left_stays_demand_until_its_answer_which_is_cancelled(
    frontend, linked
):
    app, host = linked
    _, writer = await frontend.raw(get())
    await frontend.until(lambda: host.requests)
    writer.close()
    await writer.wait_closed()
    await frontend.send(host="nobody")  # by now the hang-up has been seen
    assert app.requests == 1
    [(session, request, _)], heard = host.requests, []
    session.channel.receive = lambda message, _: heard.append(message)
    session.send(Response(request.id, 200, TEXT, True))
    await frontend.until(lambda: heard)
    assert heard == [Cancel(request.id)]


async def test_a_slow_call_is_not_taken_for_an_idle_client(frontend, linked):
    _, host = linked
    frontend.server._options["keepalive_timeout"] = 0.2
    reader, writer = await frontend.raw(get())
    await frontend.until(lambda: host.requests)
    idle, idle_writer = await frontend.raw(b"")
    assert await idle.read() == b""
    host.answer_all()
    async with asyncio.timeout(30):
        assert (await reader.read()).endswith(b"ok")  # and then it is idle, and closed
    writer.close()
    idle_writer.close()


async def test_a_line_break_from_a_subverted_host_splits_no_response(frontend, linked):
    linked[1].answer_all(b"", [*TEXT, ("X", "a\r\nInjected: yes")])
    reader, writer = await frontend.raw(get())
    assert b"Injected" not in await reader.read()
    writer.close()
