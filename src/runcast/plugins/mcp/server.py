"""An MCP server as a set of tools: their names, their approval, and when to connect again."""

import asyncio
import functools
import hashlib
import logging
import os
import re
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import msgspec
from msgspec import Struct

from runcast.agent.context import Context
from runcast.agent.run import RunInput
from runcast.agent.state import to_json
from runcast.agent.tools import Tool, resolved
from runcast.errors import ConfigError, ToolError, missing_extra
from runcast.host.options import check_number
from runcast.host.registry import Plugin
from runcast.models.base import ToolSpec

if TYPE_CHECKING:
    from runcast.plugins.mcp.session import Session

log = logging.getLogger("runcast")
Json = dict[str, Any]
ApprovalRule = bool | Collection[str] | Callable[[str, Json], bool | Awaitable[bool]]

RETRY_SECONDS = 1.0
"""The least time between two attempts to connect, and the most that a run waits for a retry."""
_SAFE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class RemoteTool(Struct):
    """A tool as its server lists it."""

    name: str
    spec: ToolSpec
    resource_uri: str | None
    """The page that shows its result, if it is an MCP App."""
    for_model: bool
    for_widgets: bool


class MCPServer(Plugin):
    """Give it to `Agent(tools=...)`, or to `plugins=` for all of a host's agents.

    It connects on first use. Times are in seconds. The manual's MCP page explains each option.
    """

    def __init__(
        self,
        name: str,
        *,
        command: str | None = None,
        args: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        only: Collection[str] | None = None,
        approval: ApprovalRule = False,
        prefix: bool = True,
        timeout: float = 120,
        connect_timeout: float = 20,
    ) -> None:
        try:
            # Now, since the import is slow enough to stall a running loop.
            from runcast.plugins.mcp.session import Session
        except ImportError:
            raise missing_extra("mcp", "An MCP server") from None
        if not name or not isinstance(name, str) or bool(command) == bool(url):
            raise ConfigError(f"The MCP server {name!r} needs a name, and a command or a url.")
        if url and not url.lower().startswith(("http://", "https://")):
            raise ConfigError(f"The url of the MCP server {name!r} must start with http(s)://.")
        for option, value in (("args", args), ("only", only), ("approval", approval)):
            if isinstance(value, str):
                raise ConfigError(f"{option} of the MCP server {name!r} is a list, not a string.")
        try:
            self.env = msgspec.convert(dict(env or {}), dict[str, str])
            self.headers = msgspec.convert(dict(headers or {}), dict[str, str])
        except msgspec.ValidationError:
            raise ConfigError(f"env and headers of the MCP server {name!r} hold strings.") from None
        check_number("timeout", timeout)
        check_number("connect_timeout", connect_timeout)
        self.name = name
        self.command = command
        self.args = [os.fspath(argument) for argument in args]
        self.cwd = None if cwd is None else os.fspath(cwd)
        self.url = url
        self.timeout = timeout
        self.connect_timeout = connect_timeout
        self.shows_apps = False
        self.listing: dict[str, RemoteTool] | None = None
        """The tools at the last contact. They stay on offer while the server is away."""
        self._only = only
        self._approval = approval
        self._prefix = prefix
        self._retry_at = 0.0
        self._logged = ""
        self._new_session = functools.partial(Session, self, self._listed)
        self._sessions: dict[Session, asyncio.AbstractEventLoop] = {}

    async def prepare(self, input: RunInput) -> None:
        if input.stored:
            input.tools += await self.list_tools()

    async def list_tools(self) -> list[Tool]:
        """Only a first contact is waited for in full, and a server that is away fails no run."""
        session = self._session()
        if session is not None:
            session.refresh_if_old()
            if self.listing is None:
                left = max(session.began + RETRY_SECONDS - time.monotonic(), 0)
                await asyncio.wait([session.ready], timeout=left if self._retry_at else None)
        if self.listing is None:
            return [self._stand_in()]
        return [self.as_tool(remote) for remote in self.listing.values() if remote.for_model]

    async def connect(self) -> "Session":
        """The open connection, or a `ToolError` that says that nothing was sent."""
        if (session := self._session()) is not None:
            await asyncio.wait([session.ready])
            if session.connected and not session.ending:
                return session
        raise ToolError(f"The MCP server {self.name!r} is unavailable. The call was not made.")

    async def close(self) -> None:
        """Disconnect, and end the child process. The end of the event loop does the same."""
        await asyncio.gather(*(session.close() for session in self._sessions_here()))

    async def __aenter__(self) -> Self:
        await self.connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _sessions_here(self) -> list["Session"]:
        here = asyncio.get_running_loop()
        return [session for session, loop in self._sessions.copy().items() if loop is here]

    def _session(self) -> "Session | None":
        """This loop's connection, begun now if need be. None while a failed attempt is recent."""
        for session in self._sessions_here():
            if not session.ending:
                return session
        if time.monotonic() < self._retry_at:
            return None
        session = self._new_session()
        self._sessions[session] = asyncio.get_running_loop()
        session.task.add_done_callback(lambda _: self._ended(session))
        return session

    def _ended(self, session: "Session") -> None:
        del self._sessions[session]
        if session.closed or session.task.cancelled():
            return
        if session.connected or session.cause != self._logged:
            log.warning("The MCP server %r is unavailable: %s", self.name, session.cause)
        self._logged = session.cause
        if not session.connected:
            # The longer an attempt hangs, the rarer the next.
            now = time.monotonic()
            self._retry_at = now + max(RETRY_SECONDS, now - session.began)

    def _listed(self, tools: list[Json]) -> None:
        names = {tool["name"] for tool in tools}
        if self.listing is None:
            rules = (rule for rule in (self._only, self._approval) if isinstance(rule, Collection))
            for name in sorted(set[str]().union(*rules) - names):
                log.warning("The MCP server %r has no tool %r", self.name, name)
        kept = (tool for tool in tools if self._only is None or tool["name"] in self._only)
        self.listing = {tool["name"]: self._read_tool(tool) for tool in kept}

    def _read_tool(self, tool: Json) -> RemoteTool:
        meta = tool.get("_meta", {})
        ui = meta["ui"] if isinstance(meta.get("ui"), dict) else {}
        uri = ui.get("resourceUri") or meta.get("ui/resourceUri")
        uri = uri if isinstance(uri, str) else None
        if not isinstance(visibility := ui.get("visibility"), list):
            visibility = ["model", "app"] if uri else ["model"]
        name, schema = tool["name"], {"type": "object", "properties": {}, **tool["inputSchema"]}
        spec = ToolSpec(self._safe_name(name), tool.get("description", ""), schema)
        return RemoteTool(name, spec, uri, "model" in visibility, "app" in visibility)

    def _safe_name(self, tool: str) -> str:
        """It depends on no other tool, so an approval cannot come to mean a different one."""
        name = f"{self.name}__{tool}" if self._prefix else tool
        if _SAFE_NAME.fullmatch(name) and not (self._prefix and "__" in f"{self.name}_"):
            return name
        digest = hashlib.sha256(to_json([self.name, tool])).hexdigest()[:8]
        plain = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)
        return f"{plain[:55]}_{digest}"

    async def needs_approval(self, tool: str, arguments: Json) -> bool:
        rule = self._approval
        if callable(rule):
            return bool(await resolved(rule(tool, arguments)))
        return tool in rule if isinstance(rule, Collection) else bool(rule)

    def as_tool(self, remote: RemoteTool) -> Tool:
        async def handler(arguments: Json, context: Context) -> str:
            session = await self.connect()
            result = await session.call_tool(remote.name, arguments, context.progress)
            if remote.resource_uri is not None:
                shown = {"result": result, "resourceUri": remote.resource_uri}
                context.memo[self, context.call_id] = {**shown, "toolInput": arguments}
            if result.get("isError"):
                raise ToolError(_as_text(result) or "The tool failed.")
            return _as_text(result)

        approval = functools.partial(self.needs_approval, remote.name)
        return Tool(remote.spec, handler, approval=approval, timeout=self.timeout)

    def _stand_in(self) -> Tool:
        """For a server that has never answered, so that the model can say why it cannot help."""

        async def handler(arguments: Json, context: Context) -> str:
            await self.connect()
            return "The server is back. Its tools will be here from the user's next message on."

        about = f"The tools of {self.name!r} are missing: its server is down. This tries it again."
        spec = ToolSpec(self._safe_name("reconnect"), about, {"type": "object", "properties": {}})
        return Tool(spec, handler, timeout=self.timeout)


def _as_text(result: Json) -> str:
    """What a model reads. A tool's result is text, so media is named and not included."""
    parts, has_text = [], False
    for block in result.get("content", ()):
        item = block.get("resource", block)
        has_text |= "text" in item
        label = " ".join(filter(None, (block["type"], item.get("mimeType"), item.get("uri"))))
        parts.append(item.get("text", f"[{label}: not shown]"))
    if not has_text and "structuredContent" in result:
        parts.append(to_json(result["structuredContent"]).decode())
    return "\n".join(parts)
