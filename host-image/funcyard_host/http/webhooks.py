"""The extensions' HTTP endpoints, under /runtime/webhooks."""

import logging

from funcyard_bindings.contract import Invoker, WebhookRequest
from funcyard_bindings.registry import Extensions
from funcyard_core import keys as names
from funcyard_core.wire.link import Request
from funcyard_host.calls import Runtime
from funcyard_host.direct_invoker import DirectInvoker
from funcyard_host.function import Function
from funcyard_host.http.auth import has_key
from funcyard_host.http.responses import Response

log = logging.getLogger("funcyard.host")

WEBHOOK_ROUTE = "runtime/webhooks/{name}/{*rest}"


def _system_key(webhook: str) -> str:
    return f"{webhook}_extension"


class Webhooks:
    def __init__(self, runtime: Runtime, functions: list[Function], extensions: Extensions) -> None:
        invokers: dict[Invoker, str] = {
            DirectInvoker(runtime, function): function.spec.kind
            for function in functions
            if not function.spec.disabled
        }
        self._webhooks = extensions.webhooks(invokers)
        self.system_keys = [_system_key(name) for name in self._webhooks]
        """The keys that the controller is to generate, if the app lacks them."""
        self.keys: dict[str, str] = {}

    def admits(self, name: str, request: Request, query: dict[str, str]) -> bool:
        """A webhook takes its own system key or the master key, and no other extension's key."""
        name = name.lower()
        if (webhook := self._webhooks.get(name)) is not None and webhook.anonymous:
            return True
        own = (names.MASTER, names.SYSTEM_PREFIX + _system_key(name))
        return has_key(request, query, frozenset(filter(None, map(self.keys.get, own))))

    async def handle(
        self, request: Request, path: list[str], query: dict[str, str], body: bytes
    ) -> Response:
        """`path` begins with the webhook's name."""
        name = path[0].lower()
        if (webhook := self._webhooks.get(name)) is None:
            return 404, [], b""
        given = WebhookRequest(
            request.method, request.origin, path[1:], query, request.headers, body
        )
        try:
            status, headers, answer = await webhook.handle(given)
        except Exception:
            log.exception("The %s webhook failed", name)
            return 500, [], b""
        return status, list(headers), answer
