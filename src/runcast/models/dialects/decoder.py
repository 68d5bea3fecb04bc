"""What all decoders share: framing, odd JSON, calls, usage, limits and how a turn ends."""

import json
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import msgspec

from runcast.errors import ModelError
from runcast.messages import Echo, Usage, new_id
from runcast.models import failures
from runcast.models.base import CallArguments, CallOpened, Delta, Reply
from runcast.models.settings import Settings
from runcast.models.sse import EventSplitter
from runcast.models.text import DeltaMender, mend, mend_json

MAX_PARTS = 1024
"""Calls and blocks in one turn."""
MAX_KEPT_CHARACTERS = 16 << 20
"""All that a decoder holds on to during one turn, such as reasoning to echo."""
MAX_ECHO_DEPTH = 32

_BAD_JSON = (msgspec.DecodeError, ValueError, RecursionError)
_FINISH_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "eos", "tool_calls", "tool_use"), "stop"),
    **dict.fromkeys(
        ("max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"),
        "length",
    ),
    **dict.fromkeys(("refusal", "sensitive", "safety"), "content_filter"),
}
_FAILED_REASONS = ("error", "network_error", "insufficient_system_resource")


class TypedFrame(msgspec.Struct, gc=False):
    """The fields by which any frame can report an error."""

    type: str = ""
    error: Any = None
    code: Any = None
    message: Any = None
    base_resp: Any = None

    def as_error(self) -> dict[str, Any]:
        if self.type not in ("", "error"):
            return {}
        return {name: getattr(self, name) for name in TypedFrame.__struct_fields__}


