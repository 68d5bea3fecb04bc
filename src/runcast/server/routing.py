"""Route tables. Ids may hold slashes, so paths are matched by segment, before unescaping."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import unquote

from starlette.types import ASGIApp, Scope

from runcast.server.http import Call, HttpError

Handler = Callable[[Call], Awaitable[ASGIApp]]


class Route:
    """`method` is an HTTP method or `WEBSOCKET`. A `{name}` in the path goes to `call.params`.

    `access` is `user` for anything with data; `page` for static files, which must load before
    there is a token; and `anyone` for liveness.
    """

    def __init__(
        self,
        method: str,
        path: str,
        handler: Handler,
        access: Literal["user", "page", "anyone"] = "user",
    ) -> None:
        self.method = method
        self.path = path
        self.handler = handler
        self.access = access
        self._pattern = split(path)

    def match(self, segments: list[str]) -> dict[str, str] | None:
        if len(segments) != len(self._pattern):
            return None
        params = {}
        for wanted, segment in zip(self._pattern, segments, strict=True):
            if wanted[0] == "{":
                params[wanted[1:-1]] = segment
            elif wanted != segment:
                return None
        return params


@dataclass(frozen=True)
class Protocol:
    prefix: str
    routes: Sequence[Route]
    error_body: Callable[[HttpError], Mapping[str, Any]]


def find(routes: Sequence[Route], method: str, segments: list[str]) -> tuple[Route, dict[str, str]]:
    """The matching route, or one that refuses, so that a refusal passes the guard too."""
    allowed = []
    for route in routes:
        if (params := route.match(segments)) is not None:
            if route.method == method or (method == "HEAD" and route.access != "user"):
                return route, params
            allowed.append(route.method)

    async def refuse(call: Call) -> ASGIApp:
        if methods := ", ".join(allowed):
            raise HttpError(405, "method_not_allowed", f"Use {methods}.", {"allow": methods})
        raise HttpError(404, "not_found", "There is no such route.")

    return Route(method, "/", refuse), {}


def split(path: str) -> list[str]:
    return path.removeprefix("/").removesuffix("/").split("/") if path.strip("/") else []


def segments_of(scope: Scope) -> list[str]:
    """The request's path below the place where the app is mounted."""
    path, root = scope["path"], scope.get("root_path", "").rstrip("/")
    if root and (path == root or path.startswith(root + "/")):
        path = path[len(root) :]
    raw = scope.get("raw_path") or b""
    if b"%2f" not in raw.lower():
        return split(path)
    segments = [unquote(segment) for segment in split(raw.decode("latin-1"))]
    for mounted in range(root.count("/") + 1):
        if path.rstrip("/") == "/".join(["", *segments[mounted:]]).rstrip("/"):
            return segments[mounted:]
    return split(path)
