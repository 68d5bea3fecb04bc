"""What the chat API reads and writes. Its OpenAPI description is made from these types."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from runcast import events as ev
from runcast.host.records import MAX_ID_LENGTH

Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]


class Shape(Struct, rename="camel", omit_defaults=True):
    pass


class StartRequest(Shape, kw_only=True):
    stream_id: Id | None = None
    on_disconnect: Literal["stop", "continue"] = "stop"


class ChatRequest(StartRequest):
    """The same `streamId` again attaches to that run. The same `messageId` again regenerates."""

    message: str
    session_id: Id | None = None
    agent_id: str | None = None
    message_id: Id | None = None


class Decision(Shape):
    id: str
    approved: bool
    arguments: dict[str, Any] | None = None
    reason: str | None = None


class ApprovalsRequest(StartRequest):
    decisions: Annotated[list[Decision], Meta(min_length=1)]


class StopRequest(Shape):
    """With `streamId`, no other run is stopped."""

    stream_id: Id | None = None


class Stopped(Shape):
    stopped: bool


class Error(Shape):
    code: str
    message: str
    retryable: bool


class Connected(Shape):
    session_id: str
    stream_id: str


class Token(Shape):
    """The length counts code points."""

    content: str
    accumulated_length: int


class Thinking(Shape):
    content: str


class PlannedStep(Shape):
    step: int
    action: str
    reason: str


class Plan(Shape):
    steps: list[PlannedStep]
    summary: str


class Step(Shape):
    """A finished tool call."""

    step_number: int
    tool_name: str
    tool_input: str
    tool_output: str
    duration_ms: int
    status: Literal["ok", "error", "denied", "stopped", "unknown"]
    error: str | None = None


class Approval(Shape):
    id: str
    tool_name: str
    tool_input: str


class Usage(Shape):
    """As the provider reported it."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    reasoning_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class Done(Shape, kw_only=True):
    """How a run ended. `answer` is its tokens joined."""

    session_id: str
    answer: str
    duration_ms: int
    model: str | None
    steps: list[Step]
    plan_summary: str | None
    total_steps: int
    status: ev.Status
    finish_reason: str | None
    usage: Usage | None = None
    approvals: list[Approval] | None = None
    reason: str | None = None
    output: Any = None


class Attachment(Shape):
    media_type: str
    name: str | None = None


class UserMessage(Shape, tag_field="role", tag="user"):
    id: str
    content: str
    attachments: list[Attachment] | None = None


class AssistantMessage(Done, kw_only=True, tag_field="role", tag="assistant"):
    """All that one run said and did."""

    id: str
    thinking: str | None = None
    plan: Plan | None = None
    error: Error | None = None


class History(Shape):
    """While `running`, this has the live run's input but not its output: read its stream."""

    session_id: str
    agent_id: str
    running: bool
    stream_id: str | None
    approvals: list[Approval]
    messages: list[UserMessage | AssistantMessage]


class SocketRequest(Shape):
    """What every WebSocket message may say, beside the fields of its own request."""

    type: Literal["chat", "resume", "stop", "approvals", "messages"] = "chat"
    session_id: Id | None = None
    request_id: Id | None = None


class ResumeRequest(Shape):
    """`after` is the last `seq` seen of the run `streamId`."""

    stream_id: Id | None = None
    after: Annotated[int, Meta(ge=0, lt=10**18)] = 0
