"""One connection to an MCP server, from its start to its end, through the `mcp` package."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any

import anyio
import httpx2
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client import advertise
from mcp.client.streamable_http import streamable_http_client
from mcp.server.apps import APP_MIME_TYPE, EXTENSION_ID
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from runcast.errors import ToolError
from runcast.version import __version__

if TYPE_CHECKING:
    from runcast.plugins.mcp.server import MCPServer

log = logging.getLogger("runcast")
Json = dict[str, Any]

_MAX_MESSAGE_BYTES = 16 << 20
_LISTING_SECONDS = 30


class _Owner(asyncio.Task[None]):
    """A task that the end of its loop asks to stop, through `on_cancel`, and does not interrupt.

    A plain cancel gets past anyio's shields, so it could strand a child that is being ended.
    """

    on_cancel: Callable[[], None]

    def cancel(self, msg: object = None) -> bool:
        if msg is not None or self.done():  # anyio's own cancels carry a message.
            return super().cancel(msg)
        self.get_loop().call_soon(self.on_cancel)  # The loop may be between two runs.
        return True


class Session:
    """The package's contexts must be left by the task that entered them, so one task owns them.

    That task ends when the server goes away, on `close`, or with its event loop, and it takes a
    child process with it. `ready` is done once the tools are listed, or else once it has ended.
    """

    def __init__(self, server: "MCPServer", listed: Callable[[list[Json]], None]) -> None:
        self._server = server
        self._listed = listed
        self._client: Client | None = None
        self._scope = anyio.CancelScope()
        self._stale = asyncio.Event()
        self._listed_at = math.inf
        self._requests = 0
        self.cause = "it did not answer in time"
        """Why it ended, for the log."""
        self.closed = False
        self.began = time.monotonic()
        self.ending = False
        """True once a connection that was made is no longer of use."""
        self.ready = asyncio.get_running_loop().create_future()
        self.task = _Owner(self._own(), name=f"MCP server {server.name}")
        self.task.on_cancel = self._begin_closing
        self.task.add_done_callback(lambda _: self.ready.cancel())

    @property
    def connected(self) -> bool:
        return self._client is not None

    def _begin_closing(self) -> None:
        self.ending = self.closed = True
        self._scope.cancel()

    async def close(self) -> None:
        self._begin_closing()
        await asyncio.wait([self.task])

    def refresh_if_old(self) -> None:
        if time.monotonic() - self._listed_at > _LISTING_SECONDS:
            self._stale.set()

    async def _own(self) -> None:
        self._scope.deadline = anyio.current_time() + self._server.connect_timeout
        try:
            with self._scope:
                async with self._new_client() as client:
                    try:
                        await self._list(client)
                        self._client, self._scope.deadline = client, math.inf
                        self.ready.set_result(None)
                        await self._keep_listed(client)
                    finally:
                        self.ending |= self.connected
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            cause = error.__cause__ or error
            self.cause = f"{type(cause).__name__}: {cause}"

    def _new_client(self) -> Client:
        apps = [advertise(EXTENSION_ID, {"mimeTypes": [APP_MIME_TYPE]})]
        return Client(
            self._over_http(self._server.url) if self._server.url else self._over_stdio(),
            client_info=types.Implementation(name="runcast", version=__version__),
            extensions=apps if self._server.shows_apps else None,
            message_handler=self._on_message,
            validate_tool_results=False,  # By then the call has taken effect.
            cache=None,
        )

    @contextlib.asynccontextmanager
    async def _over_http(self, url: str) -> AsyncIterator[Any]:
        async with (
            httpx2.AsyncClient(
                headers=self._server.headers,
                timeout=httpx2.Timeout(self._server.connect_timeout, read=None),
                limits=httpx2.Limits(max_connections=None),
            ) as http,
            streamable_http_client(
                url,
                http_client=http,
                max_sse_event_size=_MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    @contextlib.asynccontextmanager
    async def _over_stdio(self) -> AsyncIterator[Any]:
        """The package does not say when a child exits, so its messages pass through here."""
        server = self._server
        parameters = StdioServerParameters(
            command=server.command or "", args=server.args, env=server.env, cwd=server.cwd
        )
        send, receive = anyio.create_memory_object_stream[Any]()

        async def relay(messages: Any) -> None:
            with send, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in messages:
                    await send.send(message)
                self.cause = "its process exited"
                self.ending |= self.connected
                self._stale.set()

        with send, receive:
            async with stdio_client(parameters) as streams, anyio.create_task_group() as group:
                group.start_soon(relay, streams[0])
                yield receive, streams[1]
                group.cancel_scope.cancel()

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._stale.set()

    async def _list(self, client: Client) -> None:
        tools: list[Json] = []
        cursor = None
        while client.server_capabilities.tools is not None:
            page = await client.list_tools(cursor=cursor)
            tools += map(_as_json, page.tools)
            if not (cursor := page.next_cursor):
                break
        self._listed_at = time.monotonic()
        self._listed(tools)

    async def _keep_listed(self, client: Client) -> None:
        """Listing again is also the test of whether the connection is still good."""
        while True:
            await self._stale.wait()
            self._stale.clear()
            if self.ending:
                return
            try:
                with anyio.fail_after(self._server.connect_timeout):
                    await self._list(client)
            except (TimeoutError, MCPError):
                if not self._requests:  # Otherwise it may only be busy with them.
                    raise

    async def call_tool(self, name: str, arguments: Json, tell: Callable[[Json], None]) -> Json:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            tell({"progress": progress, "total": total, "message": message})

        # `Client.call_tool` would send some calls a second time.
        return await self._request(
            lambda client: client.session.call_tool(name, arguments, progress_callback=report)
        )

    async def read_resource(self, uri: str) -> Json:
        return await self._request(lambda client: client.read_resource(uri))

    async def _request(self, send: Callable[[Client], Awaitable[Any]]) -> Json:
        """Send once. The texts of transport errors can hold the address, so none is passed on."""
        assert self._client is not None
        server, answered = f"The MCP server {self._server.name!r}", False
        self._requests += 1
        try:
            result = await send(self._client)
            answered = True
            return _as_json(result)
        except SessionNotFoundError:
            self.cause, self.ending = "it forgot the session", True
            problem = "has restarted, and did not answer. Check before you call it again."
        except ConnectionClosedError as error:
            problem = "went away during the call. The outcome is unknown: it may have taken effect."
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                problem = "is unavailable. The call was not made."
        except MCPError as error:
            problem = f"answered with an error: {error.error.message}"
        except (ValueError, RuntimeError):
            log.exception("A request to the MCP server %r failed", self._server.name)
            problem = "gave no usable answer. The outcome is unknown."
        finally:
            self._requests -= 1
            if not answered:
                self._stale.set()
        raise ToolError(f"{server} {problem}")


def _as_json(model: Any) -> Json:
    return dict(model.model_dump(mode="json", by_alias=True, exclude_none=True))
