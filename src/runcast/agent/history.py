"""Reads a history as it happened, and derives from it what a model may be sent."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from runcast.errors import InvalidRequest
from runcast.messages import AssistantMessage, Message, ToolCall, ToolMessage, UserMessage
from runcast.models.base import ModelMessage

_decode_object = msgspec.json.Decoder(dict).decode


def dump_messages(messages: Sequence[Message]) -> str:
    """A history as JSON text, with all that a later run needs."""
    return msgspec.json.encode(list(messages)).decode()


def load_messages(text: str | bytes) -> list[Message]:
    """The history that `dump_messages` wrote. Approvals trust it, so take it from no client."""
    try:
        return msgspec.json.decode(text, type=list[Message])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidRequest(f"This is not a dumped history: {error}") from None


def undecided_calls(messages: Sequence[Message]) -> list[tuple[ToolCall, bool]]:
    """Calls that paused a run and have no result, and whether the user has written since."""
    calls: dict[str, tuple[ToolCall, int]] = {}
    last_user = -1
    for index, message in enumerate(messages):
        if isinstance(message, UserMessage):
            last_user = index
        elif isinstance(message, AssistantMessage):
            for call in message.tool_calls:
                if call.needs_approval:
                    calls[call.id] = (call, index)
        elif isinstance(message, ToolMessage):
            calls.pop(message.call_id, None)
    return [(call, index < last_user) for call, index in calls.values()]


def open_approvals(messages: Sequence[Message]) -> list[ToolCall]:
    return [call for call, passed_over in undecided_calls(messages) if not passed_over]


def window(messages: list[Message], size: int | None) -> list[Message]:
    """The last `size` messages or fewer, from a user message on. The latest exchange is whole."""
    if size is None or len(messages) <= size:
        return messages
    earliest = len(messages) - size
    for index in (*range(earliest, len(messages)), *range(earliest - 1, -1, -1)):
        if isinstance(messages[index], UserMessage):
            return messages[index:]
    return messages


def repair(messages: Sequence[Message]) -> list[ModelMessage]:
    """A history that every provider accepts, whatever stops, crashes and clients did to it."""
    repaired: list[ModelMessage] = []
    unanswered: dict[str, tuple[ToolCall, int]] = {}
    used_ids: set[str] = set()
    for message in messages:
        if isinstance(message, UserMessage):
            parts = [p for p in message.parts if not isinstance(p, str) or _has_words(p)]
            if parts:
                whole = len(parts) == len(message.parts)
                repaired.append(message if whole else replace(message, content=parts))
        elif isinstance(message, AssistantMessage) and message.tool_calls:
            text = message.text if _has_words(message.text) else ""
            turn = replace(message, text=text, tool_calls=[])
            repaired.append(turn)
            for original in message.tool_calls:
                call_id = original.id
                while not call_id or call_id in used_ids:
                    call_id = f"{call_id}_{len(repaired)}"
                used_ids.add(call_id)
                call = ToolCall(call_id, original.name, as_object(original.arguments))
                turn.tool_calls.append(call)
                unanswered[original.id] = (call, len(repaired))
                missing = "This call has no result. Its outcome is unknown."
                repaired.append(ToolMessage(call_id, missing, "unknown", call.name))
        elif isinstance(message, AssistantMessage):
            if _has_words(message.text):
                repaired.append(message)
        elif isinstance(message, ToolMessage) and message.call_id in unanswered:
            call, slot = unanswered.pop(message.call_id)
            if message.input and message.input != call.arguments:
                call.arguments = as_object(message.input)  # The approver's edit.
            output = message.output if _has_words(message.output) else "(no output)"
            repaired[slot] = replace(message, call_id=call.id, name=call.name, output=output)
    # Providers refuse a conversation that the assistant opens, or that ends on its words.
    if not repaired or not isinstance(repaired[0], UserMessage):
        repaired.insert(0, UserMessage("Hello."))
    if isinstance(repaired[-1], AssistantMessage):
        repaired.append(UserMessage("Continue."))
    return repaired


def _has_words(text: str) -> bool:
    return bool(text) and not text.isspace()


def as_object(arguments: str) -> str:
    """The arguments if they are a JSON object, or else an empty one."""
    try:
        _decode_object(arguments)
    except (msgspec.DecodeError, RecursionError):
        return "{}"
    return arguments
