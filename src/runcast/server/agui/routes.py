"""The route table, and the single-route envelope that reaches the same handlers."""

from typing import Literal
from urllib.parse import unquote

import msgspec
from msgspec import Struct
from starlette.types import ASGIApp

from runcast.errors import InvalidRequest
from runcast.server.agui import runs, threads
from runcast.server.agui.info import info
from runcast.server.http import Call, HttpError
from runcast.server.routing import Protocol, Route, find, split


class _Params(Struct, rename="camel"):
    agent_id: str | None = None
    thread_id: str | None = None
    path: str | None = None
    http_method: str = "GET"


class _Envelope(Struct):
    method: Literal[
        "info",
        "transcribe",
        "agent/run",
        "agent/connect",
        "agent/suggest",
        "agent/stop",
        "resource/request",
    ]
    params: _Params | None = None
    body: msgspec.Raw = msgspec.Raw()


async def _envelope(call: Call) -> ASGIApp:
    envelope = await call.json(_Envelope)
    params, routes = envelope.params or _Params(), _ROUTES
    call.body = b"" if envelope.body == msgspec.Raw(b"null") else envelope.body
    if envelope.method == "resource/request":
        path, _, query = _required(params.path, "path").partition("?")
        method, segments = params.http_method.upper(), [*map(unquote, split(path))]
        call.scope, routes = {**call.scope, "query_string": query.encode()}, _THREAD_ROUTES
    elif envelope.method.startswith("agent/"):
        action = envelope.method.removeprefix("agent/")
        method, segments = "POST", ["agent", _required(params.agent_id, "agentId"), action]
        if action == "stop":
            segments.append(_required(params.thread_id, "threadId"))
    else:
        method, segments = "GET" if envelope.method == "info" else "POST", [envelope.method]
    route, call.params = find(routes, method, segments)
    return await route.handler(call)


def _required(value: str | None, name: str) -> str:
    if not value:
        raise InvalidRequest(f"This method needs params.{name}.")
    return value


async def _transcribe(call: Call) -> ASGIApp:
    raise HttpError(503, "service_not_configured", "This server does not transcribe audio.")


def error_body(error: HttpError) -> dict[str, str]:
    return {"error": error.code, "message": str(error)}


_THREAD_ROUTES = [
    Route("GET", "/threads", threads.listing),
    Route("POST", "/threads/clear", threads.clear),
    Route("GET", "/threads/{thread}/messages", threads.messages),
    Route("GET", "/threads/{thread}/events", threads.events),
    Route("GET", "/threads/{thread}/state", threads.state),
    Route("POST", "/threads/{thread}/archive", threads.archive),
    Route("PATCH", "/threads/{thread}", threads.update),
    Route("DELETE", "/threads/{thread}", threads.delete),
]
_ROUTES = [
    Route("POST", "/agent/{agent}/run", runs.run),
    Route("POST", "/agent/{agent}/connect", runs.connect),
    Route("POST", "/agent/{agent}/suggest", runs.suggest),
    Route("POST", "/agent/{agent}/stop/{thread}", runs.stop),
    Route("GET", "/info", info),
    Route("POST", "/transcribe", _transcribe),
    Route("POST", "/", _envelope),
    *_THREAD_ROUTES,
]

PROTOCOL = Protocol("/agui", _ROUTES, error_body)
