"""Measures the CPU time of an MCP tool call, beside the `mcp` package's own server.

    python -m benchmarks.mcp_calls

The tool returns its argument. funcyard's figure is for all its processes: the FrontEnd, the host,
the worker and the controller. The peer is one process with no proxy before it.
"""

import asyncio
import json
import sys
from typing import Any

import aiohttp

from benchmarks import servers

PATH = "/runtime/webhooks/mcp"
VERSIONS = ("2025-11-25", "2026-07-28")
CASES = {  # the argument's bytes, how often the result repeats it, and the calls to time
    "20 bytes each way": (20, 1, 2000),
    "30 kB each way": (30_000, 1, 1000),
    "1 MB result": (1000, 1000, 200),
    "1 MB each way": (1_000_000, 1, 200),
}
CLIENTS = 8
_LINE = 'A line of text, with "quotes" in it, as in a document or a program.\n'


def _request(version: str, size: int, times: int) -> tuple[bytes, dict[str, str]]:
    text = (_LINE * (size // len(_LINE) + 1))[:size]
    params: dict[str, Any] = {"name": "echo", "arguments": {"text": text, "times": times}}
    headers = {
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
        "MCP-Protocol-Version": version,
    }
    if version == VERSIONS[-1]:
        headers |= {"Mcp-Method": "tools/call", "Mcp-Name": "echo"}
        params["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": version,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return json.dumps(message).encode(), headers


async def _call(server: servers.Server, version: str, size: int, times: int, calls: int) -> None:
    body, headers = _request(version, size, times)
    turns = iter(range(calls))

    async def client() -> None:
        for _ in turns:
            async with session.post(PATH, data=body, headers=headers) as response:
                answer = await response.json()
            if len(answer["result"]["content"][0]["text"]) != size * times:
                sys.exit(f"A call failed: {str(answer)[:300]}")

    async with aiohttp.ClientSession(f"http://127.0.0.1:{server.port}") as session:
        await asyncio.gather(*(client() for _ in range(CLIENTS)))


def _measure(name: str, server: servers.Server) -> None:
    for version in VERSIONS:
        figures = []
        for size, times, calls in CASES.values():
            asyncio.run(_call(server, version, size, times, calls // 10))
            before_s = server.cpu_s()
            asyncio.run(_call(server, version, size, times, calls))
            figures.append(f"{(server.cpu_s() - before_s) / calls * 1000:.2f} ms")
        print(f"|{name}|{version}|{'|'.join(figures)}|", flush=True)


def main() -> None:
    print(f"|Server|Protocol|{'|'.join(CASES)}|")
    app = {"package": {"path": str(servers.APPS / "mcp")}, "scale": {"httpConcurrency": 100}}
    with servers.funcyard("python", app, pin=False) as server:
        _measure("funcyard", server)
    with servers.script("mcp_server.py", pin=False) as server:
        _measure("mcp", server)


if __name__ == "__main__":
    main()
