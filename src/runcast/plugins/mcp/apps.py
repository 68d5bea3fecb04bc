"""MCP Apps: tools whose result is a widget, and the narrow way from a widget to its server."""

import asyncio
import hashlib
import logging
from collections.abc import Collection
from typing import Any

from runcast import events as ev
from runcast.agent.run import Run, RunInput
from runcast.agent.state import to_json
from runcast.errors import ConfigError, ToolError
from runcast.host.registry import Plugin
from runcast.plugins.mcp.server import Json, MCPServer

log = logging.getLogger("runcast")

MAX_RESULT_BYTES = 8 << 20
"""The clients refuse a frame over 10 MiB."""


class MCPApps(Plugin):
    """Offers the servers' tools that have a widget, shows the widgets, and passes on their calls.

    A widget can call the tools that its server marks for apps, and those named in `expose`. It
    can read `ui://` resources, and those that start with one of `resources`.
    """

    def __init__(
        self, *servers: MCPServer, expose: Collection[str] = (), resources: Collection[str] = ()
    ) -> None:
        if not servers or not all(isinstance(server, MCPServer) for server in servers):
            raise ConfigError("MCPApps takes one or more MCPServer objects.")
        if isinstance(expose, str) or isinstance(resources, str):
            raise ConfigError("expose and resources are lists, not strings.")
        # Of the name alone: it outlives a change of address, and gives away nothing of one.
        self._servers = {hashlib.sha256(s.name.encode()).hexdigest()[:32]: s for s in servers}
        if len(self._servers) < len(servers):
            raise ConfigError("Two MCP servers have the same name.")
        self._expose = expose
        self._resources = ("ui://", *resources)
        for server in servers:
            server.shows_apps = True

    async def prepare(self, input: RunInput) -> None:
        if "__proxiedMCPRequest" in input.props:
            self._take_over(input, input.props["__proxiedMCPRequest"])
        elif input.stored:
            input.listeners.append(self._show)
            await asyncio.gather(*(server.list_tools() for server in self._servers.values()))
            for server in self._servers.values():
                apps = (tool for tool in (server.listing or {}).values() if tool.resource_uri)
                input.tools += [server.as_tool(tool) for tool in apps if tool.for_model]

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers.values()))

    def _show(self, run: Run, event: ev.Event) -> None:
        if type(event) is not ev.ToolFinished:
            return
        call_id = event.step.call_id
        for digest, server in self._servers.items():
            if (content := run.memo.pop((server, call_id), None)) is None:
                continue
            if len(to_json(content)) > MAX_RESULT_BYTES:
                text = {"type": "text", "text": "The result is too large to show."}
                content["result"] = {"content": [text], "isError": True}
            content |= {"serverHash": digest, "serverId": server.name}
            run.emit(ev.Activity(f"mcp-apps-{call_id}", "mcp-apps", content))

    def _take_over(self, input: RunInput, request: Any) -> None:
        request = request if isinstance(request, dict) else {}
        input.stored = False
        for digest, server in self._servers.items():
            if request.get("serverHash") == digest or request.get("serverId") == server.name:
                input.source = _Proxy(server, request, self._expose, self._resources)
        # The host and the agent may each have some of the servers.
        if not isinstance(input.source, _Proxy):
            input.source = _UnknownServer()


class _UnknownServer:
    async def drive(self, run: Run) -> ev.Outcome:
        return ev.Outcome("completed", output={"error": "There is no such MCP server."})


class _Proxy:
    """A run that is one request of a widget."""

    def __init__(
        self, server: MCPServer, request: Json, expose: Collection[str], resources: tuple[str, ...]
    ) -> None:
        self._server = server
        self._request = request
        self._expose = expose
        self._resources = resources

    async def drive(self, run: Run) -> ev.Outcome:
        try:
            async with asyncio.timeout(self._server.timeout):
                answer = await self._answer()
            if len(to_json(answer)) > MAX_RESULT_BYTES:
                raise ToolError(f"The answer is past the limit of {MAX_RESULT_BYTES >> 20} MiB.")
        except ToolError as error:
            answer = {"error": str(error)}
        except TimeoutError:
            answer = {"error": "The MCP server did not answer in time. The outcome is unknown."}
        return ev.Outcome("completed", output=answer)

    async def _answer(self) -> Json:
        match self._request.get("method"), self._request.get("params"):
            case "tools/call", {"name": str(name), **params}:
                return await self._call_tool(name, params.get("arguments") or {})
            case "resources/read", {"uri": str(uri)}:
                if not uri.startswith(self._resources):
                    raise ToolError("A widget may not read this resource.")
                return await (await self._server.connect()).read_resource(uri)
            case "notifications/message", message:
                log.debug("A widget of %r logged %.500r", self._server.name, message)
                return {"success": True}
            case "ping", _:
                await self._server.connect()
                return {}
        raise ToolError(
            "A widget may send tools/call with a name, resources/read with a uri, "
            "notifications/message or ping."
        )

    async def _call_tool(self, name: str, arguments: object) -> Json:
        if not isinstance(arguments, dict):
            raise ToolError("A tool's arguments are an object.")
        await self._server.connect()
        tool = (self._server.listing or {}).get(name)
        if tool is None or not (tool.for_widgets or name in self._expose):
            raise ToolError("No such tool is open to widgets.")
        if await self._server.needs_approval(name, arguments):
            raise ToolError("This tool needs approval, so a widget cannot call it.")
        return await (await self._server.connect()).call_tool(name, arguments, lambda _: None)
