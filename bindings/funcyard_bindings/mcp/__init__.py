"""The Model Context Protocol: functions as the tools, resources and prompts of an MCP server.

The host is the server. A request passes through the modules in this order:

1. `transport` takes the HTTP request, and `jsonrpc` and `versions` check its message.
2. `server` finds the function that the message names, among the app's `definitions`.
3. `events` makes what the function is given, and `results` turns what it returns into the answer.

The `mcp` package's server is not used, because importing it would add half a second to every wake.
docs/mcp.md has the figures.
"""

from funcyard_bindings.contract import Declaration

DECLARATION = Declaration(
    product="MCP",
    triggers=("mcpToolTrigger", "mcpResourceTrigger", "mcpPromptTrigger"),
    inputs=("mcpToolProperty", "mcpPromptArgument"),
    host_keys={
        "mcp": {
            "serverName": True,
            "serverVersion": True,
            "instructions": True,
            "system": {"webhookAuthorizationLevel": True},
            "encryptClientState": "A session id holds no state here, so it can go.",
            "messageOptions": "It is for the old SSE transport, which is not served, so it can go.",
        },
    },
    webhook="mcp",
    webhook_max_bytes=16 << 20,
    monitored=False,
    resolves_settings=False,
)
