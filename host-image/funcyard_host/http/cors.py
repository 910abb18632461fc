"""Cross-origin requests, answered for the whole app as App Service does."""

from funcyard_core.wire.link import Request
from funcyard_host.aspnet.responses import Headers


class Cors:
    def __init__(self, origins: list[str], *, credentials: bool) -> None:
        self._origins = frozenset(origin.lower().rstrip("/") for origin in origins)
        self._credentials = credentials

    def headers(self, request: Request) -> Headers:
        origin = request.headers.get("origin", "")
        if origin.lower() not in self._origins:
            # The wildcard never carries credentials: any site could then act as the user.
            wildcard = [("Access-Control-Allow-Origin", "*")] if "*" in self._origins else []
            return [*wildcard, ("Vary", "Origin")]
        headers = [("Access-Control-Allow-Origin", origin), ("Vary", "Origin")]
        if self._credentials:
            headers.append(("Access-Control-Allow-Credentials", "true"))
        return headers

    def preflight(self, request: Request) -> Headers | None:
        """The answer's headers, if this is a preflight request."""
        asked = request.headers
        method = asked.get("access-control-request-method")
        if request.method != "OPTIONS" or method is None or "origin" not in asked:
            return None
        headers = self.headers(request)
        if headers[0][0] == "Access-Control-Allow-Origin":
            headers.append(("Access-Control-Allow-Methods", method))
            if names := asked.get("access-control-request-headers"):
                headers.append(("Access-Control-Allow-Headers", names))
        return headers
