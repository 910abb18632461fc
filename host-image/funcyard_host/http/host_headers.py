"""The headers that the host adds to a response."""

from typing import NamedTuple

from funcyard_host.http.session import Headers


class HostHeaders(NamedTuple):
    defaults: Headers
    """host.json's `customHeaders`, which give way to the response's own."""
    overrides: Headers
    """Those of CORS, which replace the response's own: browsers refuse one that comes twice."""


def with_host_headers(own: Headers, added: HostHeaders | None) -> Headers:
    if added is None:
        return own
    given = {name.lower() for name, _ in own}
    headers = own + [header for header in added.defaults if header[0].lower() not in given]
    replaced = {name.lower() for name, _ in added.overrides} - {"vary"}
    return [header for header in headers if header[0].lower() not in replaced] + added.overrides
