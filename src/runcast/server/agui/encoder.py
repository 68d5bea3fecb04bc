"""Neutral events as AG-UI events."""

from collections.abc import Iterator
from typing import Any

import msgspec

from runcast import events as ev
from runcast.host.log import Encoder
from runcast.host.records import RunRef
from runcast.messages import External, ToolCall, ToolMessage

Json = dict[str, Any]

PROTOCOL_VERSION = "1.0"
OWN_REASONING = "reasoning:"
"""Starts the id of a turn that is one of an external agent's reasoning messages."""
_json = msgspec.json.Encoder().encode
_TEXT = b'data: {"type":"TEXT_MESSAGE_CONTENT","messageId":%b,"delta":%b}\n\n'
_UNSHOWN = (ev.TurnStarted, ev.TurnEnded)
_ANSWER_SCHEMA = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "arguments": {"type": "object"},
        "reason": {"type": "string"},
    },
    "required": ["approved"],
}


def _encoder(legacy: bool) -> Encoder:
    def encode(run: RunRef, after: int, events: list[ev.Event]) -> bytes:
        frames = []
        for event in events:
            if type(event) is ev.TextDelta:
                frames.append(_TEXT % (_json(event.message_id), _json(event.text)))
            elif type(event) not in _UNSHOWN:
                frames += map(frame, translate(run, event, legacy))
        return b"".join(frames)

    return encode


encode = _encoder(legacy=False)
encode_legacy = _encoder(legacy=True)
"""For clients from before 1.0, which refuse every outcome but an interrupt."""


def frame(event: Json) -> bytes:
    return b"data: %b\n\n" % _json(event)


def present(**fields: Any) -> Json:
    """The clients fail on a null where a field is optional."""
    return {name: value for name, value in fields.items() if value is not None}


def reasoning_id(message_id: str) -> str:
    if message_id.startswith(OWN_REASONING):
        return message_id.removeprefix(OWN_REASONING)
    return f"{message_id}-reasoning"


def extended(fields: Json, external: External) -> Json:
    return fields | external if external else fields


def translate(run: RunRef, event: ev.Event, legacy: bool = False) -> Iterator[Json]:
    match event:
        case ev.TextDelta(message_id, text):
            yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": message_id, "delta": text}
        case ev.ReasoningDelta(message_id, text):
            thought = reasoning_id(message_id)
            yield {"type": "REASONING_MESSAGE_CONTENT", "messageId": thought, "delta": text}
        case ev.CallDelta(call_id, text):
            yield {"type": "TOOL_CALL_ARGS", "toolCallId": call_id, "delta": text}
        case ev.RunStarted():
            yield run_started(run.thread.id, run.id)
        case ev.RunEnded(outcome):
            yield run_ended(run.thread.id, run.id, outcome, legacy)
        case ev.TextStarted(message_id, _, external):
            start = {"type": "TEXT_MESSAGE_START", "messageId": message_id, "role": "assistant"}
            yield extended(start, external)
        case ev.TextEnded(message_id):
            yield {"type": "TEXT_MESSAGE_END", "messageId": message_id}
        case ev.ReasoningStarted(message_id, external):
            start = extended({"messageId": reasoning_id(message_id)}, external)
            yield {"type": "REASONING_START", **start}
            yield {"type": "REASONING_MESSAGE_START", **start, "role": "reasoning"}
        case ev.ReasoningEnded(message_id):
            yield {"type": "REASONING_MESSAGE_END", "messageId": reasoning_id(message_id)}
            yield {"type": "REASONING_END", "messageId": reasoning_id(message_id)}
        case ev.CallStarted(message_id, call_id, name, external):
            call = {"toolCallId": call_id, "toolCallName": name, "parentMessageId": message_id}
            yield extended({"type": "TOOL_CALL_START", **call}, external)
        case ev.CallEnded(ended):
            yield {"type": "TOOL_CALL_END", "toolCallId": ended.id}
        case ev.ToolStarted(started) if started.external is None:  # Others bring their own steps.
            yield {"type": "STEP_STARTED", "stepName": f"{started.name} ({started.id})"}
        case ev.ToolFinished(step, ran):
            result = {"toolCallId": step.call_id, "content": step.output, "role": "tool"}
            notes = {"metadata": step_metadata(step)} if step.external is None else step.external
            yield {"type": "TOOL_CALL_RESULT", "messageId": step.id, **result, **notes}
            if ran and step.external is None:
                yield {"type": "STEP_FINISHED", "stepName": f"{step.name} ({step.call_id})"}
        case ev.ToolProgress(call_id, data):
            progress = {"toolCallId": call_id, "data": data}
            yield {"type": "CUSTOM", "name": "tool_progress", "value": progress}
        case ev.StateChanged([{"op": "replace", "path": "", "value": state}]):
            yield {"type": "STATE_SNAPSHOT", "snapshot": state}
        case ev.StateChanged(patch):
            yield {"type": "STATE_DELTA", "delta": patch}
        case ev.Activity(message_id, kind, content, external=external):
            activity = {"messageId": message_id, "activityType": kind}
            yield extended({"type": "ACTIVITY_SNAPSHOT", **activity, "content": content}, external)
        case ev.ActivityChanged(message_id, kind, patch):
            activity = {"messageId": message_id, "activityType": kind}
            yield {"type": "ACTIVITY_DELTA", **activity, "patch": patch}
        case ev.Custom(name, value):
            yield {"type": "CUSTOM", "name": name, "value": value}
        case ev.Relayed(relayed):
            yield relayed


