"""What happens in a run. Every protocol and every Python iterator is a view of these events.

Each event carries all that a protocol needs to encode it, so encoders keep no state and a reader
can start anywhere. Events are stored as JSON arrays: the order of their fields is a format.
"""

from typing import Any, Literal

from msgspec import Struct

from runcast.messages import AssistantMessage, Echo, External, Message, ToolCall, ToolMessage, Usage

Status = Literal["completed", "paused", "stopped", "failed", "lost"]

TURN_SEPARATOR = "\n\n"
"""What stands between the texts of two turns when a run's answer is shown as one string."""


class Failure(Struct):
    code: str
    message: str
    retryable: bool = False


class Outcome(Struct, omit_defaults=True):
    """How a run ended."""

    status: Status
    reason: str | None = None
    """Why it was stopped: `user`, `superseded`, `orphan`, `shutdown`, `deleted`, or your own."""
    error: Failure | None = None
    finish_reason: str | None = None
    """The last turn's: `stop`, `length`, `content_filter`, `tool_calls`, or the vendor's word."""
    usage: Usage | None = None
    model: str | None = None
    duration_ms: int = 0
    approvals: list[ToolCall] = []
    """The calls that a paused run waits on."""
    client_calls: list[str] = []
    """Ids of the calls left for the client to run."""
    output: Any = None
    """The JSON form of the structured output."""
    interrupts: list[dict[str, Any]] = []
    """What an external agent waits on, in its own words. Those about a call are approvals too."""


class _Event(Struct, kw_only=True, array_like=True):
    at: int = 0
    """Milliseconds since the epoch."""


class RunStarted(_Event, tag="run"):
    message_id: str
    """The id that the run's first assistant message will have."""


class TurnStarted(_Event, tag="turn"):
    """The model has begun to answer."""

    message_id: str


class TurnEnded(_Event, tag="/turn"):
    message_id: str
    finish_reason: str | None = None
    """None if the turn was cut off."""
    usage: Usage | None = None
    echo: Echo | None = None


class TextStarted(_Event, tag="text"):
    message_id: str
    length: int = 0
    """Code points in the run's answer so far. If not zero, it ends in a `TURN_SEPARATOR`."""
    external: External = None


class TextDelta(_Event, tag="t", gc=False):
    message_id: str
    text: str
    length: int = 0
    """Code points in the run's answer, this delta included."""


class TextEnded(_Event, tag="/text"):
    message_id: str


class ReasoningStarted(_Event, tag="reasoning"):
    message_id: str
    external: External = None


class ReasoningDelta(_Event, tag="r", gc=False):
    message_id: str
    text: str


class ReasoningEnded(_Event, tag="/reasoning"):
    message_id: str


class CallStarted(_Event, tag="call"):
    """The model has begun to write a tool call."""

    message_id: str
    call_id: str
    name: str
    external: External = None


class CallDelta(_Event, tag="c", gc=False):
    call_id: str
    text: str


class CallEnded(_Event, tag="/call"):
    call: ToolCall


class ApprovalRequested(_Event, tag="approval"):
    call: ToolCall


class ToolStarted(_Event, tag="tool"):
    """The intent to run a call. A hosted run commits it before the tool is entered."""

    call: ToolCall


class ToolProgress(_Event, tag="progress"):
    call_id: str
    data: Any


class ToolFinished(_Event, tag="/tool"):
    step: ToolMessage
    ran: bool = False
    """Whether a `ToolStarted` came before."""


class StateChanged(_Event, tag="state"):
    patch: list[dict[str, Any]]
    """JSON Patch, against the state that the run began with and the patches before it."""


class Activity(_Event, tag="activity"):
    """Creates or replaces an `ActivityMessage`. The planner's has the kind `plan`."""

    message_id: str
    kind: str
    content: dict[str, Any]
    at_end: dict[str, Any] = {}
    """Fields that the content takes when the run ends, however it ends, so no spinner stays."""
    external: External = None


class ActivityChanged(_Event, tag="activity+"):
    message_id: str
    kind: str
    patch: list[dict[str, Any]]


class Custom(_Event, tag="custom"):
    """An application's own event. It is streamed and replayed, and is no part of the history."""

    name: str
    value: Any


class Relayed(_Event, tag="relayed"):
    """An external agent's AG-UI event that has no neutral form. Other protocols skip it."""

    event: dict[str, Any]
    span: str | None = None
    """Names the step or subagent that this opens, if it has a `closer`, or else closes."""
    closer: dict[str, Any] | None = None
    """The event that closes the span if the run ends first."""


class Noted(_Event, tag="noted"):
    """Adds to the `external` fields of one of the run's messages or calls. No protocol shows it."""

    target: Literal["message", "call"]
    id: str
    external: dict[str, Any]


class RunEnded(_Event, tag="/run"):
    outcome: Outcome
    messages: list[Message] = []
    """What the run added to its thread."""

    @property
    def answer(self) -> str:
        """The text of every turn."""
        turns = (m.text for m in self.messages if isinstance(m, AssistantMessage))
        return TURN_SEPARATOR.join(filter(None, turns))

    @property
    def steps(self) -> list[ToolMessage]:
        return [m for m in self.messages if isinstance(m, ToolMessage)]


Event = (
    RunStarted
    | TurnStarted
    | TurnEnded
    | TextStarted
    | TextDelta
    | TextEnded
    | ReasoningStarted
    | ReasoningDelta
    | ReasoningEnded
    | CallStarted
    | CallDelta
    | CallEnded
    | ApprovalRequested
    | ToolStarted
    | ToolProgress
    | ToolFinished
    | StateChanged
    | Activity
    | ActivityChanged
    | Custom
    | Relayed
    | Noted
    | RunEnded
)


def text_of(event: Event) -> str:
    """What the event adds to the run's answer."""
    if type(event) is TextDelta:
        return event.text
    return TURN_SEPARATOR if type(event) is TextStarted and event.length else ""
