"""The flags that choose an agent, and the agent that they give."""

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from runcast.agent.agent import Agent
from runcast.agent.calculator import calculator
from runcast.agent.knowledge import knowledge_search
from runcast.errors import ConfigError
from runcast.host.registry import Registry
from runcast.models import Model, resolve_model

Command = TypeVar("Command", bound=Callable[..., Any])
Flags = dict[str, Any]

_BUILT_IN_ONLY = ("model", "base_url", "plan", "docs", "mcp")


def flag(name: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    variable = "RUNCAST_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, *names, envvar=variable, show_default=True, **settings)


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
    for name in _BUILT_IN_ONLY:
        if flags[name]:
            raise ConfigError(
                f"--{name.replace('_', '-')} sets up the built-in agent. "
                f"Leave it out, and set that in {flags['target']}."
            )
    return _import(flags["target"])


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
    if not attribute or not all(part.isidentifier() for part in module_name.split(".")):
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
