"""The agents that a host offers, and what is done to a run's input on its way to one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from runcast.agent.run import RunInput, Source
from runcast.agent.tools import resolved
from runcast.errors import ConfigError
from runcast.host.options import Transform, check_function
from runcast.messages import SystemMessage

_AGENT_ID = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9_.-]{0,63}")


class Plugin:
    """An input transform that also has something to tell clients."""

    async def prepare(self, input: RunInput) -> None:
        """Change the input in place: add tools, context or listeners, or replace its source."""

    def announce(self, info: dict[str, Any], agent_ids: list[str]) -> None:
        """Add to AG-UI's `/info`. The ids are of the agents that have this plug-in."""

    async def close(self) -> None:
        """Called when the host closes."""


@dataclass(frozen=True)
class Hosted:
    """An agent with settings of its own, which apply after the host's."""

    agent: Source
    description: str = ""
    transform: Transform | None = None
    plugins: Sequence[Plugin] = ()


Agents = Source | Hosted | Mapping[str, Source | Hosted]


class Registry(dict[str, Hosted]):
    def __init__(self, agents: Agents, transform: Transform | None, plugins: Sequence[Plugin]):
        self._transform = transform
        named = agents if isinstance(agents, Mapping) else {"default": agents}
        if not named:
            raise ConfigError("agents must hold at least one agent.")
        for agent_id, entry in named.items():
            if not isinstance(agent_id, str) or not _AGENT_ID.fullmatch(agent_id):
                raise ConfigError(f"The agent id {agent_id!r} must be letters, digits, _, . or -.")
            hosted = entry if isinstance(entry, Hosted) else Hosted(entry)
            if not isinstance(hosted.agent, Source):
                kind = type(hosted.agent).__name__
                raise ConfigError(f"The agent {agent_id!r} must be an Agent, not {kind}.")
            for function in (transform, hosted.transform):
                if function is not None:
                    check_function("transform", function)
            for given in (plugins, hosted.plugins):
                if not (isinstance(given, Sequence) and all(isinstance(p, Plugin) for p in given)):
                    raise ConfigError("plugins must be a list of Plugin objects.")
            description = hosted.description or getattr(hosted.agent, "description", "")
            self[agent_id] = replace(
                hosted, description=description, plugins=(*plugins, *hosted.plugins)
            )

    @property
    def default_id(self) -> str:
        return "default" if "default" in self else next(iter(self))

    def plugins(self) -> dict[Plugin, list[str]]:
        users: dict[Plugin, list[str]] = {}
        for agent_id, hosted in self.items():
            for plugin in hosted.plugins:
                users.setdefault(plugin, []).append(agent_id)
        return users

    def steps(self, agent_id: str) -> list[Transform]:
        hosted = self[agent_id]
        transforms = [t for t in (self._transform, hosted.transform) if t is not None]
        return [*transforms, *(plugin.prepare for plugin in hosted.plugins)]


async def transformed(input: RunInput, steps: list[Transform]) -> RunInput:
    given = {(m.id, m.text) for m in input.messages if isinstance(m, SystemMessage)}
    for step in steps:
        input = await resolved(step(input)) or input
    # Stored, the app's own instructions would be shown to the client, and pile up turn by turn.
    messages, input.messages = input.messages, []
    for message in messages:
        if isinstance(message, SystemMessage) and (message.id, message.text) not in given:
            input.instructions = f"{input.instructions}\n\n{message.text}".lstrip()
        else:
            input.messages.append(message)
    return input
