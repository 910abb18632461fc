"""Trading the app's service-account token for one that Storage accepts."""

import asyncio
import re
import time
from urllib.parse import quote, urlencode

import msgspec
from yarl import URL

from funcyard_bindings.contract import BindingContext
from funcyard_bindings.storage.account import Account
from funcyard_bindings.storage.transport import Transport
from funcyard_core.errors import SourceUnavailable

_RETRY_S = 5


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float


class Tokens:
    """Only ever the app's own identity: in the operator, an ambient one would be the operator's."""

    def __init__(self, account: Account, context: BindingContext, transport: Transport) -> None:
        self._account, self._context, self._transport = account, context, transport
        self._lock = asyncio.Lock()
        self._token = self._failure = ""
        self._renew_s = self._expires_s = 0.0

    async def get(self) -> str:
        async with self._lock:
            if (now_s := time.monotonic()) >= self._renew_s:
                try:
                    grant = await self._exchange()
                    self._token = grant.access_token
                    self._expires_s = now_s + grant.expires_in
                    self._renew_s = now_s + grant.expires_in / 2
                except SourceUnavailable as error:
                    self._failure, self._renew_s = str(error), now_s + _RETRY_S
            # A token in hand outlasts an outage of the authority.
            if now_s >= self._expires_s:
                raise SourceUnavailable(f"no token was issued for it: {self._failure}")
            return self._token

    async def _exchange(self) -> _Grant:
        context, account = self._context, self._account
        identity = await context.identity() if context.identity else None
        if identity is None:
            raise SourceUnavailable(
                "the app has no workload identity; give its service account one, "
                "or use a connection string"
            )
        client = account.client_id or context.settings.get("AZURE_CLIENT_ID") or identity.client_id
        tenant = account.tenant_id or context.settings.get("AZURE_TENANT_ID") or identity.tenant_id
        if not client or not tenant:
            raise SourceUnavailable("AZURE_CLIENT_ID or AZURE_TENANT_ID is not set")
        authority = identity.authority_host.rstrip("/") or "login.microsoftonline.com"
        if "://" not in authority:
            authority = f"https://{authority}"
        form = {
            "grant_type": "client_credentials",
            "scope": "https://storage.azure.com/.default",
            "client_id": client,
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "client_assertion": (await identity.token()).strip(),
        }
        reply = await self._transport.send(
            "POST",
            URL(f"{authority}/{quote(tenant, safe='')}/oauth2/v2.0/token"),
            {"Content-Type": "application/x-www-form-urlencoded"},
            urlencode(form).encode(),
            limit=64 << 10,
            timeout_s=10,
        )
        try:
            return msgspec.json.decode(reply.body, type=_Grant, strict=False)
        except (msgspec.DecodeError, RecursionError):
            code = re.search(rb"AADSTS\d{1,10}", reply.body)
            raise SourceUnavailable(
                f"the authority answered {code[0].decode() if code else reply.status}; "
                "check the identity's federated credential"
            ) from None