class Decoder(ABC):
    """Turns one response's bytes into deltas: `feed` each read, then `end`, then `reply`.

    Only `reply` raises, so the output that came before a failure is never lost.
    """

    frames: ClassVar["msgspec.json.Decoder[Any]"]
    essential_types: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the frame types that cannot be skipped when they do not fit `frames`."""

    def __init__(self, settings: Settings) -> None:
        self.preset = settings.preset
        self.whole = False
        """The provider has said that the answer is complete. Usage or an error may follow."""
        self.done = False
        """Nothing more needs reading."""
        self.gave_output = False
        self._origin = settings.origin
        self._splitter = EventSplitter()
        self._decode = self.frames.decode
        self._mender: DeltaMender | None = None
        self._out: list[Delta] = []
        self._error: ModelError | None = None
        self._answering = False
        self._ending = False
        self._finish_reason = "stop"
        self._refused = False
        self._call_ids: set[str] = set()
        self._counts: dict[str, int] = {}
        self._parts = 0
        self._kept = 0

    @abstractmethod
    def _on_frame(self, frame: Any) -> None:
        """Append a frame's deltas to `_out`. Set `_answering` once it is known to be an answer."""

    @abstractmethod
    def _on_body(self, body: dict[str, Any]) -> None:
        """Take an answer that came as one JSON document."""

    @abstractmethod
    def _usage(self, counts: dict[str, int]) -> Usage: ...

    @abstractmethod
    def _echo(self) -> Any:
        """The JSON to keep for the next request, or None."""

    def _flush(self) -> None:  # noqa: B027
        """Give up whatever was held back."""

    def feed(self, data: bytes) -> list[Delta]:
        out: list[Delta] = []
        self._out = out
        try:
            for event in self._splitter.feed(data):
                if self.done:
                    break
                try:
                    frame = self._decode(event)
                except _BAD_JSON:
                    self._on_odd_event(event)
                else:
                    self._on_frame(frame)
            if self._splitter.error is not None and not self.done:
                raise failures.from_bytes(self._splitter.error, self.preset)
        except (ModelError, *_BAD_JSON) as error:
            self._fail(error)
        if self._mender:
            out = self._mender.feed(out)
        if out:
            self.gave_output = True
        return out

    def end(self) -> list[Delta]:
        self._ending = True
        last = [] if self.done else self.feed(b"\n\n")
        out: list[Delta] = []
        self._out = out
        try:
            if self._splitter.stray and not self._error:
                self._on_stray(bytes(self._splitter.stray))
        except (ModelError, *_BAD_JSON) as error:
            self._fail(error)
        self._flush()
        if self._mender:
            out = self._mender.feed(out) + self._mender.flush()
        if out:
            self.gave_output = True
        return last + out

    def reply(self) -> Reply:
        if self._error:
            raise self._error
        if not self.whole:
            raise ModelError("the stream ended before the answer did", "truncated")
        reason = _FINISH_REASONS.get(self._finish_reason, self._finish_reason)
        if reason == "stop" and self._refused:
            reason = "content_filter"
        elif reason == "stop" and self._call_ids:
            reason = "tool_calls"
        usage = self._usage(self._counts)
        echo = self._echo()
        if self._mender:
            reason, echo = mend(reason), mend_json(echo)
        return Reply(
            reason,
            None if usage == Usage() else usage,
            None if echo is None else Echo(self._origin, echo),
        )

    def _fail(self, error: Exception) -> None:
        if not isinstance(error, ModelError):
            detail = error if isinstance(error, msgspec.ValidationError) else "malformed JSON"
            error = ModelError(f"the provider's answer makes no sense: {detail}", "protocol")
        self._error = self._error or error
        self.done, self.whole = True, False

    def _parse_loosely(self, data: bytes) -> Any:
        """msgspec refuses half surrogate pairs, bad UTF-8 and raw control characters."""
        self._mender = self._mender or DeltaMender()
        text = data.decode(errors="replace")
        return json.loads(text, strict=False, parse_constant=lambda _: None)

    def _on_odd_event(self, event: bytes) -> None:
        event = event.strip()
        if event == b"[DONE]":
            self.done = True
            self._on_terminator()
        elif event.startswith((b"{", b"[")):  # anything else is a heartbeat
            try:
                body = self._parse_loosely(event)
            except ValueError:
                if self._ending:
                    return  # cut off in the middle of an event
                raise
            self._raise_if_error(body)
            try:
                frame = msgspec.convert(body, self.frames.type, strict=False)
            except msgspec.ValidationError:
                if self._is_essential(body):
                    raise
            else:
                self._on_frame(frame)

    def _on_terminator(self) -> None:  # noqa: B027
        """`[DONE]` has arrived."""

    def _is_essential(self, body: Any) -> bool:
        """Whether skipping this frame could lose output."""
        if not isinstance(body, dict):
            return False
        return "type" not in body or str(body["type"]).startswith(self.essential_types)

    def _on_stray(self, data: bytes) -> None:
        try:
            body = self._parse_loosely(data)
        except ValueError:
            body = None
        self._raise_if_error(body)
        if self._answering:
            return
        if isinstance(body, dict):
            self._on_body(body)
        if not self._answering:
            start = data[: failures.MAX_ERROR_BYTES].decode(errors="replace")
            raise ModelError(
                f"this is not a model's answer (check the base URL): {start}", "protocol"
            )

    def _raise_if_error(self, body: Any) -> None:
        if failures.is_error(body):
            raise failures.from_json(body, self.preset)

    def _finish(self, reason: str) -> None:
        if reason in _FAILED_REASONS:
            raise ModelError(f"the provider gave up on the answer: {reason}")
        if self._finish_reason == "stop":  # a later "stop" must not hide "length"
            self._finish_reason = reason[:100]
        self.whole = self._answering = True

    def _open_call(self, call_id: str | None, name: str | None) -> str:
        if not name:
            raise ModelError("a tool call has no name", "protocol")
        if not call_id or mend(call_id) in self._call_ids:
            call_id = f"call_{new_id()}"
        call_id = mend(call_id)
        self._keep(len(call_id) + len(name))
        self._call_ids.add(call_id)
        self._out.append(CallOpened(call_id, name))
        return call_id

    def _add_arguments(self, call_id: str, arguments: Any) -> None:
        if arguments:
            text = (
                arguments if type(arguments) is str else json.dumps(arguments, ensure_ascii=False)
            )
            self._out.append(CallArguments(call_id, text))

    def _count(self, usage: Any, names: tuple[str, ...]) -> None:
        """Note the counts with these dotted names. Later values replace earlier ones."""
        for name in names:
            value = usage
            for step in name.split("."):
                value = value.get(step) if type(value) is dict else None
            if type(value) is int and 0 <= value < 1 << 40:
                self._counts[name] = value

    def _new_part(self) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise ModelError(
                f"a turn is over the limit of {MAX_PARTS} calls and blocks", "protocol"
            )

    def _keep_json(self, value: Any, depth: int = 0) -> None:
        if depth > MAX_ECHO_DEPTH:  # it has to survive being stored
            raise ModelError("data to echo is over the limit on nesting", "protocol")
        self._keep(len(value) if isinstance(value, str) else 0)
        if isinstance(value, dict | list):
            for inner in [*value, *value.values()] if isinstance(value, dict) else value:
                self._keep_json(inner, depth + 1)

    def _keep(self, characters: int) -> None:
        self._kept += characters + 32  # an object costs more than its characters
        if self._kept > MAX_KEPT_CHARACTERS:
            raise ModelError("a turn is over the limit on reasoning and call data", "protocol")
