"""An MCP server with one app. It speaks stdio, or Streamable HTTP if it is given a port."""

import sys
from pathlib import Path

from mcp.server.apps import Apps
from mcp.server.mcpserver import MCPServer

WIDGET = "ui://counter/widget.html"
apps = Apps()
apps.add_html_resource(WIDGET, Path(__file__).with_name("counter.html").read_text("utf-8"))
count = 0


@apps.tool(resource_uri=WIDGET)
async def show() -> int:
    """Show the user the counter, with a button that adds to it."""
    return count


@apps.tool(resource_uri=WIDGET, visibility=["app"])
async def add() -> int:
    """Add one. Only the widget can call this."""
    global count
    count += 1
    return count


if __name__ == "__main__":
    server = MCPServer("counter", extensions=[apps], log_level="WARNING")
    if len(sys.argv) > 1:
        server.run("streamable-http", port=int(sys.argv[1]))
    else:
        server.run()
