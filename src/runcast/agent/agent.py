"""The `Agent`: a model, instructions and tools. It keeps nothing between runs."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from runcast import events as ev
from runcast.agent.context import Context
from runcast.agent.feed import DirectFeed, Feed
from runcast.agent.history import undecided_calls
from runcast.agent.loop import run_loop
from runcast.agent.middleware import (
    Middleware,
    ModelCall,
    NextModel,
    NextTool,
    ToolInvocation,
    chain,
)
from runcast.agent.output import Output
from runcast.agent.result import Result
from runcast.agent.run import Decision, Run, RunInput
from runcast.agent.state import json_copy
from runcast.agent.stream import Stream
from runcast.agent.tools import FunctionTool, Tool, Toolset
from runcast.errors import ConfigError, InvalidRequest, RunError
from runcast.messages import Media, Message, UserMessage, new_id
from runcast.models import resolve_model
from runcast.models.base import LanguageModel, Reply
from runcast.models.text import mend

Prompt = str | Sequence[str | Media] | None


class RunOptions(TypedDict, total=False):
    history: Sequence[Message]
    decisions: Mapping[str, bool | Decision]
    """By call id, for the `approvals` of a paused run."""
    state: Any
    deps: Any
    user: str | None
    thread_id: str


class Agent:
    def __init__(
        self,
        model: str | LanguageModel,
        *,
        instructions: str | Callable[[Context], str | Awaitable[str]] = "",
        tools: Sequence[Callable[..., Any] | Tool | Toolset] = (),
        description: str = "",
        output: Any = None,
        plan: bool = False,
        middleware: Sequence[Middleware] = (),
        max_steps: int = 10,
        window: int | None = 200,
        timeout: float | None = None,
        deps: Any = None,
    ) -> None:
        _check_limit("max_steps", max_steps, int)
        if window is not None:
            _check_limit("window", window, int)
        if timeout is not None:
            _check_limit("timeout", timeout, (int, float))
        if not (isinstance(instructions, str) or callable(instructions)):
            raise ConfigError("instructions must be a string, or a function of the context.")
        self.model = resolve_model(model)
        self.instructions = instructions
        self.description = description
        self.output = None if output is None else Output(output)
        self.plan = plan
        self.max_steps = max_steps
        self.window = window
        self.timeout = timeout
        self.deps = deps
        self.toolsets: list[Toolset] = []
        self.tools: dict[str, Tool] = {}
        for entry in tools:
            self._add_tool(entry)
        self.middleware = list(middleware)
        if not all(isinstance(entry, Middleware) for entry in self.middleware):
            raise ConfigError("middleware holds instances of Middleware, such as Logging().")
        self.call_model: NextModel = chain([m.call_model for m in self.middleware], _call_model)
        self.invoke_tool: NextTool = chain([m.call_tool for m in self.middleware], _invoke_tool)

    def _add_tool(self, entry: Callable[..., Any] | Tool | Toolset) -> None:
        if isinstance(entry, Toolset):
            self.toolsets.append(entry)
            return
        made = entry if isinstance(entry, Tool) else FunctionTool(entry)
        name = made.spec.name
        if isinstance(made, FunctionTool) and made.unbound:
            raise ConfigError(f"The tool {name} is a method. Take it from an instance.")
        if self.tools.setdefault(name, made) is not made:
            raise ConfigError(f"Two tools are named {name!r}.")

    def stream(self, prompt: Prompt = None, **options: Unpack[RunOptions]) -> Stream:
        """A run, not yet started. See `Stream` for the ways to consume it."""
        input = make_input(prompt, options)
        check_decisions(input.decisions, input.messages)

        async def start() -> Feed:
            return DirectFeed(self, input)

        return Stream(start)

    async def run(self, prompt: Prompt = None, **options: Unpack[RunOptions]) -> Result:
        return await self.stream(prompt, **options).collect()

    def run_sync(self, prompt: Prompt = None, **options: Unpack[RunOptions]) -> Result:
        return self.stream(prompt, **options).collect_sync()

    async def drive(self, run: Run) -> ev.Outcome:
        run.model = self.model.name
        if run.input.deps is None:
            run.input.deps = self.deps
        if self.timeout is None:
            return await run_loop(self, run)
        overdue = RunError(f"The run took more than {self.timeout:g} s.", "timeout", retryable=True)
        timer = asyncio.get_running_loop().call_later(self.timeout, run.fail, overdue)
        try:
            return await run_loop(self, run)
        finally:
            timer.cancel()

    async def tools_for(self, run: Run) -> dict[str, Tool]:
        """The run's tools by name. The agent's own win over any that come and go."""
        tools = dict(self.tools)
        for toolset in self.toolsets:
            tools |= {
                t.spec.name: t for t in await toolset.list_tools() if t.spec.name not in tools
            }
        return tools | {t.spec.name: t for t in run.input.tools if t.spec.name not in tools}


def make_input(prompt: Prompt, options: RunOptions) -> RunInput:
    if unknown := options.keys() - RunOptions.__optional_keys__:
        known = ", ".join(sorted(RunOptions.__optional_keys__))
        raise TypeError(f"Unknown option {min(unknown)!r}. The options are: {known}.")
    messages = list(options.get("history", ()))
    if prompt is not None:
        messages.append(_user_message(prompt))
    for message in messages:
        if not isinstance(message, Message):
            kind = type(message).__name__
            raise TypeError(f"history holds Runcast messages, not {kind}. See load_messages.")
    decisions = {
        call_id: answer if isinstance(answer, Decision) else Decision(answer is True)
        for call_id, answer in options.get("decisions", {}).items()
    }
    if not messages and not decisions:
        raise InvalidRequest("A run needs a prompt, a history or decisions.")
    return RunInput(
        messages=messages,
        decisions=decisions,
        state=json_copy(options.get("state")),
        deps=options.get("deps"),
        user=options.get("user"),
        thread_id=options["thread_id"] if "thread_id" in options else new_id(),
    )


def _user_message(prompt: str | Sequence[str | Media]) -> UserMessage:
    parts: list[Any] = list(prompt) if isinstance(prompt, list | tuple) else [prompt]
    if not all(isinstance(part, str | Media) for part in parts):
        raise TypeError("A prompt is a string, or a list of strings and Media. See also history=.")
    if all(isinstance(part, str) and not part.strip() for part in parts):
        raise InvalidRequest("The prompt is empty.")
    if isinstance(prompt, str):
        return UserMessage(mend(prompt))
    return UserMessage([mend(part) if isinstance(part, str) else part for part in parts])


def _check_limit(name: str, value: Any, kind: type | tuple[type, ...]) -> None:
    if not issubclass(type(value), kind) or not value > 0:
        wanted = "whole number" if kind is int else "number"
        raise ConfigError(f"{name} must be a positive {wanted}, not {value!r}.")


def check_decisions(decisions: Mapping[str, Decision], history: Sequence[Message]) -> None:
    if decisions and (unknown := decisions.keys() - {c.id for c, _ in undecided_calls(history)}):
        raise InvalidRequest(f"No call with the id {min(unknown)!r} is waiting for approval.")


def _call_model(call: ModelCall) -> Awaitable[Reply]:
    return call.model.generate(call.request, call.emit)


def _invoke_tool(call: ToolInvocation) -> Awaitable[Any]:
    return call.tool.handler(call.arguments, call.context)
