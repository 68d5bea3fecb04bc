"""Neutral events as the chunks of a UI message."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import msgspec

from runcast import events as ev
from runcast.errors import InvalidRequest
from runcast.host.records import RunRef, check_nesting
from runcast.messages import ActivityMessage, ToolMessage
from runcast.server.chat.errors import error_of
from runcast.server.chat.payloads import usage_of

Json = dict[str, Any]

DONE = b"data: [DONE]\n\n"
_json = msgspec.json.encode
_TEXT = b'data: {"type":"text-delta","id":%b,"delta":%b}\n\n'
_FINISH_REASONS = {
    None: "stop",
    "stop": "stop",
    "length": "length",
    "content_filter": "content-filter",
    "tool_calls": "tool-calls",
}


def encode(
    run: RunRef,
    after: int,
    events: list[ev.Event],
    continues: bool = False,
    waiting: Collection[str] = (),
) -> bytes:
    """`continues` is true if the run extends a message that the client has.

    `waiting` has the calls that waited for approval before this run, and that the client may
    still show as waiting.
    """
    frames = []
    for event in events:
        if type(event) is ev.TextDelta:
            frames.append(_TEXT % (_json(event.message_id), _json(event.text)))
        elif type(event) is ev.RunStarted:
            frames.append(frame(start(run, None if continues else event.message_id)))
        else:
            chunks = _settle(event, waiting, continues) if waiting else _translate(event)
            frames += map(frame, chunks)
            if type(event) is ev.RunEnded:
                frames.append(DONE)
    return b"".join(frames)


def frame(chunk: Json) -> bytes:
    return b"data: %b\n\n" % _json(chunk)


def start(run: RunRef, message_id: str | None) -> Json:
    chunk = {"type": "start", "messageMetadata": {"runId": run.id}}
    return chunk if message_id is None else {**chunk, "messageId": message_id}


def _translate(event: ev.Event) -> Iterator[Json]:
    match event:
        case ev.ReasoningDelta(message_id, text):
            yield {"type": "reasoning-delta", "id": message_id, "delta": text}
        case ev.CallDelta(call_id, text):
            yield {"type": "tool-input-delta", "toolCallId": call_id, "inputTextDelta": text}
        case ev.TurnStarted():
            yield {"type": "start-step"}
        case ev.TurnEnded():
            yield {"type": "finish-step"}
        case ev.TextStarted(message_id):
            yield {"type": "text-start", "id": message_id}
        case ev.TextEnded(message_id):
            yield {"type": "text-end", "id": message_id}
        case ev.ReasoningStarted(message_id):
            yield {"type": "reasoning-start", "id": message_id}
        case ev.ReasoningEnded(message_id):
            yield {"type": "reasoning-end", "id": message_id}
        case ev.CallStarted(_, call_id, name):
            yield {"type": "tool-input-start", "toolCallId": call_id, "toolName": name}
        case ev.CallEnded(call):
            input = input_of(call.arguments)
            chunk = {"toolCallId": call.id, "toolName": call.name, "input": input}
            if isinstance(input, dict):
                yield {"type": "tool-input-available", **chunk}
            else:
                yield {"type": "tool-input-error", **chunk, "errorText": "The input is not valid."}
        case ev.ApprovalRequested(call):
            yield {"type": "tool-approval-request", "approvalId": call.id, "toolCallId": call.id}
        case ev.ToolProgress(call_id, data):
            progress = {"toolCallId": call_id, "output": safe(data), "preliminary": True}
            yield {"type": "tool-output-available", **progress}
        case ev.ToolFinished(step):
            state, fields = result_of(step)
            yield {"type": f"tool-{state}", "toolCallId": step.call_id, **fields}
        case ev.Activity(message_id, kind, content):
            yield data_part(ActivityMessage(kind, content, id=message_id))
        case ev.ActivityChanged(message_id, kind, patch):
            yield _transient("activity-patch", {"id": message_id, "kind": kind, "patch": patch})
        case ev.StateChanged(patch):
            yield _transient("state-patch", patch)
        case ev.Custom(name, value):
            yield _transient(name, value)
        case ev.RunEnded(outcome, messages):
            # The client cannot patch a part, so it gets each one as it finally stands.
            activities = (m for m in messages if isinstance(m, ActivityMessage))
            yield from (data_part(activity) for activity in activities if activity.kind != "plan")
            yield from ending(outcome)


def _settle(event: ev.Event, waiting: Collection[str], continues: bool) -> Iterable[Json]:
    match event:
        case ev.ToolProgress(call_id) | ev.ToolFinished(ToolMessage(call_id)) if (
            call_id in waiting and not continues
        ):
            return ()  # The call is in an earlier message, and the client fails on its result.
        case ev.ToolStarted(call) if call.id in waiting and continues:
            return [approval_response(call.id, True)]
        case ev.ToolFinished(step, ran=False) if step.call_id in waiting:
            return [approval_response(step.call_id, step.status != "denied"), *_translate(event)]
    return _translate(event)


def approval_response(call_id: str, approved: bool) -> Json:
    return {"type": "tool-approval-response", "approvalId": call_id, "approved": approved}


def ending(outcome: ev.Outcome) -> Iterator[Json]:
    metadata = metadata_of(outcome)
    if outcome.error is not None:
        yield {"type": "message-metadata", "messageMetadata": metadata}
        yield {"type": "error", "errorText": outcome.error.message}
        return
    if outcome.status == "stopped":
        reason = "interrupted"  # Or `sendAutomaticallyWhen` could undo the stop.
    elif outcome.approvals:
        reason = "tool-calls"
    else:
        reason = _FINISH_REASONS.get(outcome.finish_reason, "other")
    yield {"type": "finish", "finishReason": reason, "messageMetadata": metadata}


def metadata_of(outcome: ev.Outcome) -> Json:
    """Nulls are sent, since the client merges this into what a paused run left."""
    return {
        "status": outcome.status,
        "reason": outcome.reason,
        "error": outcome.error and error_of(outcome.error),
        "finishReason": outcome.finish_reason,
        "model": outcome.model,
        "durationMs": outcome.duration_ms,
        "usage": usage_of(outcome.usage),
        "output": safe(outcome.output),
    }


def result_of(step: ToolMessage) -> tuple[str, Json]:
    """The state of a call's part, and the fields that go with it."""
    if step.status == "ok":
        return "output-available", {"output": _parsed(step.output)}
    if step.status == "denied":
        return "output-denied", {}
    return "output-error", {"errorText": step.output}


def input_of(arguments: str) -> Any:
    return _parsed(arguments.strip() or "{}")


def data_part(activity: ActivityMessage) -> Json:
    return {"type": f"data-{activity.kind}", "id": activity.id, "data": safe(activity.content)}


def _transient(name: str, data: Any) -> Json:
    return {"type": f"data-{name}", "data": safe(data), "transient": True}


def _parsed(text: str) -> Any:
    """A JSON object or array as itself, and anything else as the text that it is."""
    try:
        value = msgspec.json.decode(text) if text.startswith(("{", "[")) else text
        check_nesting(value)
    except (msgspec.DecodeError, RecursionError, InvalidRequest):
        return text
    return text if value is text else safe(value)


def safe(value: Any) -> Any:
    """The client drops the whole stream at one of these keys, so such a value goes as text."""
    text = _json(value)
    refused = b'"__proto__":' in text or (b'"constructor":{' in text and b'"prototype":' in text)
    return text.decode() if refused else value
