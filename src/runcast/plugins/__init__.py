"""MCP tools and generative UI. Each is off until it is given to an agent or a host."""

from runcast.plugins.a2ui import A2UI
from runcast.plugins.mcp.apps import MCPApps
from runcast.plugins.mcp.config import load_mcp_servers
from runcast.plugins.mcp.server import MCPServer
from runcast.plugins.open_generative_ui import OpenGenerativeUI

__all__ = ["A2UI", "MCPApps", "MCPServer", "OpenGenerativeUI", "load_mcp_servers"]
