"""A worker's RpcLog as a line of the app's log."""

from typing import Any

from funcyard_core.wire import worker as wire
from funcyard_host.channels.functionrpc import java
from funcyard_host.logs import DEBUG, INFORMATION

_MAX_LENGTH = 64 << 10
_MAX_NAME_LENGTH = 256
_NO_EVENT = "0"
_PLAIN_KINDS = ("string", "json", "int", "double")
_NONE = wire.LEVELS.index("None")
_SYSTEM, _METRIC = 1, 2  # of RpcLog.Category
_WEB_SERVER_LOGS = ("Microsoft.AspNetCore.", "Microsoft.Hosting.")


def level_of(line: Any) -> int:
    """The level at which to write the line, or -1 if it is no log."""
    level, kind = int(line.level), line.log_category
    if kind == _METRIC or level >= _NONE:
        return -1
    # The worker's own logs become Debug. ASP.NET's hold each URL, and so any key in it.
    if level == INFORMATION and (
        kind == _SYSTEM
        or line.category.startswith(_WEB_SERVER_LOGS)
        or line.message.endswith(java.CALL_LOG_END)
    ):
        return DEBUG
    return level


def log(line: Any, level: int, call_id: int, function: str) -> wire.Log:
    text = line.message
    if line.HasField("exception"):
        message, stack = line.exception.message, java.apps_stack(line.exception.stack_trace)
        parts = (stack,) if message in stack.partition("\n")[0] else (message, stack)
        text = "\n".join([text, *(part for part in parts if part not in text)])
    event = line.event_id if line.event_id != _NO_EVENT else ""
    named = (line.category[:_MAX_NAME_LENGTH], event[:_MAX_NAME_LENGTH])
    return wire.Log(call_id, function, level, text[:_MAX_LENGTH], *named, _properties(line))


def _properties(line: Any) -> dict[str, Any] | None:
    if not line.propertiesMap or line.ByteSize() > _MAX_LENGTH:
        return None
    kinds = ((name, data, data.WhichOneof("data")) for name, data in line.propertiesMap.items())
    return {name: getattr(data, kind) for name, data, kind in kinds if kind in _PLAIN_KINDS}
