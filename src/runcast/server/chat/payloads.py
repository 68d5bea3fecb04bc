"""Stored messages and outcomes in the chat API's shapes."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import asdict

from runcast import events as ev
from runcast.host.thread import Thread
from runcast.messages import (
    ActivityMessage,
    AssistantMessage,
    Media,
    Message,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
)
from runcast.server.chat import shapes
from runcast.server.chat.errors import error_of


def step_of(step: ToolMessage) -> shapes.Step:
    error = None if step.status == "ok" else step.output
    return shapes.Step(
        step.number, step.name, step.input, step.output, step.duration_ms, step.status, error
    )


def plan_of(kind: str, content: dict[str, Any]) -> shapes.Plan | None:
    """None for any other activity, an application's own kind of plan included."""
    try:
        return msgspec.convert(content, shapes.Plan) if kind == "plan" else None
    except msgspec.ValidationError:
        return None


def approvals_of(calls: list[ToolCall]) -> list[shapes.Approval]:
    return [shapes.Approval(call.id, call.name, call.arguments) for call in calls]


def usage_of(usage: Usage | None) -> shapes.Usage | None:
    if usage is None:
        return None
    given, made = usage.input_tokens, usage.output_tokens
    total = None if given is None or made is None else given + made
    return shapes.Usage(**asdict(usage), total_tokens=total)


def done_of(session_id: str, ended: ev.RunEnded) -> shapes.Done:
    outcome, plan = ended.outcome, _plan_in(ended.messages)
    # A result with no number came from a client, with the run's input.
    steps = [step_of(step) for step in ended.steps if step.number]
    return shapes.Done(
        session_id=session_id,
        answer=ended.answer,
        duration_ms=outcome.duration_ms,
        model=outcome.model,
        steps=steps,
        plan_summary=plan.summary if plan else None,
        total_steps=len(steps),
        status=outcome.status,
        finish_reason=outcome.finish_reason,
        usage=usage_of(outcome.usage),
        approvals=approvals_of(outcome.approvals) or None,
        reason=outcome.reason,
        output=outcome.output,
    )


def _plan_in(messages: list[Message]) -> shapes.Plan | None:
    plans = (plan_of(m.kind, m.content) for m in messages if isinstance(m, ActivityMessage))
    return next(filter(None, plans), None)


def messages_of(thread: Thread) -> Iterator[shapes.UserMessage | shapes.AssistantMessage]:
    """Each user message, and one assistant message for each run."""
    said: list[Message] = []
    for count, message in enumerate(thread.messages, 1):
        if isinstance(message, UserMessage):
            if any(isinstance(m, AssistantMessage) for m in said):  # A client brought these along.
                yield _assistant(thread, said[0].id, ev.RunEnded(ev.Outcome("completed"), said))
            said = []
            files = [p for p in message.parts if isinstance(p, Media)]
            attachments = [shapes.Attachment(file.media_type, file.name) for file in files]
            yield shapes.UserMessage(message.id, message.text, attachments or None)
        else:
            said.append(message)
        if outcome := thread.outcomes.get(count):
            message_id = said[0].id if said else f"{message.id}-answer"
            yield _assistant(thread, message_id, ev.RunEnded(outcome, said))
            said = []


def _assistant(thread: Thread, message_id: str, ended: ev.RunEnded) -> shapes.AssistantMessage:
    thoughts = (m.reasoning for m in ended.messages if isinstance(m, AssistantMessage))
    return shapes.AssistantMessage(
        id=message_id,
        thinking=ev.TURN_SEPARATOR.join(filter(None, thoughts)) or None,
        plan=_plan_in(ended.messages),
        error=error_of(ended.outcome.error) if ended.outcome.error else None,
        **asdict(done_of(thread.info.id, ended)),
    )
