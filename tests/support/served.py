"""Apps for tests that need a real process. They keep their store in the working directory."""

import asyncio
import json
import os

from starlette.applications import Starlette
from starlette.routing import Mount

from runcast import Agent, Model
from runcast.server import create_app


async def charge() -> None:
    """Leave a line in a file, and never return."""
    with open("charges", "a") as file:
        print("charged", file=file)
    await asyncio.Event().wait()


def _build():
    model = Model("openai-compatible:mock", base_url=os.environ["UPSTREAM"])
    return create_app(Agent(model, tools=[charge]), **json.loads(os.environ["OPTIONS"]))


app = _build()
mounted = Starlette(routes=[Mount("/second", _build()), Mount("/under", app)])
