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
        turns = [m.text for m in added if isinstance(m, AssistantMessage)]
        plans = [m.content for m in added if isinstance(m, ActivityMessage) and m.kind == "plan"]
        return cls(
            text=turns[-1] if turns else "",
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
