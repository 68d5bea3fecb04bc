"""The chat page: the files in `static/`, served as they are."""

from runcast.server.page.routes import ROUTES

__all__ = ["ROUTES"]
