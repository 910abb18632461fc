"""Quick calls in the past must not send a burst of slow ones to one instance."""

import asyncio

import pytest

from funcyard_core.wire.link import Request
from funcyard_frontend import routed_app

GET = b"GET / HTTP/1.1\r\nHost: app\r\n\r\n"


@pytest.mark.parametrize("at_once", [True, False], ids=["in one turn", "one by one"])
async def test_a_slow_burst_on_a_route_that_was_quick_is_spread(frontend, at_once):
    hosts = [await frontend.host() for _ in range(4)]
    app = frontend.route(*hosts)
    await frontend.until(lambda: len(app.usable) == 4)
    clients = [await frontend.raw(b"") for _ in range(32)]
    for host in hosts:
        host.answer_all()
    reader, writer = clients[0]
    for _ in range(1500):
        writer.write(GET)
        await reader.readuntil(b"\r\n\r\nok")
    for host in hosts:
        host.serve(lambda *request, host=host: host.requests.append(request))
    for _, writer in clients:
        writer.write(GET)
        if not at_once:
            await asyncio.sleep(0)
    await frontend.until(lambda: sum(len(host.requests) for host in hosts) == 32)
    loads = [len(host.requests) for host in hosts]
    for _, writer in clients:
        writer.close()
    assert loads == [8, 8, 8, 8]


class Traffic:
    """Calls to four real links, which begin and end at the times that a test names."""

    def __init__(self, app):
        self.app, self.now_s = app, 1000.0

    def begin(self, count):
        """Requests that arrive in one turn of the loop."""
        calls = []
        for _ in range(count):
            link, request = self.app.take(), Request(0, "GET", "", "/", {}, False)
            link.start(request, b"", None)
            calls.append((link, request.id, self.now_s))
        for link in self.app.usable:
            link.channel._outgoing.clear()
        return calls

    def end(self, calls, after_s):
        self.now_s += after_s
        for link, request_id, sent_s in calls:
            del link._pending[request_id]
            link.release()
            self.app.balancer.answered(link, sent_s, self.now_s)

    def steady(self, at_once, each_s, for_s=0.6):
        for _ in range(round(for_s / each_s)):
            self.end(self.begin(at_once), each_s)

    def loads_of_burst(self, count):
        calls = self.begin(count)
        loads = sorted(link.load for link in self.app.usable)
        self.end(calls, 0)
        return loads


@pytest.fixture
async def traffic(frontend, monkeypatch):
    app = frontend.route(*[await frontend.host() for _ in range(4)])
    await frontend.until(lambda: len(app.usable) == 4)
    traffic = Traffic(app)
    monkeypatch.setattr(routed_app, "perf_counter", lambda: traffic.now_s)
    yield traffic
    for link in app.usable:
        link._pending.clear()


async def test_short_calls_stay_together_under_sustained_load(traffic):
    traffic.steady(32, 0.004)
    assert traffic.loads_of_burst(32) == [0, 0, 0, 32]


async def test_a_burst_beyond_the_sustained_load_is_spread(traffic):
    traffic.steady(3, 0.002)
    assert traffic.loads_of_burst(48) == [12] * 4


async def test_a_burst_after_a_pause_is_spread(traffic):
    traffic.steady(32, 0.004)
    traffic.now_s += 0.1
    assert traffic.loads_of_burst(32) == [8] * 4


async def test_calls_are_spread_while_one_runs_long_and_for_a_while_after(traffic):
    traffic.steady(32, 0.004)
    slow = traffic.begin(1)
    traffic.steady(32, 0.004)
    assert max(traffic.loads_of_burst(31)) <= 9
    traffic.end(slow, 0)
    traffic.steady(32, 0.004)
    assert max(traffic.loads_of_burst(32)) <= 9
    traffic.now_s += 10
    traffic.steady(32, 0.004)
    assert max(traffic.loads_of_burst(32)) == 32


async def test_under_deep_load_longer_calls_go_in_batches(traffic):
    traffic.steady(120, 0.1, for_s=3)
    assert traffic.loads_of_burst(8) == [0, 0, 0, 8]
    traffic.steady(120, 5, for_s=50)
    assert traffic.loads_of_burst(8) == [2] * 4
