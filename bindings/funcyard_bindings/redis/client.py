"""Connections to the Redis server that a binding's `connection` names."""

import asyncio
import contextlib
import hashlib
import re
import socket
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from redis import exceptions
from redis.asyncio import Connection, ConnectionPool
from yarl import URL

from funcyard_bindings import network
from funcyard_bindings.contract import Binding, BindingContext
from funcyard_bindings.options import connection_names, connection_string, required, shared
from funcyard_core.config import is_true, missing_setting
from funcyard_core.errors import AppConfigError, SourceUnavailable

Command = Sequence[str | bytes | int]


@dataclass(frozen=True)
class _Server:
    endpoint: network.Endpoint
    user: str | None
    password: str | None = field(repr=False)
    database: int


def _parse(context: BindingContext, setting: str, text: str) -> _Server:
    """StackExchange.Redis's form, which Azure takes, or a redis:// or rediss:// URL."""
    if re.match(r"rediss?://", text):
        url = URL(text)
        options = {
            "user": url.user or "",
            "password": url.password or "",
            "defaultdatabase": url.path.strip("/"),
            "ssl": str(url.scheme == "rediss"),
        }
    else:
        parts = [part.strip().partition("=") for part in text.split(",")]
        options = {name.strip().lower(): value.strip() for name, equals, value in parts if equals}
        url = URL("redis://" + next((name for name, equals, _ in parts if name and not equals), ""))
    if "servicename" in options:
        raise AppConfigError(
            f"The connection {setting!r} uses Redis Sentinel, which is not supported. "
            "Give the address of a Service that follows the primary."
        )
    if not url.host or (url.path.strip("/") and "defaultdatabase" not in options):
        raise ValueError
    tls = network.broker_tls(context, setting) if is_true(options.get("ssl")) else None
    port = url.port or (6380 if tls and not text.startswith("rediss://") else 6379)
    return _Server(
        network.Endpoint(url.host, port, tls, options.get("sslhost", "")),
        options.get("user") or None,
        options.get("password") or None,
        int(options.get("defaultdatabase") or 0),
    )


class _GuardedConnection(Connection):
    def __init__(self, *, context: BindingContext, server: _Server, **options: Any) -> None:
        super().__init__(
            username=server.user, password=server.password, db=server.database, **options
        )
        self._context, self._endpoint = context, server.endpoint

    async def _connect(self) -> None:
        self._reader, self._writer = await network.open_streams(self._context, self._endpoint)
        # A subscriber only reads, so nothing else would tell it that the server has vanished.
        connection = self._writer.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in (("TCP_KEEPIDLE", 15), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 3)):
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class Script:
    """Lua, so that moving an event from one key to another is all or nothing."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.digest = hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


class Client:
    def __init__(self, context: BindingContext, setting: str, server: _Server) -> None:
        self._setting = setting
        self._pool = ConnectionPool(
            connection_class=_GuardedConnection,
            max_connections=10_000,
            context=context,
            server=server,
            protocol=2,  # under 3, a server may tell the library to dial another address
            socket_timeout=None,
        )

    @contextlib.asynccontextmanager
    async def connection(self, timeout_s: float | None = network.REPLY_S) -> AsyncIterator[Any]:
        connection = None
        try:
            async with asyncio.timeout(timeout_s):
                async with asyncio.timeout(network.REPLY_S):
                    connection = await self._pool.get_connection()  # type: ignore[no-untyped-call]
                yield connection
        except BaseException as error:
            if connection is not None:  # it may still have replies to come
                await connection.disconnect(nowait=True)
            if not isinstance(error, Exception):
                raise
            raise SourceUnavailable(
                f"Redis at the connection {self._setting!r} cannot be used: {_cause(error)}."
            ) from None
        finally:
            if connection is not None:
                await self._pool.release(connection)

    async def run(self, *commands: Command) -> list[Any]:
        """Only connecting is tried again: a command such as INCR must not be sent twice."""
        async with contextlib.AsyncExitStack() as exits:
            connection = await network.patiently(
                lambda: exits.enter_async_context(self.connection())
            )
            await connection.send_packed_command(connection.pack_commands(commands))
            return [await connection.read_response() for _ in commands]

    async def evaluate(
        self, script: Script, keys: Command, arguments: Command, timeout_s: float = network.REPLY_S
    ) -> Any:
        async with self.connection(timeout_s) as connection:
            await connection.send_command("EVALSHA", script.digest, len(keys), *keys, *arguments)
            with contextlib.suppress(exceptions.NoScriptError):
                return await connection.read_response()
            await connection.send_command("EVAL", script.text, len(keys), *keys, *arguments)
            return await connection.read_response()

    async def aclose(self) -> None:
        with contextlib.suppress(exceptions.RedisError, OSError):
            await asyncio.wait_for(self._pool.disconnect(), 2)


def _cause(error: Exception) -> str:
    if isinstance(error, exceptions.AuthenticationError):
        return "it refused the user name or password"
    if isinstance(error, exceptions.MovedError):
        return "it is a Redis Cluster, which is not supported; use a server with one endpoint"
    if isinstance(error, exceptions.ResponseError):
        # Redis 6 begins with the place in the script. What is in quotes is the command's arguments.
        text = re.sub(r"^Error running script .{0,100}@user_script: ?\d+: -?", "", str(error))
        said = re.match(r"[\w ,.:=()-]{0,100}", text, re.ASCII)
        return f'it answered "{said[0].strip() if said else ""}"'
    return network.cause(error)


def open_client(binding: Binding, context: BindingContext) -> Client:
    # The extension's previews called it connectionStringSetting.
    name = str(binding.get("connectionstringsetting") or required(binding, "connection"))
    for setting in connection_names(name):
        if text := connection_string(context.settings, setting):
            try:
                server = _parse(context, setting, text.strip())
            except ValueError:
                raise AppConfigError(
                    f"The app setting {setting!r} must be a Redis connection such as "
                    "host:6380,password=...,ssl=True or rediss://:password@host:6380."
                ) from None
            return shared(context, server, lambda: Client(context, name, server))  # noqa: B023
        if f"{setting}:redisHostName" in context.settings:
            raise AppConfigError(
                f"The connection {name!r} signs in to Redis with Microsoft Entra, which is not "
                f"supported. Set {name!r} to a connection string with an access key."
            )
    raise missing_setting(name)
