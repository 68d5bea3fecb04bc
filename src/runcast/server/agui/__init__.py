"""AG-UI, as CopilotKit's runtime serves it."""

from runcast.server.agui.external.agents import ExternalAgent, RemoteAgent
from runcast.server.agui.routes import PROTOCOL, error_body

__all__ = ["PROTOCOL", "ExternalAgent", "RemoteAgent", "error_body"]
