"""Microsoft Entra tokens for an app's workload identity, for any scope.

The app's service-account token is traded at the authority that the platform names. Nothing is
taken from the process's environment: in the monitor, an ambient identity or proxy would be the
platform's and not the app's. azure-identity is imported when the first token is needed.
"""

import asyncio
import re
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import aiohttp

from funcyard_bindings import network
from funcyard_bindings.contract import BindingContext
from funcyard_bindings.options import shared
from funcyard_bindings.sdks import Sdk
from funcyard_core.errors import SourceUnavailable

if TYPE_CHECKING:
    from azure.core.credentials import AccessToken

_PUBLIC_CLOUD = "login.microsoftonline.com"
_NOT_A_TOKEN = "the authority's reply is not a token; check its address"
_RETRY_S = 5
_MAX_REPLY_BYTES = 64 << 10


def app_credential(
    context: BindingContext, client_id: str = "", tenant_id: str = ""
) -> "Credential":
    """The app's credential. A connection's `clientId` and `tenantId` override the identity's."""
    key = (Credential, client_id, tenant_id)
    return shared(context, key, lambda: Credential(context, client_id, tenant_id))


@dataclass
class _Scope:
    """The token in hand for one scope, and the state of its renewal."""

    token: "AccessToken | None" = None
    renew_s: float = 0  # Unix time
    renewal: asyncio.Task[None] | None = None
    failure: str = ""

    def valid(self) -> "AccessToken | None":
        return self.token if self.token and time.time() < self.token.expires_on else None


class Credential:
    """An AsyncTokenCredential for Microsoft's SDKs and for our own clients.

    A token is renewed in the background at half its life, so it outlasts an outage of the
    authority. After a failure the authority is left alone for a few seconds. The SDK's own cache
    does neither.
    """

    def __init__(self, context: BindingContext, client_id: str, tenant_id: str) -> None:
        self._context, self._client_id, self._tenant_id = context, client_id, tenant_id
        self._sdk = Sdk(context, "azure-identity")
        self._scopes: dict[tuple[str, ...], _Scope] = {}

    async def get_token(self, *scopes: str, **_: object) -> "AccessToken":
        """Raises SourceUnavailable. A tenant that a server's challenge asks for is ignored."""
        scope = self._scopes.setdefault(scopes, _Scope())
        if scope.renewal is None and time.time() >= scope.renew_s:
            scope.renewal = asyncio.create_task(self._renew(scope, scopes))
        if scope.renewal is not None and not scope.valid():
            await asyncio.wait([scope.renewal])  # a caller that is cancelled does not cancel it
        if token := scope.valid():
            return token
        raise SourceUnavailable(f"no token was issued for it: {scope.failure}")

    async def _renew(self, scope: _Scope, scopes: tuple[str, ...]) -> None:
        try:
            scope.token = await self._exchange(scopes)
            scope.failure = "the authority's token has expired; check this machine's clock"
            delay_s = max((scope.token.expires_on - time.time()) / 2, _RETRY_S)
        except Exception as error:
            scope.failure, delay_s = network.cause(error), _RETRY_S
        scope.renewal, scope.renew_s = None, time.time() + delay_s

    async def _exchange(self, scopes: tuple[str, ...]) -> "AccessToken":
        context = self._context
        identity = await context.identity() if context.identity else None
        if identity is None:
            raise SourceUnavailable(
                "the app has no workload identity; give its service account one, "
                "or use a connection string"
            )
        client = self._client_id or context.settings.get("AZURE_CLIENT_ID") or identity.client_id
        tenant = self._tenant_id or context.settings.get("AZURE_TENANT_ID") or identity.tenant_id
        if not client or not tenant:
            raise SourceUnavailable("AZURE_CLIENT_ID or AZURE_TENANT_ID is not set")
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]*", tenant):  # it becomes part of a URL
            raise SourceUnavailable("the tenant must be a directory's id or its domain name")
        authority = identity.authority_host or _PUBLIC_CLOUD
        if "://" in authority and not authority.startswith("https://"):
            raise SourceUnavailable("the authority's address must begin with https://")
        assertion = (await identity.token()).strip()

        await self._sdk.load()
        from azure.core.exceptions import HttpResponseError
        from azure.core.pipeline.transport import AioHttpTransport
        from azure.identity.aio import ClientAssertionCredential

        # Unlike the SDK's own session, this one takes no proxy from the environment.
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=network.tls_context()),
            response_class=_BoundedResponse,
            auto_decompress=False,
        )
        try:
            credential = ClientAssertionCredential(
                tenant,
                client,
                lambda: assertion,
                authority=authority,
                transport=AioHttpTransport(session=session, session_owner=False),
                retry_total=0,
            )
        except TypeError:
            await session.close()
            raise self._sdk.incompatible() from None
        try:
            async with asyncio.timeout(network.REPLY_S), session:
                return await credential.get_token(*scopes)
        except HttpResponseError as error:
            if error.status_code is None:
                raise SourceUnavailable(_NOT_A_TOKEN) from None
            # Only the code is repeated, since the text may quote the request.
            code = re.search(r"AADSTS\d{1,10}", str(error))
            raise SourceUnavailable(
                f"the authority answered {code[0] if code else error.status_code}; "
                "check the identity's federated credential"
            ) from None
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
            raise SourceUnavailable(_NOT_A_TOKEN) from None

    async def aclose(self) -> None:
        for scope in self._scopes.values():
            if scope.renewal is not None:
                scope.renewal.cancel()
                await asyncio.wait([scope.renewal])
        self._scopes.clear()

    # The rest of the SDKs' protocol. The app's bindings share this object, so no client ends it.
    async def close(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


class _BoundedResponse(aiohttp.ClientResponse):
    """A reply that is refused once it passes the limit. The SDK would read any length."""

    async def read(self) -> bytes:
        body = b""
        async for chunk in self.content.iter_any():
            if len(body := body + chunk) > _MAX_REPLY_BYTES:
                raise SourceUnavailable("the authority's reply is over the limit of 64 KiB")
        return body
