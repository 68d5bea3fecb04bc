"""What a finished run amounts to."""

from dataclasses import dataclass, field
from typing import Any, Self

from runcast import events as ev
from runcast.agent.run import Run
from runcast.messages import (
    ActivityMessage,
    AssistantMessage,
    Message,
    ToolCall,
    ToolMessage,
    Usage,
)

CUT_SHORT = ("length", "content_filter")
"""The finish reasons of a turn that the provider ended early."""


@dataclass(frozen=True)
class Result:
    text: str
    """The last turn's text."""
    status: ev.Status
    finish_reason: str | None
    """`length` or `content_filter` if the provider ended the answer early."""
    messages: list[Message] = field(repr=False)
    """The whole conversation. Pass it as the next run's `history`."""
    steps: list[ToolMessage]
    usage: Usage | None
    approvals: list[ToolCall]
    output: Any
    plan: dict[str, Any] | None
    state: Any
    reason: str | None
    error: ev.Failure | None
    duration_ms: int

    @classmethod
    def of(cls, ended: ev.RunEnded, run: Run | None) -> Self:
        outcome, added = ended.outcome, ended.messages
        plans = [m.content for m in added if isinstance(m, ActivityMessage) and m.kind == "plan"]
        return cls(
            text=_last_text(ended),
            status=outcome.status,
            finish_reason=outcome.finish_reason,
            messages=[*run.input.messages, *added] if run else added,
            steps=ended.steps,
            usage=outcome.usage,
            approvals=outcome.approvals,
            output=run.output if run and run.output is not None else outcome.output,
            plan=plans[0] if plans else None,
            state=run.transcript.state if run else None,
            reason=outcome.reason,
            error=outcome.error,
            duration_ms=outcome.duration_ms,
        )


def _last_text(ended: ev.RunEnded) -> str:
    last = next((m for m in reversed(ended.messages) if isinstance(m, AssistantMessage)), None)
    if last is None:
        return ""
    # A turn that says nothing leaves no message, and the words before a call are no answer.
    answered = ended.outcome.status == "completed" and not ended.outcome.client_calls
    return "" if answered and last.tool_calls and last.finish_reason not in CUT_SHORT else last.text
