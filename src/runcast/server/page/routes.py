"""One route for each file that the package ships, so no request ever names a path on disk."""

import functools
import gzip
import hashlib
from dataclasses import dataclass
from pathlib import Path

from starlette.responses import Response

from runcast.server.http import Call
from runcast.server.routing import Route

STATIC = Path(__file__).parent / "static"

# Not `mimetypes`: on Windows it reads the registry, which may call a script plain text.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    # The guard reads the referrer; other sites get none.
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
    "vary": "accept-encoding",
}


@dataclass(frozen=True)
class _Content:
    plain: bytes
    gzipped: bytes
    etag: str


@functools.cache
def _read(file: Path) -> _Content:
    plain = file.read_bytes()
    return _Content(plain, gzip.compress(plain), f'W/"{hashlib.sha256(plain).hexdigest()[:32]}"')


async def _serve(file: Path, call: Call) -> Response:
    content = _read(file)
    headers = {**_HEADERS, "etag": content.etag}
    if content.etag in call.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    body = content.plain
    if "gzip" in call.headers.get("accept-encoding", ""):
        body, headers["content-encoding"] = content.gzipped, "gzip"
    return Response(body, headers=headers, media_type=_MEDIA_TYPES[file.suffix])


async def _index(call: Call) -> Response:
    # `?slash` is the one relative URL that leads here from both `/prefix` and `/prefix/`.
    name = "slash.js" if call.scope["query_string"] == b"slash" else "index.html"
    return await _serve(STATIC / name, call)


def _route(file: Path) -> Route:
    path = f"/static/{file.relative_to(STATIC).as_posix()}"
    return Route("GET", path, functools.partial(_serve, file), access="page")


ROUTES = [
    Route("GET", "/", _index, access="page"),
    *(_route(f) for f in sorted(STATIC.rglob("*")) if f.suffix in _MEDIA_TYPES.keys() - {".html"}),
]
