"""AG-UI, as CopilotKit's runtime serves it."""

from runcast.server.agui.routes import PROTOCOL, error_body

__all__ = ["PROTOCOL", "error_body"]
