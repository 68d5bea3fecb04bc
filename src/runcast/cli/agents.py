"""The flags that choose an agent, and the agent that they give."""

import asyncio
import importlib
import os
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from runcast.agent.agent import Agent
from runcast.agent.calculator import calculator
from runcast.agent.knowledge import knowledge_search
from runcast.errors import ConfigError
from runcast.host.registry import Registry
from runcast.models import Model, resolve_model

if TYPE_CHECKING:
    from runcast.plugins import MCPServer

Command = TypeVar("Command", bound=Callable[..., Any])
Flags = dict[str, Any]


def flag(name: str, **settings: Any) -> Callable[[Command], Command]:
    variable = "RUNCAST_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, envvar=variable, show_default=True, **settings)


def refuse(flags: Flags, *names: str) -> None:
    """Refuse flags for things that the user's own object has already decided."""
    for name in filter(flags.get, names):
        raise ConfigError(
            f"--{name.replace('_', '-')} does not apply to {flags['target']}. "
            f"Leave it and RUNCAST_{name.upper()} out, and set that in your code."
        )


def agent_flags(command: Command) -> Command:
    for decorate in (
        flag("--mcp", metavar="FILE", help='Use the tools of the "mcpServers" in this JSON file.'),
        flag(
            "--docs", metavar="FOLDER", help="Let the agent search these Markdown and text files."
        ),
        flag("--plan", is_flag=True, help="Plan the steps before answering."),
        flag("--base-url", metavar="URL", help="Where the model's API is."),
        flag("--model", metavar="PRESET:NAME", help="The model.  [default: local]"),
        click.argument(
            "target", metavar="[MODULE:ATTRIBUTE]", required=False, envvar="RUNCAST_APP"
        ),
    ):
        command = decorate(command)
    return command


def load(flags: Flags) -> Any:
    """The user's agent, dict of agents, host or app; or else the built-in agent."""
    if not flags["target"]:
        return _built_in(flags)
    refuse(flags, "model", "base_url", "plan", "docs")
    return _import(flags["target"])


def mcp_servers(flags: Flags) -> list["MCPServer"]:
    if not flags["mcp"]:
        return []
    from runcast.plugins import load_mcp_servers

    return load_mcp_servers(flags["mcp"])


def _built_in(flags: Flags) -> Agent:
    name, base_url = flags["model"] or "local", flags["base_url"]
    if base_url and name.partition(":")[0] == "local":
        raise ConfigError("--base-url needs a model too, such as --model openai-compatible:NAME.")
    tools: list[Any] = [calculator]
    if flags["docs"]:
        tools.append(knowledge_search(flags["docs"]))
    return Agent(
        Model(name, base_url=base_url) if base_url else resolve_model(name),
        instructions="You are a helpful assistant.",
        description="A general assistant with a calculator.",
        tools=tools,
        plan=flags["plan"],
    )


def _import(target: str) -> Any:
    module_name, _, attribute = target.partition(":")
    if not attribute or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", module_name):
        raise ConfigError(f"Name the agent as MODULE:ATTRIBUTE, like app:agent, not {target!r}.")
    if module_name.endswith(".py"):
        raise ConfigError(f"Name the module without .py: {module_name[:-3]}:{attribute}")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # The module is there, and the traceback shows which of its imports is not.
        raise ConfigError(f"There is no module {module_name}. Run this in its folder.") from None
    if not hasattr(module, attribute):
        raise ConfigError(f"The module {module_name} has no {attribute!r}. Name one of its agents.")
    return getattr(module, attribute)


async def start_models(agents: Registry) -> None:
    """Download and load a local model now, where its progress shows, and not in a request."""
    for hosted in agents.values():
        if isinstance(hosted.agent, Agent) and (
            start := getattr(hosted.agent.model, "start", None)
        ):
            await start()


async def check_mcp_servers(servers: list["MCPServer"]) -> None:
    """Say what each server offers. One that is down is logged, and tried again when needed."""
    await asyncio.gather(*(server.list_tools() for server in servers))
    for server in servers:
        if server.listing is not None:
            click.echo(f"The MCP server {server.name!r} has {len(server.listing)} tool(s).")
