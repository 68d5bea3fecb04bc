"""Hooks around model calls, tool calls and the answer's text, with four ready-made uses."""

import logging
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from runcast.agent.context import Context
from runcast.agent.tools import Tool
from runcast.errors import ConfigError
from runcast.models.base import Emit, LanguageModel, Reply, Request


class ModelCall(Struct):
    model: LanguageModel
    request: Request
    emit: Emit
    context: Context


class ToolInvocation(Struct):
    tool: Tool
    arguments: dict[str, Any]
    context: Context


NextModel = Callable[[ModelCall], Awaitable[Reply]]
NextTool = Callable[[ToolInvocation], Awaitable[Any]]


class TextTransform(Protocol):
    """Rewrites one turn's text. Only what it returns is sent and stored."""

    def feed(self, text: str) -> str:
        """Return what may go out now, and hold the rest."""
        ...

    def finish(self, called_tools: bool) -> str:
        """Return what is left. An interrupted turn never gets here, so held text is dropped."""
        ...


class Middleware:
    """Override any of these. The first middleware in an agent's list is the outermost."""

    async def call_model(self, call: ModelCall, next: NextModel) -> Reply:
        return await next(call)

    async def call_tool(self, call: ToolInvocation, next: NextTool) -> Any:
        return await next(call)

    def transform_text(self) -> TextTransform | None:
        """A fresh transform for the turn that is starting."""
        return None


_Next = TypeVar("_Next", NextModel, NextTool)


def chain(hooks: Sequence[Callable[..., Awaitable[Any]]], innermost: _Next) -> _Next:
    for hook in reversed(hooks):
        innermost = partial(_enter, hook, innermost)
    return innermost


def _enter(hook: Callable[..., Awaitable[Any]], next: Any, call: Any) -> Awaitable[Any]:
    return hook(call, next)


class Timing(Middleware):
    """Reports each call as `report("model" or "tool", name, seconds)`, failed ones too."""

    def __init__(self, report: Callable[[str, str, float], None]) -> None:
        self._report = report

    async def call_model(self, call: ModelCall, next: NextModel) -> Reply:
        reply: Reply = await self._timed("model", call.model.name, next(call))
        return reply

    async def call_tool(self, call: ToolInvocation, next: NextTool) -> Any:
        return await self._timed("tool", call.tool.spec.name, next(call))

    async def _timed(self, kind: str, name: str, work: Awaitable[Any]) -> Any:
        started = time.perf_counter()
        try:
            return await work
        finally:
            self._report(kind, name, time.perf_counter() - started)


class Logging(Timing):
    """Logs one line a call, with no message text and no arguments."""

    def __init__(self, logger: logging.Logger | None = None) -> None:
        super().__init__(partial((logger or logging.getLogger("runcast")).info, "%s %s: %.3f s"))


class Redact(Middleware):
    """Replaces matches in the answer as `re.sub` would, however the deltas split them.

    The answer lags by `longest` characters, within which a match has to become recognisable.
    It may then go on for any length. Matches of no characters are ignored.
    """

    def __init__(
        self, pattern: str | re.Pattern[str], replacement: str = "[redacted]", longest: int = 100
    ) -> None:
        if not isinstance(longest, int) or longest < 1:
            raise ConfigError(f"longest must be a positive whole number, not {longest!r}.")
        compiled = re.compile(pattern)
        compiled.sub(replacement, "")  # A bad group reference fails now, not in an answer.
        self._settings = (compiled, replacement, longest)

    def transform_text(self) -> TextTransform:
        return _Redactor(*self._settings)


class _Redactor:
    def __init__(self, pattern: re.Pattern[str], replacement: str, longest: int) -> None:
        self._pattern, self._replacement, self._longest = pattern, replacement, longest
        self._passed = ""  # The text just before `_held`, for `\b` and look-behinds.
        self._held: list[str] = []
        self._wanted = 0
        """Characters to wait for before looking again, so that a long match costs linear time."""

    def feed(self, text: str) -> str:
        self._held.append(text)
        self._wanted -= len(text)
        return "" if self._wanted > 0 else self._release(hold=self._longest)

    def finish(self, called_tools: bool) -> str:
        return self._release(hold=0)

    def _release(self, hold: int) -> str:
        text, position = self._passed + "".join(self._held), len(self._passed)
        safe, pieces = len(text) - hold, []
        for match in self._pattern.finditer(text, position):
            if match.end() > safe:  # It may yet grow, or turn out to be no match.
                self._wanted = safe - match.start() - hold
                safe = min(safe, match.start())
                break
            if match[0]:
                pieces += [text[position : match.start()], match.expand(self._replacement)]
                position = match.end()
        cut = max(position, safe)
        self._passed, self._held = text[:cut][-self._longest :], [text[cut:]]
        return "".join(pieces) + text[position:cut]


class FinalAnswerOnly(Middleware):
    """Drops text that precedes a tool call. The answer then arrives whole, when its turn ends."""

    def transform_text(self) -> TextTransform:
        return _Withholder()


class _Withholder:
    def __init__(self) -> None:
        self._held: list[str] = []

    def feed(self, text: str) -> str:
        self._held.append(text)
        return ""

    def finish(self, called_tools: bool) -> str:
        return "" if called_tools else "".join(self._held)
