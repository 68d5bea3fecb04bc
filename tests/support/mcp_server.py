"""A real MCP server to test against: python mcp_server.py FOLDER [PORT] [stubborn] [legacy].

It appends its pid to FOLDER/pids, and each call that it begins to FOLDER/calls.
"""

import asyncio
import atexit
import os
import signal
import sys
import time
from pathlib import Path

from mcp.server.apps import Apps, client_supports_apps
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

FOLDER = Path(sys.argv[1])
WIDGET = "ui://test/widget.html"
apps = Apps()
apps.add_html_resource(WIDGET, "<p>widget</p>")


def note(file, line):
    with (FOLDER / file).open("a") as lines:
        print(line, file=lines)


@apps.tool(resource_uri=WIDGET)
async def show(city: str, context: Context) -> dict[str, str | bool]:
    return {"city": city, "apps": client_supports_apps(context)}


@apps.tool(resource_uri=WIDGET, visibility=["app"])
async def refresh() -> str:
    note("calls", "refresh")
    return "fresh"


@apps.tool(resource_uri=WIDGET, visibility=["model"])
async def model_only() -> str:
    note("calls", "model_only")
    return "done"


server = MCPServer("test", extensions=[apps], log_level="ERROR")
server.resource("secrets://key", name="key")(lambda: "the key")


@server.tool()
async def add(a: int, b: int, context: Context) -> int:
    """Add two integers."""
    note("calls", "add")
    await context.report_progress(1, 2, "half")
    return a + b


@server.tool()
async def refuse() -> str:
    raise ToolError("Out of stock.")


@server.tool()
async def hang() -> str:
    note("calls", "hang")
    try:
        await asyncio.Event().wait()
    finally:
        note("calls", "cancelled")


@server.tool()
async def die() -> str:
    note("calls", "die")
    os._exit(1)


@server.tool()
async def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
async def header(name: str, context: Context) -> str:
    return context.request_context.request.headers[name]


@server.tool()
async def picture():
    return ["A dot.", Image(data=b"dot", format="png")]


def named(name):
    server.add_tool(lambda: name, name=name)


for odd in ("files.read", "files_read", "x" * 100 + "1", "x" * 100 + "2"):
    named(odd)


@server.tool()
async def grow() -> str:
    named("grown")
    return "done"


def legacy(app):
    """As a server from before `server/discover`, which keeps sessions."""

    async def refusing(scope, receive, send):
        if (b"mcp-method", b"server/discover") not in scope.get("headers", ()):
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 400})
        return await send({"type": "http.response.body"})

    return refusing


if __name__ == "__main__":
    note("pids", os.getpid())
    if "stubborn" in sys.argv:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        atexit.register(time.sleep, 100)
    if port := next(filter(str.isdigit, sys.argv[2:]), None):
        import uvicorn

        app = server.streamable_http_app()
        app = legacy(app) if "legacy" in sys.argv else app
        uvicorn.run(app, port=int(port), log_level="critical", timeout_graceful_shutdown=1)
    else:
        server.run()
