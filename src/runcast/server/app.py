"""The ASGI app. Every request takes one path: route, guard, handler."""

import asyncio
import copy
import dataclasses
from typing import Any, Self

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from runcast.errors import ConfigError, RuncastError
from runcast.host.host import Host
from runcast.host.registry import Agents
from runcast.server import agui, ai_sdk, chat, guard, page
from runcast.server.http import Call, HttpError, json_response
from runcast.server.metrics import Metrics
from runcast.server.options import ServerOptions
from runcast.server.routing import Protocol, Route, find, segments_of, split
from runcast.server.shutdown import drain_on_signals


def create_app(agents: Agents | Host, **options: Any) -> "App":
    """An ASGI app for one agent, a dict of them by id, or a `Host` that you have built.

    The options are those of `ServerOptions` and, unless a host is given, those of `Host`.
    """
    names = {field.name for field in dataclasses.fields(ServerOptions)} & options.keys()
    server_options = ServerOptions(**{name: options.pop(name) for name in names})
    if isinstance(agents, Host) and options:
        raise ConfigError(f"{min(options)} is no option of the server. Give it to the Host.")
    return App(agents if isinstance(agents, Host) else Host(agents, **options), server_options)


class App:
    def __init__(self, host: Host, options: ServerOptions) -> None:
        self.host = host
        self.options = options
        self.metrics = Metrics(host)
        site = [
            Route("GET", "/health", _health, "anyone"),
            Route("GET", "/metrics", self.metrics.scrape),
            *page.ROUTES,
        ]
        self.protocols = {
            "agui": agui.PROTOCOL,
            "chat": chat.protocol(options),
            "ai-sdk": ai_sdk.PROTOCOL,
            "site": Protocol("", site, agui.error_body),
        }
        self._mounts = [(split(protocol.prefix), protocol) for protocol in self.protocols.values()]
        # A list, so that the apps that `only` makes share it.
        self._hooked_loop: list[asyncio.AbstractEventLoop] = []

    def only(self, name: str) -> Self:
        """One protocol as an app of its own, with its routes at the root and the same guard."""
        if name not in self.protocols:
            raise ConfigError(f"The protocols are: {', '.join(self.protocols)}; not {name!r}.")
        alone = copy.copy(self)
        alone._mounts = [([], self.protocols[name])]
        return alone

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (loop := asyncio.get_running_loop()) not in self._hooked_loop:
            self._hooked_loop[:] = [loop]
            drain_on_signals(self.host)
        if scope["type"] == "lifespan":
            return await self._lifespan(receive, send)
        headers = {k.decode("latin-1").lower(): v.decode("latin-1") for k, v in scope["headers"]}
        call = Call(self.host, self.options, scope, receive, headers)
        segments = segments_of(scope)
        prefix, protocol = next(m for m in self._mounts if segments[: len(m[0])] == m[0])
        response: ASGIApp
        try:
            method = scope.get("method", "WEBSOCKET")
            route, call.params = find(protocol.routes, method, segments[len(prefix) :])
            access = route.access
            if access != "anyone":
                guard.check_local(call)
            if access == "user" and (origin := guard.check_origin(call)):
                send = guard.with_cors(send, origin, self.options)
            if method == "OPTIONS":
                response = Response(status_code=204, headers=guard.preflight_headers(self.options))
            else:
                if access == "user":
                    call.user = await guard.identify(call, send)
                response = await route.handler(call)
        except Exception as error:
            response = _error_response(error, protocol, scope)
        call.body = None  # A stream can last for minutes.
        return await response(scope, receive, send)

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            await self.host.open()
        except RuncastError as error:
            return await send({"type": "lifespan.startup.failed", "message": str(error)})
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.host.close()
        return await send({"type": "lifespan.shutdown.complete"})


async def _health(call: Call) -> Response:
    if call.host.draining:
        return json_response({"status": "draining"}, 503)
    return json_response({"status": "ok"})


def _error_response(error: Exception, protocol: Protocol, scope: Scope) -> ASGIApp:
    told = HttpError.of(error)
    can_deny = "websocket.http.response" in (scope.get("extensions") or {})
    if scope["type"] == "websocket" and not can_deny:
        return WebSocketClose(1008)
    return json_response(protocol.error_body(told), told.status, told.headers)
