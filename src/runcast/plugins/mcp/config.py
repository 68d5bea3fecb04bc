"""The `mcpServers` JSON file that desktop clients and editors share."""

import json
import logging
import os
import re
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from runcast.errors import ConfigError
from runcast.plugins.mcp.server import MCPServer

log = logging.getLogger("runcast")

_VARIABLE = re.compile(r"\$\{(?:env:)?([^}:]+)(?::-([^}]*))?\}|\$\{input:[^}]*\}")
_Scalar = str | int | float | bool


class _Entry(Struct, rename="camel"):
    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None
    command: str | None = None
    args: list[_Scalar] | None = None
    env: dict[str, _Scalar] | None = None
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, _Scalar] | None = None
    disabled: bool = False
    only: list[str] | None = None
    approval: bool | list[str] = False
    prefix: bool = True
    # Not `timeout`, which is seconds in some programs' files and milliseconds in others'.
    timeout_seconds: float = 120
    connect_timeout_seconds: float = 20


def load_mcp_servers(path: str | os.PathLike[str]) -> list[MCPServer]:
    """The servers of a file that are not disabled. Nothing is started yet."""
    try:
        document = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Name an MCP file.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"{path} is not valid JSON: {error}. Save it as UTF-8, with no comments and no "
            "trailing commas."
        ) from None
    match document:
        case {"mcpServers": dict(entries)} | {"servers": dict(entries)}:
            pass
        case _:
            raise ConfigError(f'{path} must hold {{"mcpServers": {{"NAME": {{"command": ...}}}}}}.')
    servers = []
    for name, fields in entries.items():
        if isinstance(fields, dict) and fields.get("disabled") is True:
            continue
        try:
            servers.append(_server(name, fields))
        except (msgspec.ValidationError, ConfigError) as error:
            raise ConfigError(f"{path}, server {name!r}: {error}") from None
    return servers


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ConfigError(f"the key {key!r} is there twice")
        members[key] = value
    return members


def _server(name: str, fields: Any) -> MCPServer:
    entry = msgspec.convert(fields, _Entry)
    if entry.type == "sse":
        raise ConfigError('The old "sse" transport is not spoken. Use its Streamable HTTP url.')
    if ignored := fields.keys() - set(_Entry.__struct_encode_fields__):
        log.warning("The MCP server %r has settings that are ignored: %s", name, sorted(ignored))
    return MCPServer(
        name,
        command=entry.command and _expanded(entry.command),
        args=[_expanded(argument) for argument in entry.args or ()],
        env={key: _expanded(value) for key, value in (entry.env or {}).items()},
        cwd=_expanded(entry.cwd) if entry.cwd else None,
        url=entry.url and _expanded(entry.url),
        headers={key: _expanded(value) for key, value in (entry.headers or {}).items()},
        only=entry.only,
        approval=entry.approval,
        prefix=entry.prefix,
        timeout=entry.timeout_seconds,
        connect_timeout=entry.connect_timeout_seconds,
    )


def _expanded(value: _Scalar) -> str:
    def look_up(match: re.Match[str]) -> str:
        found = os.environ.get(match[1], match[2]) if match[1] else None
        if found is None:
            raise ConfigError(f"{match[0]} has no value. Set an environment variable for it.")
        return found

    return _VARIABLE.sub(look_up, value) if isinstance(value, str) else json.dumps(value)
