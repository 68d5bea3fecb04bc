"""Who gets in: the origin rule, CORS, and the four modes of `auth`."""

import hmac
import uuid

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Send
from starlette.websockets import WebSocket

from runcast.agent.tools import resolved
from runcast.server.http import Call, HttpError
from runcast.server.options import PUBLIC, ServerOptions, is_loopback, is_loopback_url

TOKEN_SUBPROTOCOL = "bearer."
"""A browser cannot set a WebSocket's headers, so it offers the subprotocol `bearer.TOKEN`."""

_FORWARDING = frozenset(
    {"forwarded", "via", "x-real-ip", "cf-connecting-ip", "true-client-ip"}
    | {f"x-forwarded-{name}" for name in ("for", "host", "proto", "port", "server")}
)
_ALLOWED_HEADERS = ("authorization", "content-type", "last-event-id", "user-agent")
_CHALLENGE = {"www-authenticate": "Bearer"}
_LOCAL_ONLY = (
    "This server answers only its own machine, and not through a proxy. To let others in, "
    "start it with --token SECRET or --public, or pass auth= to create_app."
)


def check_local(call: Call) -> None:
    if call.options.auth is not None:
        return
    peer, headers = call.scope.get("client"), call.headers
    if not (
        peer
        and is_loopback(peer[0])
        and is_loopback_url("//" + headers.get("host", ""))
        and _FORWARDING.isdisjoint(headers)
    ):
        raise HttpError(403, "forbidden", _LOCAL_ONLY)


def check_origin(call: Call) -> str | None:
    """Refuse other sites. Returns the origin if it is another site's and is allowed."""
    headers, options = call.headers, call.options
    origin, site = headers.get("origin"), headers.get("sec-fetch-site")
    # A bare proxy leaves no mark of its own, but the browser names the page that it is on.
    page = origin or headers.get("referer")
    if options.auth is None and page and not is_loopback_url(page):
        raise HttpError(403, "forbidden", _LOCAL_ONLY)
    if origin is None:
        if site in ("cross-site", "same-site"):
            raise HttpError(403, "forbidden", "Another site may not link to or embed this route.")
        return None
    allowed = options.allow_origins
    if allowed(origin) is True if callable(allowed) else origin in allowed:
        return origin
    hosts = (headers.get("host"), headers.get("x-forwarded-host"))
    if site == "same-origin" or (site is None and origin.partition("://")[2] in hosts):
        return None
    refusal = "This origin is not allowed. Add it with --allow-origin, or allow_origins=."
    raise HttpError(403, "forbidden", refusal)


def with_cors(send: Send, origin: str, options: ServerOptions) -> Send:
    added = [
        (b"access-control-allow-origin", origin.encode("latin-1")),
        (b"access-control-expose-headers", b"retry-after"),
        (b"vary", b"origin"),
        *([(b"access-control-allow-credentials", b"true")] if options.allow_credentials else []),
    ]

    async def send_with_cors(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message.get("headers", ()), *added]}
        await send(message)

    return send_with_cors


def preflight_headers(options: ServerOptions) -> dict[str, str]:
    return {
        "access-control-allow-methods": "GET, POST, PATCH, DELETE",
        "access-control-allow-headers": ", ".join((*_ALLOWED_HEADERS, *options.allow_headers)),
        "access-control-max-age": "600",
    }


async def identify(call: Call, send: Send) -> str | None:
    """The user's name, or None where all who get in share their threads."""
    auth = call.options.auth
    if auth is None or auth is PUBLIC:
        return None
    if isinstance(auth, str):
        if hmac.compare_digest(_offered_token(call).encode(), auth.encode()):
            return None
        needed = "Send the server's token, as Authorization: Bearer TOKEN."
        raise HttpError(401, "unauthorized", needed, _CHALLENGE)
    is_http = call.scope["type"] == "http"
    request = Request(call.scope) if is_http else WebSocket(call.scope, call.receive, send)
    try:
        user = await resolved(auth(request))
    except HTTPException as refusal:
        code = "forbidden" if refusal.status_code == 403 else "unauthorized"
        raise HttpError(refusal.status_code, code, str(refusal.detail), refusal.headers) from None
    if user is None or user is False or user == "":
        raise HttpError(401, "unauthorized", "Sign in first.", _CHALLENGE)
    # True, or an object with a default `repr`, would put everyone in the same threads.
    if isinstance(user, bool) or not isinstance(user, str | int | uuid.UUID):
        raise TypeError(f"auth must return a user's id or None, not {type(user).__name__}")
    return str(user)


def _offered_token(call: Call) -> str:
    for subprotocol in call.scope.get("subprotocols", ()):
        if subprotocol.startswith(TOKEN_SUBPROTOCOL):
            return str(subprotocol.removeprefix(TOKEN_SUBPROTOCOL))
    scheme, _, token = call.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
