"""A real FrontEnd and real link servers in the test's own loop, with the test as their host."""

import asyncio
import socket

import aiohttp
import pytest

from funcyard_core.wire.control import Endpoint, Route, Routes
from funcyard_core.wire.link import Accepting
from funcyard_frontend.__main__ import serve
from funcyard_frontend.headers import RequestHeaders
from funcyard_frontend.proxy import Proxy
from funcyard_frontend.routing import Routing
from funcyard_host.http.server import LinkServer


class Host(LinkServer):
    """Keeps each request unanswered until the test says otherwise."""

    def __init__(self):
        super().__init__()
        self.requests = []
        self.serve(lambda *request: self.requests.append(request))

    def answer_all(self, body=b"ok", headers=(("Content-Type", "text/plain"),)):
        def answer(session, request, _):
            session.respond(request.id, 200, list(headers), body)

        self.serve(answer)
        for request in self.requests:
            answer(*request)


class Bench:
    def __init__(self, routing, port, client):
        self.routing, self.port, self.client = routing, port, client
        self.hosts = []

    async def host(self, accepting=True):
        host = Host()
        port = await host.listen("127.0.0.1", 0)
        host.announce(Accepting(accepting))
        host.endpoint = Endpoint(
            name=f"instance-{len(self.hosts)}",
            address="127.0.0.1",
            port=port,
            frontend_secret=host.secrets[0],
            host_secret=host.secrets[1],
        )
        self.hosts.append(host)
        return host

    def route(self, *hosts, name="app", **fields):
        endpoints = [host.endpoint for host in hosts]
        route = Route(app=f"ns/{name}", hostnames=[name], endpoints=endpoints, **fields)
        self.routing.apply(Routes(routes=[route]))
        return self.routing.apps[route.app]

    def send(self, method="GET", path="/", host="app", headers=(), **options):
        async def exchange():
            url, sent = f"http://127.0.0.1:{self.port}{path}", [("Host", host), *headers]
            async with self.client.request(method, url, headers=sent, **options) as response:
                response.body = await response.read()
                return response

        return asyncio.create_task(exchange())

    async def raw(self, data):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(data)
        return reader, writer

    @staticmethod
    async def until(condition):
        async with asyncio.timeout(30):
            while not condition():
                await asyncio.sleep(0.005)


@pytest.fixture
async def frontend():
    routing, listener = Routing(hold_s=30), socket.create_server(("127.0.0.1", 0))
    runner = await serve(Proxy(routing, RequestHeaders([]), None), [listener])
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        bench = Bench(routing, listener.getsockname()[1], client)
        bench.server = runner.server
        yield bench
    routing.apply(Routes(routes=[], complete=True))
    for host in bench.hosts:
        host.close()
    await runner.cleanup()
