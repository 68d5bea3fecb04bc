"""A stored thread as AG-UI messages, and as the events that restore it in a client."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from runcast import events as ev
from runcast.host.thread import SHOWN_TEXT, STORED_MEDIA
from runcast.messages import (
    ActivityMessage,
    AssistantMessage,
    Media,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
    new_id,
)
from runcast.server.agui.encoder import (
    OWN_REASONING,
    Json,
    extended,
    present,
    reasoning_id,
    run_ended,
    run_started,
    step_metadata,
)

# The clients refuse a frame over 10 MiB.
_FRAME_BYTES = 1 << 20
_MESSAGE_BYTES = 8 << 20


def in_client_order(messages: Iterable[Message]) -> list[Message]:
    """Each result right after its call, where a client puts it as it arrives."""
    groups: list[list[Message]] = []
    group_of: dict[str, list[Message]] = {}
    for message in messages:
        if isinstance(message, ToolMessage) and message.call_id in group_of:
            group_of[message.call_id].append(message)
            continue
        groups.append([message])
        if isinstance(message, AssistantMessage):
            group_of |= {call.id: groups[-1] for call in message.tool_calls}
    return [message for group in groups for message in group]


def write_messages(messages: Iterable[Message], legacy: bool = False) -> Iterator[Json]:
    for message in messages:
        base: Json = {"id": message.id, "role": message.role}
        match message:
            case UserMessage(str(text)) | SystemMessage(text):
                yield {**base, "content": text}
            case UserMessage():
                yield {**base, "content": [_write_part(part, legacy) for part in message.parts]}
            case AssistantMessage():
                yield from _write_turn(message)
            case ToolMessage(call_id, output, status):
                ours = message.number and message.external is None
                result = present(
                    toolCallId=call_id,
                    content=output,
                    error=output if status == "error" else None,
                    metadata=step_metadata(message) if ours else None,
                )
                yield extended(base | result, message.external)
            case ActivityMessage(kind, content):
                yield extended({**base, "activityType": kind, "content": content}, message.external)


def _write_turn(turn: AssistantMessage) -> Iterator[Json]:
    thought = {"id": reasoning_id(turn.id), "role": "reasoning", "content": turn.reasoning}
    if turn.id.startswith(OWN_REASONING):  # Even with no text, for its encrypted value.
        yield extended(thought, turn.external)
    elif turn.reasoning:
        yield thought
    if turn.text or turn.tool_calls:
        unusual = None if turn.finish_reason in ("stop", "tool_calls") else turn.finish_reason
        message = present(
            id=turn.id,
            role="assistant",
            content=turn.text or None,
            toolCalls=[*map(_write_call, turn.tool_calls)] or None,
        )
        message = extended(message, turn.external)
        if notes := present(partial=turn.partial or None, finishReason=unusual):
            message["metadata"] = {**message.get("metadata", {}), **notes}
        yield message


def _write_call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    written = extended({"id": call.id, "type": "function", "function": function}, call.external)
    written.pop("subagentRunId", None)  # Only its message has a place for that.
    return written


def _write_part(part: str | Media, legacy: bool) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if legacy:
        fields = present(data=part.data, url=part.url, filename=part.name)
        return {"type": "binary", "mimeType": part.media_type, **fields}
    kind = part.media_type.partition("/")[0]
    source = {"type": "url" if part.url else "data", "value": part.url or part.data}
    return present(
        type=kind if kind in ("image", "audio", "video") else "document",
        source={**source, "mimeType": part.media_type},
        metadata={"filename": part.name} if part.name else None,
    )


def encoded_messages(messages: Iterable[Message], legacy: bool) -> Iterator[bytes]:
    for message in in_client_order(messages):
        encoded = [*map(msgspec.json.encode, write_messages([message], legacy))]
        if any(len(piece) > _MESSAGE_BYTES for piece in encoded):
            encoded = [*map(msgspec.json.encode, write_messages([_abridged(message)], legacy))]
        yield from encoded


def _abridged(message: Message) -> Message:
    if isinstance(message, UserMessage):
        media = [p for p in message.parts if isinstance(p, Media)]
        links = [Media(part.media_type, url=STORED_MEDIA, name=part.name) for part in media]
        text = [message.text[:SHOWN_TEXT]] if message.text else []
        return replace(message, content=[*text, *links])
    if isinstance(message, AssistantMessage):
        calls = [replace(c, arguments=c.arguments[:SHOWN_TEXT]) for c in message.tool_calls]
        text_, thought = message.text[:SHOWN_TEXT], message.reasoning[:SHOWN_TEXT]
        return replace(message, text=text_, reasoning=thought, tool_calls=calls, partial=True)
    if isinstance(message, ToolMessage):
        return replace(message, output=message.output[:SHOWN_TEXT], external=None)
    if isinstance(message, SystemMessage):
        return replace(message, text=message.text[:SHOWN_TEXT])
    return replace(message, content={})


def restore(
    thread_id: str, messages: Iterable[bytes], state: Any, outcome: ev.Outcome, legacy: bool
) -> Iterator[Json]:
    """Whole runs that give a client the messages, the state and the outcome's open interrupts.

    One snapshot would not fit a frame. Further messages go as the input of further runs, which
    a client appends.
    """
    run_id = None
    for batch in _batches(messages):
        if run_id is None:
            run_id = new_id()
            yield run_started(thread_id, run_id)
            yield {"type": "MESSAGES_SNAPSHOT", "messages": batch}
            continue
        yield run_ended(thread_id, run_id, ev.Outcome("completed"), legacy)
        run_id = new_id()
        input = {"threadId": thread_id, "runId": run_id, "tools": [], "context": []}
        yield {**run_started(thread_id, run_id), "input": {**input, "messages": batch}}
    yield {"type": "STATE_SNAPSHOT", "snapshot": {} if state is None else state}
    yield run_ended(thread_id, run_id or "", outcome, legacy)


def _batches(messages: Iterable[bytes]) -> Iterator[list[msgspec.Raw]]:
    batch: list[msgspec.Raw] = []
    size = 0
    for message in messages:
        if batch and size + len(message) > _FRAME_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(msgspec.Raw(message))
        size += len(message)
    yield batch
