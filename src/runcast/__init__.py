"""Stream LLM agents to people. A run belongs to the server; a connection only subscribes."""

from runcast.agent.agent import Agent
from runcast.agent.calculator import calculator
from runcast.agent.context import Context
from runcast.agent.history import dump_messages, load_messages
from runcast.agent.knowledge import knowledge_search
from runcast.agent.middleware import Middleware
from runcast.agent.result import Result
from runcast.agent.run import Decision, RunInput
from runcast.agent.stream import Stream
from runcast.agent.tools import Tool, tool
from runcast.errors import ModelError, RuncastError, ToolError
from runcast.host.host import Host
from runcast.host.registry import Hosted
from runcast.messages import Media
from runcast.models import Model, ScriptedModel
from runcast.version import __version__

__all__ = [
    "Agent",
    "Context",
    "Decision",
    "Host",
    "Hosted",
    "Media",
    "Middleware",
    "Model",
    "ModelError",
    "Result",
    "RunInput",
    "RuncastError",
    "ScriptedModel",
    "Stream",
    "Tool",
    "ToolError",
    "__version__",
    "calculator",
    "dump_messages",
    "knowledge_search",
    "load_messages",
    "tool",
]
