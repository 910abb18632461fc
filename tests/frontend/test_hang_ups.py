"""What becomes of a request whose client has left."""

import select

import pytest

from funcyard_core.wire.link import Response
from funcyard_core.wire.stream import Cancel, End
from funcyard_core.wire.worker import Failed, Result
from funcyard_frontend import routed_app

GET = b"GET /api/f HTTP/1.1\r\nHost: app\r\n\r\n"


def post(length):
    head = b"POST /api/f HTTP/1.1\r\nHost: app\r\nContent-Length: %d\r\n\r\n" % length
    return head + bytes(length)


class Listener(list):
    def from_frontend(self, message, _):
        self.append(type(message))

    def __bool__(self):
        return True


@pytest.fixture
async def linked(frontend):
    app = frontend.route(host := await frontend.host())
    heard = Listener()

    def take(session, request, body):
        host.requests.append((session, request, body))
        session.streams[request.id] = heard

    host.serve(take)
    await frontend.until(lambda: app.usable)
    return app, host, heard


@pytest.mark.parametrize(
    "sent",
    [GET, GET.replace(b"1.1\r\n", b"1.0\r\nConnection: keep-alive\r\n"), post(300_000)],
    ids=["fast", "aiohttp", "uploaded"],
)
async def test_the_host_is_told_and_the_call_counts_until_it_ends(frontend, linked, sent):
    app, host, heard = linked
    _, writer = await frontend.raw(sent)
    await frontend.until(lambda: host.requests and (End in heard or sent.startswith(b"GET")))
    writer.close()
    await frontend.until(lambda: Cancel in heard)
    [link] = app.usable
    link.retire()
    assert (app.requests, link.load, link.channel.closed.done()) == (1, 1, False)
    host.answer_all()
    await frontend.until(lambda: not app.requests and link.channel.closed.done())


async def test_a_stream_is_cancelled(frontend, linked):
    app, host, heard = linked
    reader, writer = await frontend.raw(GET)
    await frontend.until(lambda: host.requests)
    [(session, request, _)] = host.requests
    session.send(Response(request.id, 200, [], True), b"first")
    await reader.readuntil(b"first")
    writer.close()
    await frontend.until(lambda: Cancel in heard and not app.requests)


UNREAD = post(300_000)[:30_000]  # the FrontEnd has stopped reading this when its client leaves


@pytest.mark.parametrize("sent", [GET, post(1000), UNREAD], ids=["get", "post", "unread"])
async def test_a_held_request_is_forgotten_and_its_room_goes_to_a_live_client(
    frontend, monkeypatch, sent
):
    if sent is UNREAD and not hasattr(select, "POLLRDHUP"):
        pytest.skip("Only Linux shows a hang-up behind bytes that have not been read.")
    frontend.server._options["read_bufsize"] = 1 << 10
    app, holding = frontend.route(), frontend.routing._holding
    _, writer = await frontend.raw(sent)
    await frontend.until(lambda: app.held)
    monkeypatch.setattr(routed_app, "MAX_APP_HELD_BYTES", holding.bytes + 1000)
    writer.close()
    await frontend.until(lambda: not app.requests)
    assert (len(app.held), holding.bytes, app.statuses) == (0, 0, {499: 1})
    live = frontend.send()
    await frontend.until(lambda: app.held)
    frontend.route(host := await frontend.host())
    host.answer_all()
    assert (await live).status == 200


RETRY = {"strategy": "fixedDelay", "maxRetryCount": -1, "delayInterval": "00:00:00"}


@pytest.mark.parametrize("host_json", [{}, {"retry": RETRY}], ids=["plain", "retried"])
@pytest.mark.parametrize("sent", [GET, post(300_000)], ids=["small", "streamed"])
async def test_the_worker_hears_of_that_call_alone_which_runs_on_but_is_not_retried(
    frontend, dispatching, host_json, sent
):
    host = await dispatching(**host_json)
    worker = host.worker
    staying = frontend.send(path="/api/f")
    await frontend.until(lambda: worker.calls)
    _, writer = await frontend.raw(sent)
    await frontend.until(lambda: len(worker.calls) == 2)
    stays, left = worker.calls
    await frontend.until(lambda: not worker.calls[left].uploading)
    writer.close()
    await frontend.until(lambda: worker.hang_ups)
    assert (worker.hang_ups, Cancel in worker.sent) == ([left], False)
    assert (host.dispatcher.outstanding, host.app.requests) == (2, 2)
    worker.calls.pop(left).hear(Failed(left, "cancelled"), b"")
    worker.finish(stays)
    assert (await staying).status == 200
    await frontend.until(lambda: not host.dispatcher.outstanding and not host.app.requests)


async def test_a_call_that_waited_its_turn_hears_as_it_starts(frontend, dispatching):
    host = await dispatching(extensions={"http": {"maxConcurrentRequests": 1}})
    first = frontend.send(path="/api/f")
    await frontend.until(lambda: host.worker.calls)
    _, writer = await frontend.raw(GET)
    await frontend.until(lambda: host.dispatcher.outstanding == 2)
    writer.close()
    await frontend.until(lambda: host.dispatcher._waiting[0].__self__.hung_up)
    host.worker.finish(*host.worker.calls)
    await first
    await frontend.until(lambda: host.worker.calls)
    assert host.worker.hang_ups == list(host.worker.calls)
    host.worker.finish(*host.worker.calls)


@pytest.mark.parametrize("direction", ["upload", "download"])
async def test_a_call_left_in_the_middle_of_a_body_is_also_cancelled(
    frontend, dispatching, direction
):
    worker = (await dispatching()).worker
    reader, writer = await frontend.raw(post(300_000)[:1000] if direction == "upload" else GET)
    await frontend.until(lambda: worker.calls)
    [(call_id, call)] = worker.calls.items()
    if direction == "download":
        call.hear(Result(call_id, [], 200, more=True), b"first")
        await reader.readuntil(b"first")
    writer.close()
    await frontend.until(lambda: Cancel in worker.sent)
    assert worker.hang_ups == [call_id]


async def test_a_lost_frontend_takes_its_clients_with_it(frontend, dispatching):
    host = await dispatching()
    pending = frontend.send(path="/api/f")
    await frontend.until(lambda: host.worker.calls)
    host.app.usable[0].channel.abort("lost")
    assert (await pending).status == 502
    await frontend.until(lambda: host.worker.hang_ups == list(host.worker.calls))


async def test_a_stream_that_fails_at_once_still_gives_its_first_part(frontend, dispatching):
    worker = (await dispatching(retry=RETRY)).worker
    reader, writer = await frontend.raw(GET)
    await frontend.until(lambda: worker.calls)
    call_id, call = worker.calls.popitem()
    call.hear(Result(call_id, [], 200, more=True), b"first")
    call.hear(Failed(call_id, "broken"), b"")
    received = await reader.read()
    writer.close()
    assert received.startswith(b"HTTP/1.1 200") and received.endswith(b"\r\n5\r\nfirst\r\n")
