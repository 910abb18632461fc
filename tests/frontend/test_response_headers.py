"""A response carries the headers that its function gave, whichever way it is written."""

import pytest

from funcyard_core.wire.link import Response
from funcyard_core.wire.stream import Cancel, Chunk, End
from funcyard_frontend import proxy
from funcyard_frontend.fast_path import FastConnection

GET = b"GET / HTTP/1.1\r\nHost: app\r\n\r\n"


@pytest.fixture
async def host(frontend):
    app = frontend.route(host := await frontend.host())
    await frontend.until(lambda: app.usable)
    return host


@pytest.fixture(params=["whole", "aiohttp", "streamed"])
def answer(request, frontend, host, monkeypatch):
    if request.param == "whole" and frontend.fast:
        monkeypatch.delattr(proxy, "_relay")
    elif request.param == "aiohttp":
        monkeypatch.setattr(FastConnection, "_send_on", FastConnection._wake)

    def answer(status, headers):
        def respond(session, asked, _):
            session.send(Response(asked.id, status, headers, request.param == "streamed"), b"hi")
            session.send(End(asked.id))

        host.serve(respond)

    return answer


@pytest.mark.parametrize("status, body", [(200, b"hi"), (204, b""), (304, b"")])
async def test_no_content_type_is_made_up(frontend, answer, status, body):
    answer(status, [])
    response = await frontend.send()
    assert (response.status, response.body) == (status, body)
    assert "Content-Type" not in response.headers
    assert response.headers["Server"] == "funcyard"


async def test_a_functions_own_type_date_and_server_are_kept(frontend, answer):
    own = {
        "Content-Type": "application/octet-stream",
        "Date": "Thu, 01 Jan 2026 00:00:00 GMT",
        "Server": "Kestrel",
    }
    answer(200, list(own.items()))
    headers = (await frontend.send()).headers
    assert {name: ",".join(headers.getall(name)) for name in own} == own


@pytest.mark.parametrize("sent", [b"nonsense\r\n\r\n", GET.replace(b"app", b"nobody")])
async def test_an_error_names_no_software(frontend, host, sent):
    reader, writer = await frontend.raw(sent)
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    writer.close()
    assert b"python" not in head and b"aiohttp" not in head


def break_off(session, request, _):
    session.send(Response(request.id, 200, [], True), b"first")
    session.send(Chunk(request.id), b"second")
    session.send(Cancel(request.id))


async def test_a_broken_stream_is_cut_off_after_what_it_gave(frontend, host):
    host.serve(break_off)
    reader, writer = await frontend.raw(GET)
    assert (await reader.read()).endswith(b"\r\n\r\n5\r\nfirst\r\n6\r\nsecond\r\n")
    writer.close()


async def test_a_broken_stream_is_reset_where_a_close_would_end_it(frontend, host):
    """nginx speaks HTTP/1.0 to its upstreams unless told otherwise, and that has no chunks."""
    host.serve(break_off)
    reader, writer = await frontend.raw(GET.replace(b"1.1", b"1.0"))
    received = b""
    with pytest.raises(ConnectionResetError):
        while part := await reader.read(1000):
            received += part
    assert received.endswith(b"firstsecond")
    writer.close()
