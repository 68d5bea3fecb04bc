"""The Vercel AI SDK's UI message stream, which is what `useChat` speaks."""

from runcast.server.ai_sdk.routes import PROTOCOL

__all__ = ["PROTOCOL"]
