"""The server's options, checked when the app is built."""

import enum
import functools
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from runcast.agent.state import to_json
from runcast.errors import ConfigError
from runcast.host.options import check_number
from runcast.version import __version__


class _Public(enum.Enum):
    PUBLIC = enum.auto()


PUBLIC = _Public.PUBLIC
"""For `auth=`: anyone who knows a thread's id may use it."""

Identify = Callable[[Any], str | int | Awaitable[str | int | None] | None]
"""Takes Starlette's `Request` or `WebSocket`, and names the user or returns None."""

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/\sA-Z*]+")
_LOOPBACK = re.compile(r"(.+\.)?localhost|(::ffff:)?127(\.[0-9]{1,3}){3}|::1")


def is_loopback(host: str | None) -> bool:
    return bool(host and _LOOPBACK.fullmatch(host))


@functools.lru_cache(maxsize=16)
def is_loopback_url(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname)
    except ValueError:
        return False


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    """Times are in seconds. The manual's hosting page explains each."""

    auth: str | Identify | _Public | None = field(default=None, repr=False)
    allow_origins: Sequence[str] | Callable[[str], bool] = ()
    allow_credentials: bool = False
    allow_headers: Sequence[str] = ()
    client_instructions: bool = False
    version: str = __version__
    capabilities: Mapping[str, Any] = field(default_factory=dict)
    replay: bool = True
    heartbeat: float = 15
    heartbeat_frame: str = ": heartbeat\n\n"
    max_body_bytes: int = 16 << 20
    body_timeout: float = 60
    send_timeout: float = 60
    debug: bool = False

    def __post_init__(self) -> None:
        self._check_access()
        for name in ("allow_credentials", "client_instructions", "replay", "debug"):
            if not isinstance(getattr(self, name), bool):
                raise ConfigError(f"{name} must be True or False.")
        for name in ("max_body_bytes", "body_timeout", "send_timeout"):
            check_number(name, getattr(self, name))
        check_number("heartbeat", self.heartbeat, zero=True)
        frame = self.heartbeat_frame
        if not isinstance(frame, str) or not frame.endswith("\n\n") or "\r" in frame:
            raise ConfigError(r'heartbeat_frame must be one SSE frame that ends in "\n\n".')
        if not isinstance(self.version, str) or not self.version:
            raise ConfigError("version must be a string.")
        try:
            to_json({**self.capabilities})
        except TypeError:
            raise ConfigError("capabilities must be a dict of JSON values.") from None

    def _check_access(self) -> None:
        auth = self.auth
        if isinstance(auth, str):
            if auth.lower() == "public":
                raise ConfigError("auth: to let anyone in, pass runcast.server.PUBLIC.")
            if not re.fullmatch(r"[!-~]+", auth):
                raise ConfigError("auth: a token is one or more ASCII characters, with no spaces.")
        elif not (auth is None or auth is PUBLIC or callable(auth)):
            raise ConfigError("auth must be a token, a function of the request, or PUBLIC.")
        if not _all_match(r"[A-Za-z0-9_-]+", self.allow_headers):
            raise ConfigError("allow_headers must be a list of header names.")
        if callable(self.allow_origins):
            return
        if not _all_match(_ORIGIN, self.allow_origins):
            raise ConfigError(
                'allow_origins must be a function, or a list such as ["http://localhost:5173"]: '
                "lower case, with no path and no wildcard."
            )
        if auth is None and not all(map(is_loopback_url, self.allow_origins)):
            raise ConfigError(
                "allow_origins can name only loopback origins until auth (or --token) is set."
            )


def _all_match(pattern: str | re.Pattern[str], values: object) -> bool:
    return isinstance(values, list | tuple | set | frozenset) and all(
        isinstance(value, str) and re.fullmatch(pattern, value) for value in values
    )
