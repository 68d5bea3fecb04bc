"""The contract between the agent loop and any model."""

from collections.abc import Awaitable, Callable, Generator
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct

from runcast.messages import AssistantMessage, Echo, ToolMessage, Usage, UserMessage

ModelMessage = UserMessage | AssistantMessage | ToolMessage


class ToolSpec(Struct, dict=True):
    name: str
    description: str
    parameters: dict[str, Any]


class OutputSchema(Struct):
    name: str
    schema: dict[str, Any]


class Request(Struct):
    """One model call.

    The messages are already repaired: no message is empty, call ids are unique, every call's
    arguments are a JSON object, and its result follows its turn directly.
    """

    messages: list[ModelMessage]
    instructions: str = ""
    tools: list[ToolSpec] = []
    tool_choice: str | None = None
    """`auto`, `none`, `required` or a tool's name. It overrides the model's own setting."""
    output: OutputSchema | None = None


class Thought(Struct, gc=False):
    """A piece of reasoning."""

    text: str


class CallOpened(Struct, gc=False):
    id: str
    name: str


class CallArguments(Struct, gc=False):
    """A piece of an open call's JSON arguments."""

    id: str
    text: str


Delta = str | Thought | CallOpened | CallArguments
"""A plain string is a piece of the answer. No piece is empty."""

Emit = Callable[[list[Delta]], Awaitable[None]]
"""Takes the deltas of one network read. It waits only while the consumer is behind."""


class _Taken:
    def __await__(self) -> Generator[None, None, None]:
        yield from ()


TAKEN: Awaitable[None] = _Taken()
"""What an `Emit` may return when there is nothing to wait for. It spares the caller an await."""


class Reply(Struct):
    """What is known once a turn is whole. Its content has already gone to `emit`."""

    finish_reason: str = "stop"
    """`stop`, `tool_calls`, `length`, `content_filter`, or the vendor's own word."""
    usage: Usage | None = None
    echo: Echo | None = None


@runtime_checkable
class LanguageModel(Protocol):
    """Anything with these two members can be an agent's model."""

    @property
    def name(self) -> str: ...

    async def generate(self, request: Request, emit: Emit) -> Reply:
        """Stream one turn. Raise `ModelError` unless it is whole; let go of all on cancellation."""
        ...
