"""An MCP server on the official SDK whose non-idempotent tool acts and then fails."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("bank")


@server.tool()
def pay() -> str:
    """Appends a line to `payments`, then times out waiting for the confirmation."""
    with open("payments", "a") as payments:
        payments.write("paid\n")
    raise TimeoutError("no confirmation from the bank")


server.run()
