"""A stand-in for Microsoft Entra's token endpoint, on loopback and with TLS."""

import asyncio
import inspect
import ssl
import time

import jwt
from aiohttp import web

from funcyard_bindings.contract import WorkloadIdentity


def identity_at(authority):
    """A `BindingContext.identity` whose service-account token is "own"."""

    async def identity():
        return WorkloadIdentity("client", "tenant", authority, lambda: asyncio.sleep(0, "own\n"))

    return identity


class Authority:
    """Issues tokens that Azurite accepts, unless a test sets `answer(request)`."""

    def __init__(self, certificate):
        self.certificate = certificate
        self.asked = []  # the path and form of each request
        self.answer = None

    async def __aenter__(self):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(self.certificate)
        self._runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.url = f"https://127.0.0.1:{self._runner.addresses[0][1]}/"
        self.identity = identity_at(self.url)
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
        form = dict(await request.post())
        self.asked.append((request.path, form))
        if self.answer is not None:
            response = self.answer(request)
            return await response if inspect.isawaitable(response) else response
        now = int(time.time())
        claims = {"iss": "https://sts.windows.net/t/", "aud": form["scope"].rpartition("/")[0]}
        claims |= {"iat": now - 60, "nbf": now - 60, "exp": now + 3600}
        return web.json_response({"access_token": jwt.encode(claims, "k" * 32), "expires_in": 3600})
