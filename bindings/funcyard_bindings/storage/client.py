"""Signed requests to one service of one storage account.

This stands in for Microsoft's SDK, whose import would delay a waking app and whose pipeline is
too costly for a controller that polls every sleeping app each second.
"""

import asyncio
import base64
import hmac
import re
import time
from collections.abc import Container, Iterable, Mapping
from email.utils import formatdate, parsedate_to_datetime
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from yarl import URL

from funcyard_bindings import network
from funcyard_bindings.contract import BindingContext
from funcyard_bindings.credentials import app_credential
from funcyard_bindings.options import shared
from funcyard_bindings.storage.account import Account, Service, find_account
from funcyard_bindings.storage.transport import Body, Reply, ReplyTooLarge, Transport, length
from funcyard_core.errors import SourceUnavailable

_SCOPE = "https://storage.azure.com/.default"
_VERSIONS = {"blob": "2021-12-02", "queue": "2021-12-02", "table": "2020-12-06"}
_SIGNED_HEADERS = (
    "Content-Encoding", "Content-Language", "Content-Length", "Content-MD5", "Content-Type", "Date",
    "If-Modified-Since", "If-Match", "If-None-Match", "If-Unmodified-Since", "Range",
)  # fmt: skip
_MAX_XML_PARTS = 200_000
_SIGNATURE_S = 60  # Storage accepts one for 15 minutes
_PASSING = (408, 429, 500, 502, 503, 504)
_REMEDIES = {
    401: "Check the identity's tenant.",
    403: "Check the connection's key or signature, or the identity's role on the account.",
}


class StorageClient:
    def __init__(self, account: Account, context: BindingContext) -> None:
        self.account = account
        self._transport = shared(context, Transport, lambda: Transport(context))
        self._credential = app_credential(context, account.client_id, account.tenant_id)
        self._kept: dict[str, tuple[int, URL, dict[str, str]]] = {}

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] = {},
        *,
        headers: Mapping[str, str] = {},
        body: Body | None = None,
        allow: Container[int] = (),
        retry: bool = False,
        repeated: bool = False,
        limit: int = 1 << 20,
        timeout_s: float | None = None,
        into: Path | None = None,
    ) -> Reply:
        """Raises SourceUnavailable unless the status is a success, or one that is allowed.

        `repeated` marks the one request that polls this path. Its signature, a quarter of its
        cost, is used again for a while. With `into`, the reply's body goes to that file.
        """
        if {".", ".."} & set(path.split("/")):
            # A name may come from a caller, and servers and proxies resolve these.
            raise ValueError("A name in Storage cannot have . or .. between its slashes.")
        for delay_s in (*network.RETRY_DELAYS_S, None) if retry else (None,):
            try:
                period = int(time.time() // _SIGNATURE_S)
                if repeated and (kept := self._kept.get(path)) and kept[0] == period:
                    _, url, signed = kept
                else:
                    url, signed = await self._sign(method, path, query, headers, body)
                    if repeated and (self.account.key or self.account.signature):
                        self._kept[path] = period, url, signed
                reply = await self._transport.send(
                    method,
                    url,
                    signed,
                    body,
                    limit=limit,
                    timeout_s=timeout_s or network.REPLY_S,
                    into=into,
                )
            except SourceUnavailable as error:
                failure = self.failure(f"cannot be read or written: {error}.")
                if isinstance(error, ReplyTooLarge):
                    raise ReplyTooLarge(str(failure), error.size_bytes) from None
                if delay_s is None:
                    raise failure from None
            else:
                if delay_s is None or reply.status not in _PASSING:
                    break
            await asyncio.sleep(delay_s)
        if reply.status == 404 and "x-ms-request-id" not in reply.headers:
            raise self.not_storage()  # and so it says nothing of whether a queue is empty
        if reply.status < 300 or reply.status in allow:
            return reply
        remedy = _REMEDIES.get(reply.status, "")
        raise self.failure(f"answered {reply.status} {error_code(reply)}".strip() + f". {remedy}")

    async def write(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] = {},
        *,
        parent: tuple[str, Mapping[str, object]],
        headers: Mapping[str, str],
        body: Body,
        allow: Iterable[int] = (),
    ) -> Reply:
        """Write to a queue or container, which a PUT of `parent` makes if it is missing."""
        attempt = partial(self.request, method, path, query, headers=headers, body=body, retry=True)
        reply = await attempt(allow=[404, *allow])
        if reply.status != 404:
            return reply
        await self.request("PUT", *parent, allow=[409], retry=True)
        return await attempt(allow=[*allow])

    def not_storage(self) -> SourceUnavailable:
        return self.failure("does not answer as Storage does. Check its endpoint.")

    def failure(self, what: str) -> SourceUnavailable:
        service, setting = self.account.service.title(), self.account.setting
        return SourceUnavailable(f"{service} storage at the connection {setting!r} {what}".strip())

    def parse(self, reply: Reply) -> ElementTree.Element:
        try:
            text = reply.body.decode("utf-8-sig")
            # Entities, or nothing but tags, would take far more memory than the reply's length.
            if "<!DOCTYPE" not in text and text.count("<") + text.count("=") < _MAX_XML_PARTS:
                return ElementTree.fromstring(text)
        except (ElementTree.ParseError, UnicodeDecodeError):
            pass
        raise self.not_storage()

    def url(self, path: str) -> str:
        return self.account.url + "/" + quote(path, safe="/$()',=")

    async def _sign(
        self,
        method: str,
        path: str,
        query: Mapping[str, object],
        headers: Mapping[str, str],
        body: Body | None,
    ) -> tuple[URL, dict[str, str]]:
        account = self.account
        parts = filter(None, (urlencode(query, quote_via=quote), account.signature))
        url = URL(f"{self.url(path)}?{'&'.join(parts)}", encoded=True)
        signed = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": _VERSIONS[account.service]}
        signed.update(headers)
        if body:
            signed["Content-Length"] = str(length(body))
        if account.key:
            signed["Authorization"] = shared_key(account, method, url.raw_path, query, signed)
        elif not account.signature:
            token = await self._credential.get_token(_SCOPE)
            signed["Authorization"] = f"Bearer {token.token}"
        return url, signed


def shared_key(
    account: Account,
    method: str,
    raw_path: str,
    query: Mapping[str, object],
    headers: Mapping[str, str],
) -> str:
    resource = f"/{account.name}{raw_path}"
    if account.service == "table":
        lines = [method, "", headers.get("Content-Type", ""), headers["x-ms-date"], resource]
    else:
        lines = [
            method,
            *(headers.get(name, "") for name in _SIGNED_HEADERS),
            *(f"{name}:{headers[name]}" for name in sorted(headers) if name.startswith("x-ms-")),
            resource,
            *(f"{name}:{query[name]}" for name in sorted(query)),
        ]
    digest = hmac.digest(account.key, "\n".join(lines).encode(), "sha256")
    return f"SharedKey {account.name}:{base64.b64encode(digest).decode()}"


def error_code(reply: Reply) -> str:
    """Such as QueueNotFound. Nothing else of a reply is repeated: it may quote the request."""
    code = reply.headers.get("x-ms-error-code", "")
    return code if re.fullmatch(r"[A-Za-z0-9]{1,64}", code) else ""


def iso_time(http_date: str | None) -> str | None:
    return parsedate_to_datetime(http_date).isoformat() if http_date else None


def open_client(context: BindingContext, connection: object, service: Service) -> StorageClient:
    account = find_account(context.settings, connection, service)
    return shared(context, account, lambda: StorageClient(account, context))
