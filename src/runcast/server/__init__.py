"""The ASGI app: one guard, one way to write a stream, and a module for each protocol."""

from typing import TYPE_CHECKING

from runcast.server.options import PUBLIC
from runcast.server.without_extra import is_installed

if TYPE_CHECKING or is_installed():
    from runcast.server.agui import ExternalAgent, RemoteAgent
    from runcast.server.app import App, create_app
else:
    from runcast.server.without_extra import __getattr__, create_app  # noqa: F401

__all__ = ["PUBLIC", "App", "ExternalAgent", "RemoteAgent", "create_app"]
