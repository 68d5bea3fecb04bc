"""A tool that a client declares and runs itself, in whichever protocol."""

from typing import Any

from runcast.agent.tools import TOOL_NAME
from runcast.errors import InvalidRequest
from runcast.models.base import ToolSpec


def client_tool(name: str, description: str, parameters: dict[str, Any] | None) -> ToolSpec:
    if not TOOL_NAME.fullmatch(name):
        raise InvalidRequest(
            "A tool's name in tools must be 1 to 64 ASCII letters, digits, _ or -."
        )
    return ToolSpec(name, description, {"type": "object", "properties": {}, **(parameters or {})})
