"""All three kinds of generative UI on one agent. Run it with: runcast serve server:host"""

import os
import sys
from pathlib import Path

from demo_model import demo_model

from runcast import Agent, Host
from runcast.plugins import A2UI, MCPApps, MCPServer, OpenGenerativeUI

if url := os.environ.get("MCP_URL"):
    counter = MCPServer("counter", url=url)
else:
    script = Path(__file__).with_name("counter_server.py")
    counter = MCPServer("counter", command=sys.executable, args=[script])

agent = Agent(
    os.environ.get("MODEL") or demo_model(),
    instructions="Show things where you can, and keep your words short.",
)
host = Host(agent, plugins=[A2UI(), OpenGenerativeUI(), MCPApps(counter)])
