"""The ASGI app: one guard, one way to write a stream, and a module for each protocol."""

from runcast.errors import missing_extra

try:
    import starlette  # noqa: F401
except ImportError:
    raise missing_extra("server", "The server") from None

from runcast.server.agui import ExternalAgent, RemoteAgent
from runcast.server.app import App, create_app
from runcast.server.options import PUBLIC

__all__ = ["PUBLIC", "App", "ExternalAgent", "RemoteAgent", "create_app"]
