"""A to-do assistant for the React app in this folder, which it also serves once that is built."""

import os
from contextlib import asynccontextmanager
from pathlib import Path

from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from runcast import Agent, Context, Model, tool
from runcast.server import create_app


def add_todo(title: str, context: Context) -> str:
    """Add an item to the user's to-do list."""
    context.state.setdefault("todos", []).append({"title": title, "done": False})
    return "Added."


def list_todos(context: Context) -> list[dict]:
    """Read the to-do list, with what the user has ticked off."""
    return context.state.get("todos", [])


@tool(approval=True)
def clear_todos(context: Context) -> str:
    """Delete the whole to-do list."""
    context.state["todos"] = []
    return "Cleared."


name = os.environ.get("RUNCAST_MODEL")
agent = Agent(
    Model(name, base_url=os.environ.get("RUNCAST_BASE_URL")) if name else "local",
    instructions="You keep the user's to-do list. Be brief.",
    tools=[add_todo, list_todos, clear_todos],
)
runcast = create_app(agent)
page = StaticFiles(directory=Path(__file__).parent / "dist", html=True, check_dir=False)


@asynccontextmanager
async def lifespan(app):
    async with runcast.host:
        yield


app = Starlette(routes=[Mount("/agui", runcast.only("agui")), Mount("/", page)], lifespan=lifespan)
