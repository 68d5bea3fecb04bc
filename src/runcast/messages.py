"""A conversation as it is stored, in no provider's and no protocol's shape."""

import mimetypes
import os
from base64 import b64encode
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from msgspec import Struct, field

ToolStatus = Literal["ok", "error", "denied", "stopped", "unknown"]
External = dict[str, Any] | None
"""Not None on what an external agent produced: its AG-UI fields that have no neutral form."""


def new_id() -> str:
    return os.urandom(10).hex()


class Media(Struct, omit_defaults=True):
    """An image, a document or a recording: either base64 `data` or a `url`."""

    media_type: str
    data: str | None = None
    url: str | None = None
    name: str | None = None

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        path = Path(path)
        media_type = mimetypes.guess_type(path)[0] or "application/octet-stream"
        return cls(media_type, b64encode(path.read_bytes()).decode(), name=path.name)

    @classmethod
    def from_url(cls, url: str, media_type: str, name: str | None = None) -> Self:
        """A link that the provider will fetch, or the contents of a base64 `data:` URL."""
        head, marker, data = url.partition(";base64,")
        if marker and head.startswith("data:"):
            return cls(head[5:].partition(";")[0] or media_type, data, name=name)
        return cls(media_type, url=url, name=name)

    def as_url(self) -> str:
        return self.url or f"data:{self.media_type};base64,{self.data}"


class Usage(Struct, omit_defaults=True):
    """Token counts as the provider reported them; None where it did not.

    Input includes both cache counts, and output includes reasoning.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None

    def __add__(self, other: "Usage") -> "Usage":
        pairs = ((getattr(self, name), getattr(other, name)) for name in self.__struct_fields__)
        return Usage(*(b if a is None else a + (b or 0) for a, b in pairs))


class Echo(Struct):
    """Opaque JSON that the vendor `origin` wants back on the next turn. No client sees it."""

    origin: str
    data: Any


class ToolCall(Struct, omit_defaults=True):
    id: str
    name: str
    arguments: str = ""
    """JSON text as the model wrote it, so possibly invalid or unfinished."""
    needs_approval: bool = False
    external: External = None


class _Message(Struct, kw_only=True, omit_defaults=True, tag_field="role"):
    id: str = field(default_factory=new_id)
    external: External = None


class SystemMessage(_Message, tag="system"):
    role: ClassVar[str] = "system"
    text: str


class UserMessage(_Message, tag="user"):
    role: ClassVar[str] = "user"
    content: str | list[str | Media]

    @property
    def parts(self) -> list[str | Media]:
        return [self.content] if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))


class AssistantMessage(_Message, tag="assistant"):
    """One model turn."""

    role: ClassVar[str] = "assistant"
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = []
    finish_reason: str | None = None
    partial: bool = False
    """A stop, a failure or a crash ended this turn before the model did."""
    echo: Echo | None = None


class ToolMessage(_Message, tag="tool"):
    """The result of a call. It is also the run's "step"."""

    role: ClassVar[str] = "tool"
    call_id: str
    output: str
    status: ToolStatus = "ok"
    name: str = ""
    input: str = ""
    """The JSON arguments that the tool was given, which an approver may have edited."""
    number: int = 0
    """Its place among its run's steps, from 1. Zero for a result that a client supplied."""
    duration_ms: int = 0


class ActivityMessage(_Message, tag="activity"):
    """Structured output for the user interface, such as a plan. No model sees it."""

    role: ClassVar[str] = "activity"
    kind: str
    content: dict[str, Any]


Message = SystemMessage | UserMessage | AssistantMessage | ToolMessage | ActivityMessage
