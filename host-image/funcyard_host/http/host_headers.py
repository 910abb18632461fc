"""The headers that the host adds to a response."""

from typing import NamedTuple

from funcyard_core.wire.control import Assign
from funcyard_core.wire.link import Request
from funcyard_host.aspnet.responses import Headers
from funcyard_host.host_json import HostJson
from funcyard_host.http.cors import Cors

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


class HostHeaders(NamedTuple):
    defaults: Headers
    """host.json's `customHeaders`, which give way to the response's own."""
    overrides: Headers
    """CORS and HSTS headers. They replace the response's own: browsers refuse a repeated one."""


class HeaderPolicy:
    """The headers that host.json and the app's `cors` add to every response."""

    def __init__(self, host: HostJson, assign: Assign) -> None:
        self.cors = None
        if assign.cors_origins:
            self.cors = Cors(assign.cors_origins, credentials=assign.cors_credentials)
        self._host = host

    def headers(self, request: Request) -> HostHeaders:
        overrides = self.cors.headers(request) if self.cors else []
        if self._host.hsts and _may_insist_on_https(request.origin):
            overrides.append(("Strict-Transport-Security", self._host.hsts))
        return HostHeaders(self._host.custom_headers, overrides)


def _may_insist_on_https(origin: str) -> bool:
    """Whether to send HSTS. Not for localhost, as in ASP.NET Core: it would cover every port."""
    scheme, _, authority = origin.lower().partition("://")
    return scheme == "https" and not {authority, authority.rpartition(":")[0]} & set(_LOOPBACK)


def with_host_headers(own: Headers, added: HostHeaders | None) -> Headers:
    if added is None:
        return own
    given = {name.lower() for name, _ in own}
    headers = own + [header for header in added.defaults if header[0].lower() not in given]
    replaced = {name.lower() for name, _ in added.overrides} - {"vary"}
    return [header for header in headers if header[0].lower() not in replaced] + added.overrides
