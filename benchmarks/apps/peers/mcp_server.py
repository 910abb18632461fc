"""The `mcp` package's own server, set up as funcyard serves: stateless, and answering in JSON."""

import sys

import uvicorn
from mcp.server import MCPServer
from starlette.responses import Response

server = MCPServer("peer", log_level="WARNING")


@server.tool(structured_output=False)
async def echo(text: str, times: int = 1) -> str:
    return text * times


app = server.streamable_http_app(
    streamable_http_path="/runtime/webhooks/mcp", stateless_http=True, json_response=True
)
app.add_route("/", lambda _: Response())  # tells the benchmark that it has started
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
