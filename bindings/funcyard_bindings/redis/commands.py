"""The `redis` input and output: a command, with its arguments separated by spaces."""

from funcyard_bindings.contract import Binding, BindingContext, Expand
from funcyard_bindings.options import required
from funcyard_bindings.payloads import is_binary, items, payload
from funcyard_bindings.redis.client import open_client
from funcyard_core.errors import AppConfigError
from funcyard_core.values import Value

# Those that Azure allows an input: they change nothing and give one value.
_READS = frozenset(
    {
        *("BITCOUNT", "BITPOS", "GET", "GETBIT", "GETRANGE", "STRLEN", "SUBSTR"),
        *("DBSIZE", "DUMP", "EXISTS", "RANDOMKEY", "TOUCH", "TYPE"),
        *("EXPIRETIME", "PEXPIRETIME", "PTTL", "TTL"),
        *("HEXISTS", "HGET", "HLEN", "HSTRLEN", "LINDEX", "LLEN", "XLEN"),
        *("GEODIST", "PFCOUNT", "SCARD", "SINTERCARD", "SISMEMBER"),
        *("ZCARD", "ZCOUNT", "ZINTERCARD", "ZLEXCOUNT", "ZSCORE"),
    }
)


def _read_command(text: str) -> list[str]:
    words = text.split(" ")
    if words[0].upper() not in _READS:
        raise AppConfigError(
            "A redis input's command must only read, and give one value, as GET and HGET do. "
            "Use a Redis client in the function for any other."
        )
    return words


class RedisInput:
    def __init__(self, binding: Binding, context: BindingContext) -> None:
        self._client = open_client(binding, context)
        self._command = required(binding, "command")
        self._binary = is_binary(binding)
        if not self._command.startswith("{"):
            _read_command(self._command)

    async def read(self, expand: Expand) -> Value | None:
        [reply] = await self._client.run(_read_command(expand(self._command)))
        if reply is None:
            return None
        return payload(reply if isinstance(reply, bytes) else str(reply).encode(), self._binary)


class RedisOutput:
    def __init__(self, binding: Binding, context: BindingContext) -> None:
        self._client = open_client(binding, context)
        self._command = required(binding, "command")

    async def write(self, value: Value, expand: Expand) -> None:
        command = expand(self._command).encode().split()
        if commands := [[*command, *item.split(b" ")] for item in items(value)]:
            await self._client.run(*commands)
