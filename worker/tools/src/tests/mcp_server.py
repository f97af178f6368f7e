"""An MCP server, built on the official SDK, with tools that block or crash. The argument `http` selects HTTP."""

import asyncio
import os
import socket
import sys
from pathlib import Path
from typing import Any

import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("test-server")


@server.tool()
def describe_request(ctx: Context[Any, Any]) -> dict[str, Any]:
    """Returns the server's PID, the idempotency key and the `x-team` header."""
    request = ctx.request_context.request
    return {
        "pid": str(os.getpid()),
        "key": dict(ctx.request_context.meta or {}).get("hopwise/idempotency-key"),
        "team": request and request.headers.get("x-team"),
    }


@server.tool()
async def wait_for_file(file: str) -> str:
    """Returns once `file` exists."""
    Path(f"waiting-for-{file}").write_text("yes\n")
    while not Path(file).exists():
        await asyncio.sleep(0.01)
    return "found"


@server.tool()
async def double_number(number: int, ctx: Context[Any, Any], scale: float = 0.5) -> dict[str, Any]:
    """Reports fractional progress, then returns a long integer and a float."""
    await ctx.report_progress(0.25, 1.0)
    return {"doubled": number * 2, "scale": scale}


@server.tool()
def crash() -> None:
    """Exits without sending a response."""
    print("out of memory", file=sys.stderr, flush=True)
    os._exit(1)


if sys.argv[1:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    Path("port").write_text(f"{listener.getsockname()[1]}\n")
    uvicorn.Server(uvicorn.Config(server.streamable_http_app())).run([listener])
else:
    server.run()