def step_metadata(step: ToolMessage) -> Json:
    return {"status": step.status, "durationMs": step.duration_ms}


def run_started(thread_id: str, run_id: str) -> Json:
    ids = {"threadId": thread_id, "runId": run_id}
    return {"type": "RUN_STARTED", **ids, "protocolVersion": PROTOCOL_VERSION}


def run_ended(thread_id: str, run_id: str, outcome: ev.Outcome, legacy: bool) -> Json:
    usage = _usage(outcome)
    if (error := outcome.error) is not None:
        return present(type="RUN_ERROR", message=error.message, code=error.code, usage=usage)
    ending: Json | None
    if interrupts := outcome.interrupts or [*map(_interrupt, outcome.approvals)]:
        ending = {"type": "interrupt", "interrupts": interrupts}
    elif legacy:
        ending = None
    elif outcome.status == "stopped":
        ending = {"type": "cancelled"}
    else:
        ending = present(type="success", pendingToolCallIds=outcome.client_calls or None)
    return present(
        type="RUN_FINISHED",
        threadId=thread_id,
        runId=run_id,
        outcome=ending,
        result=outcome.output,
        usage=usage,
        metadata=present(finishReason=outcome.finish_reason, stopReason=outcome.reason) or None,
    )


def _interrupt(call: ToolCall) -> Json:
    # With the reason `tool_call`, CopilotKit would answer from a frontend tool of the same name.
    return {
        "id": call.id,
        "reason": "approval",
        "message": f"Allow the call to {call.name}?",
        "toolCallId": call.id,
        "responseSchema": _ANSWER_SCHEMA,
        "metadata": {"toolName": call.name, "arguments": call.arguments},
    }


def _usage(outcome: ev.Outcome) -> list[Json] | None:
    if (usage := outcome.usage) is None:
        return None
    provider, _, model = (outcome.model or "").partition(":")
    given, made = usage.input_tokens, usage.output_tokens
    return [
        present(
            provider=provider if model else None,
            model=model or outcome.model,
            inputTokens=given,
            outputTokens=made,
            totalTokens=None if given is None or made is None else given + made,
            reasoningTokens=usage.reasoning_tokens,
            cachedInputTokens=usage.cached_tokens,
            cacheWriteInputTokens=usage.cache_write_tokens,
        )
    ]
