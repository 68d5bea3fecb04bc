"""The whole Runcast app, for any ASGI server. In this folder, run one of:

uvicorn any_asgi_server:app --host 127.0.0.1 --port 8000
hypercorn any_asgi_server:app --bind 127.0.0.1:8000 --workers 0 --graceful-timeout 10
granian any_asgi_server:app --interface asgi --host 127.0.0.1 --port 8000
"""

import os

from runcast import Agent, calculator
from runcast.server import create_app

agent = Agent(os.environ.get("RUNCAST_MODEL", "local"), tools=[calculator])
app = create_app(agent)
