"""A model that plays a script, for testing agents with no network."""

import asyncio
import inspect
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from msgspec.structs import replace

from runcast.errors import ConfigError
from runcast.messages import ToolCall, new_id
from runcast.models.base import CallArguments, CallOpened, Delta, Emit, Reply, Request, Thought

Piece: TypeAlias = Delta | ToolCall | Reply | BaseException
Turn: TypeAlias = Piece | Sequence[Piece] | Callable[[Request], Any]


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A scripted call of the tool `name`. It gets a new id each time that it is played."""
    return ToolCall("", name, json.dumps(arguments, ensure_ascii=False))


class ScriptedModel:
    """Plays one of `turns` for each request, and keeps the requests in `requests`.

    A turn is a string, streamed word by word; a `call(...)`; a `Thought`; an exception to raise;
    a list of these, in which a string is one delta and a `Reply` sets the finish reason and
    usage; or a function of the request, sync or async, that returns any of them.

    With `repeat`, the script starts again when it ends. `delay` is the seconds between deltas.
    """

    def __init__(
        self, *turns: Turn, repeat: bool = False, delay: float = 0, name: str = "scripted"
    ) -> None:
        self.name = name
        self.requests: list[Request] = []
        self._turns = turns
        self._repeat = repeat
        self._delay = delay
        self._played = 0

    async def generate(self, request: Request, emit: Emit) -> Reply:
        # The caller may go on appending to its list.
        self.requests.append(replace(request, messages=list(request.messages)))
        reply = Reply()
        for position, piece in enumerate(await self._next_turn(request)):
            if isinstance(piece, Reply):
                return piece
            await asyncio.sleep(self._delay if position else 0)
            if isinstance(piece, BaseException):
                raise piece
            if isinstance(piece, ToolCall | CallOpened):
                reply = Reply("tool_calls")
            if deltas := _deltas(piece):
                await emit(deltas)
        return reply

    async def _next_turn(self, request: Request) -> Sequence[Any]:
        count = len(self._turns)
        if self._played >= count and not (self._repeat and count):
            raise ConfigError(
                f"The script has {count} turn(s), and the model was called once more: "
                "add a turn, or pass repeat=True"
            )
        turn: Any = self._turns[self._played % count]
        self._played += 1
        if callable(turn):
            turn = turn(request)
            if inspect.isawaitable(turn):
                turn = await turn
        if isinstance(turn, str):
            return re.findall(r"\S+\s*|\s+", turn)
        return turn if isinstance(turn, list | tuple) else [turn]


def _deltas(piece: object) -> list[Delta]:
    if isinstance(piece, ToolCall):
        opened = CallOpened(piece.id or f"call_{new_id()}", piece.name)
        return [opened, *_deltas(CallArguments(opened.id, piece.arguments))]
    if isinstance(piece, Thought | CallArguments):
        return [piece] if piece.text else []
    if isinstance(piece, str | CallOpened):
        return [piece] if piece else []
    raise ConfigError(
        f"A script cannot play {type(piece).__name__}: "
        "use a string, call(...), a Thought, a Reply or an exception"
    )
