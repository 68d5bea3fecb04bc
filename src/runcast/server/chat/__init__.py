"""The chat API: plain JSON, server-sent events and a WebSocket, for front ends with no library."""

from runcast.server.chat.routes import protocol

__all__ = ["protocol"]
