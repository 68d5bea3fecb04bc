"""A stored thread as UI messages, and a UI message as the chunks that rebuild it."""

from collections.abc import Iterator

import msgspec

from runcast.agent.result import CUT_SHORT
from runcast.host.thread import Thread
from runcast.messages import (
    ActivityMessage,
    AssistantMessage,
    Media,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from runcast.server.ai_sdk import encoder
from runcast.server.ai_sdk.encoder import Json


def ui_messages(thread: Thread) -> list[Json]:
    """What follows a user's message is one assistant message, until a run is cut off."""
    written: list[Json] = []
    results = {m.call_id: m for m in thread.messages if isinstance(m, ToolMessage)}
    answer: Json | None = None
    for count, message in enumerate(thread.messages, 1):
        outcome = thread.outcomes.get(count)
        if isinstance(message, UserMessage | SystemMessage):
            written.append({"id": message.id, "role": message.role, "parts": _prompt(message)})
            answer = None
        parts = list(_parts(message, results))
        if parts and answer and is_cut_off(answer):
            answer = None
        if answer is None and (parts or outcome):
            answer = {"id": None, "role": "assistant", "parts": []}
            written.append(answer)
        if answer is not None:
            answer["parts"] += parts
            if isinstance(message, AssistantMessage):
                answer["id"] = answer["id"] or message.id
            if outcome:
                answer["id"] = answer["id"] or f"{message.id}-answer"
                answer["metadata"] = encoder.metadata_of(outcome)
    return written


def is_cut_off(answer: Json) -> bool:
    """Nothing may join such an answer: it would take the later outcome, and look whole."""
    end = answer.get("metadata", {})
    cut_short = end.get("finishReason") in CUT_SHORT
    return cut_short or end.get("status") in ("stopped", "failed", "lost")


def _prompt(message: UserMessage | SystemMessage) -> list[Json]:
    parts = message.parts if isinstance(message, UserMessage) else [message.text]
    return [_file(p) if isinstance(p, Media) else {"type": "text", "text": p} for p in parts]


def _file(media: Media) -> Json:
    name = {"filename": media.name} if media.name else {}
    return {"type": "file", "mediaType": media.media_type, "url": media.as_url(), **name}


def _parts(message: Message, results: dict[str, ToolMessage]) -> Iterator[Json]:
    if isinstance(message, ActivityMessage):
        yield encoder.data_part(message)
    elif isinstance(message, AssistantMessage):
        yield {"type": "step-start"}
        if message.reasoning:
            yield {
                "type": "reasoning",
                "id": message.id,
                "text": message.reasoning,
                "state": "done",
            }
        if message.text:
            yield {"type": "text", "text": message.text, "state": "done"}
        for call in message.tool_calls:
            yield _tool(call, results.get(call.id))


def _tool(call: ToolCall, result: ToolMessage | None) -> Json:
    input = encoder.input_of(result.input if result and result.input else call.arguments)
    part = {"type": f"tool-{call.name}", "toolCallId": call.id, "input": input}
    if result is None:
        waiting = {"state": "approval-requested", "approval": {"id": call.id}}
        return part | (waiting if call.needs_approval else {"state": "input-available"})
    if call.needs_approval:
        part["approval"] = {"id": call.id, "approved": result.status != "denied"}
    state, fields = encoder.result_of(result)
    return {**part, "state": state, **fields}


def chunks_of(message: Json) -> Iterator[Json]:
    for part in message["parts"]:
        kind = part["type"]
        if kind == "step-start":
            yield {"type": "start-step"}
        elif kind in ("text", "reasoning"):
            part_id = part.get("id", "stored")
            yield {"type": f"{kind}-start", "id": part_id}
            yield {"type": f"{kind}-delta", "id": part_id, "delta": part["text"]}
            yield {"type": f"{kind}-end", "id": part_id}
        elif kind.startswith("tool-"):
            yield from _tool_chunks(part)
        else:
            yield part


def _tool_chunks(part: Json) -> Iterator[Json]:
    call, state = {"toolCallId": part["toolCallId"]}, part["state"]
    named = {**call, "toolName": part["type"].removeprefix("tool-")}
    if state == "input-available":
        yield {"type": "tool-input-available", **named, "input": part["input"]}
        return
    # Not `tool-input-available`, on which the client would run a tool of its own a second time.
    yield {"type": "tool-input-start", **named}
    text = msgspec.json.encode(part["input"]).decode()
    yield {"type": "tool-input-delta", **call, "inputTextDelta": text}
    if approval := part.get("approval"):
        yield {"type": "tool-approval-request", **call, "approvalId": approval["id"]}
        if "approved" in approval:
            yield encoder.approval_response(approval["id"], approval["approved"])
    if state != "approval-requested":
        result: Json = {name: part[name] for name in ("output", "errorText") if name in part}
        yield {"type": f"tool-{state}", **call, **result}
