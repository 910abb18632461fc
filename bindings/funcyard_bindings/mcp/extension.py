"""Collects an app's MCP functions, and makes the server that offers them."""

from collections.abc import Mapping, Sequence

from funcyard_bindings.contract import (
    Binding,
    BindingContext,
    Extension,
    Input,
    Invoker,
    Trigger,
    Webhook,
)
from funcyard_bindings.mcp.definitions import Definition, Prompt, Resource, Tool
from funcyard_bindings.mcp.events import ArgumentInput
from funcyard_bindings.mcp.server import Server
from funcyard_bindings.mcp.transport import StreamableHttp
from funcyard_bindings.options import HostOptions, required, type_of
from funcyard_core.config import warn
from funcyard_core.errors import AppConfigError

_DEFINITIONS: dict[str, type[Definition]] = {
    "mcptooltrigger": Tool,
    "mcpresourcetrigger": Resource,
    "mcpprompttrigger": Prompt,
}


class McpExtension(Extension):
    def __init__(self, context: BindingContext) -> None:
        super().__init__(context)
        self._definitions: dict[str, Definition] = {}  # by function
        self._owners: dict[tuple[type[Definition], str], str] = {}  # the function behind each key

    def trigger(self, function: str, binding: Binding) -> Trigger:
        kind = _DEFINITIONS[type_of(binding)]
        definition = kind(binding)
        owner = self._owners.setdefault((kind, definition.key), function)
        if owner != function:
            raise AppConfigError(
                f"Its {kind.key_property} is also that of the function {owner!r}, so clients could "
                "not tell them apart. Change one."
            )
        self._definitions[function] = definition
        return Trigger()

    def input(self, binding: Binding) -> Input:
        if type_of(binding) == "mcptoolproperty":
            return ArgumentInput(Tool, required(binding, "propertyName"), absent="")
        return ArgumentInput(Prompt, required(binding, "argumentName"), absent=None)

    def webhook(self, invokers: Sequence[Invoker]) -> Webhook:
        options = HostOptions(self.context, "mcp")
        # A function that could not be loaded has no definition, and is not offered.
        offered = [
            (self._definitions[invoker.function], invoker)
            for invoker in invokers
            if invoker.function in self._definitions
        ]
        return StreamableHttp(Server(offered, options), anonymous=_is_anonymous(options))


def _is_anonymous(options: HostOptions) -> bool:
    """Anything unclear leaves the key check on."""
    system = options.get("system", {})
    given = system.get("webhookauthorizationlevel", "System") if isinstance(system, Mapping) else ""
    level = str(given).strip().lower()
    if level not in ("anonymous", "system"):
        warn(
            f"{options.describe('system.webhookAuthorizationLevel')} is neither System nor "
            "Anonymous, so it counts as System: clients need the system key mcp_extension."
        )
    return level == "anonymous"


EXTENSION = McpExtension
