"""The events that an external agent sends: their shape, their order, and chunks written out."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from runcast.errors import InvalidRequest, RunError
from runcast.host.records import MAX_ID_LENGTH, check_nesting
from runcast.server.agui.encoder import Json
from runcast.server.agui.input import WireMessage

_Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
_Count = Annotated[int, Meta(ge=0, lt=1 << 40)] | None


class _Wire(Struct, rename="camel", omit_defaults=True):
    pass


class Interrupt(_Wire):
    id: str
    reason: str
    message: str | None = None
    tool_call_id: str | None = None
    response_schema: Json | None = None
    expires_at: str | None = None
    metadata: Json | None = None
    subagent_run_id: str | None = None


class WireOutcome(_Wire):
    type: Literal["success", "cancelled", "interrupt", "suspended"]
    interrupts: list[Interrupt] = []
    interrupt_ids: list[str] | None = None


class WireUsage(_Wire):
    provider: str | None = None
    model: str | None = None
    input_tokens: _Count = None
    output_tokens: _Count = None
    reasoning_tokens: _Count = None
    cached_input_tokens: _Count = None
    cache_write_input_tokens: _Count = None


class SnapshotMessage(WireMessage, omit_defaults=True):
    name: str | None = None
    metadata: Json | None = None
    activity_type: str | None = None
    encrypted_value: str | None = None


class WireEvent(_Wire):
    """The fields of all 31 types. `REQUIRED` says which of them each type must have."""

    type: str
    metadata: Json | None = None
    subagent_run_id: str | None = None
    message_id: _Id | None = None
    role: Literal["assistant", "user", "system", "developer", "reasoning", "tool"] | None = None
    name: str | None = None
    delta: str | list[Json] | None = None
    tool_call_id: _Id | None = None
    tool_call_name: str | None = None
    parent_message_id: str | None = None
    content: str | list[Json] | Json | None = None
    subtype: Literal["message", "tool-call"] | None = None
    entity_id: str | None = None
    encrypted_value: str | None = None
    snapshot: Any = None
    messages: list[SnapshotMessage] | None = None
    activity_type: str | None = None
    replace: bool | None = None
    patch: list[Json] | None = None
    step_name: str | None = None
    description: str | None = None
    parent_subagent_run_id: str | None = None
    parent_tool_call_id: str | None = None
    value: Any = None
    event: Any = None
    source: str | None = None
    outcome: WireOutcome | None = None
    result: Any = None
    usage: list[WireUsage] | None = None
    message: str | None = None
    code: str | None = None


_MESSAGE, _CALL = {"message_id": str}, {"tool_call_id": str}
_ACTIVITY, _SUBAGENT = {**_MESSAGE, "activity_type": str}, {"subagent_run_id": str}
REQUIRED: dict[str, dict[str, Any]] = {
    "RUN_STARTED": {},
    "RUN_FINISHED": {},
    "RUN_ERROR": {"message": str},
    "STEP_STARTED": {"step_name": str},
    "STEP_FINISHED": {"step_name": str},
    "TEXT_MESSAGE_START": _MESSAGE,
    "TEXT_MESSAGE_CONTENT": {**_MESSAGE, "delta": str},
    "TEXT_MESSAGE_END": _MESSAGE,
    "TEXT_MESSAGE_CHUNK": {},
    "REASONING_START": _MESSAGE,
    "REASONING_END": _MESSAGE,
    "REASONING_MESSAGE_START": _MESSAGE,
    "REASONING_MESSAGE_CONTENT": {**_MESSAGE, "delta": str},
    "REASONING_MESSAGE_END": _MESSAGE,
    "REASONING_MESSAGE_CHUNK": {},
    "REASONING_ENCRYPTED_VALUE": {"subtype": str, "entity_id": str, "encrypted_value": str},
    "TOOL_CALL_START": {**_CALL, "tool_call_name": str},
    "TOOL_CALL_ARGS": {**_CALL, "delta": str},
    "TOOL_CALL_END": _CALL,
    "TOOL_CALL_CHUNK": {},
    "TOOL_CALL_RESULT": {**_MESSAGE, **_CALL, "content": str | list},
    "STATE_SNAPSHOT": {},
    "STATE_DELTA": {"delta": list},
    "MESSAGES_SNAPSHOT": {"messages": list},
    "ACTIVITY_SNAPSHOT": {**_ACTIVITY, "content": dict},
    "ACTIVITY_DELTA": {**_ACTIVITY, "patch": list},
    "SUBAGENT_STARTED": {**_SUBAGENT, "name": str},
    "SUBAGENT_FINISHED": _SUBAGENT,
    "SUBAGENT_ERROR": {**_SUBAGENT, "message": str},
    "CUSTOM": {"name": str},
    "RAW": {"event": object},
}

# A kind of part: the field that names one, and the types that open, continue and close it.
_PARTS = {
    "text": ("message_id", "TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END"),
    "reasoning": (
        "message_id",
        "REASONING_MESSAGE_START",
        "REASONING_MESSAGE_CONTENT",
        "REASONING_MESSAGE_END",
    ),
    "call": ("tool_call_id", "TOOL_CALL_START", "TOOL_CALL_ARGS", "TOOL_CALL_END"),
    "reasoning span": ("message_id", "REASONING_START", "", "REASONING_END"),
    "step": ("step_name", "STEP_STARTED", "", "STEP_FINISHED"),
    "subagent": ("subagent_run_id", "SUBAGENT_STARTED", "", "SUBAGENT_FINISHED"),
}
_PART_OF = {kind: part for part, (_, *kinds) in _PARTS.items() for kind in kinds if kind}
_PART_OF["SUBAGENT_ERROR"] = "subagent"
_CHUNKS = {
    "TEXT_MESSAGE_CHUNK": "text",
    "REASONING_MESSAGE_CHUNK": "reasoning",
    "TOOL_CALL_CHUNK": "call",
}
_BESIDE_CHUNKS = ("RAW", "ACTIVITY_SNAPSHOT", "ACTIVITY_DELTA", "REASONING_ENCRYPTED_VALUE")
_AFTER_ALL_CHUNKS = ("RUN_FINISHED", "MESSAGES_SNAPSHOT")


class _Typed(Struct):
    type: str


_decode_type = msgspec.json.Decoder(_Typed).decode
_decode_event = msgspec.json.Decoder(WireEvent).decode


def breach(problem: str) -> RunError:
    return RunError(f"The agent broke the AG-UI protocol: {problem[:300]}", "agent_protocol")


class Reader:
    """Reads one run, and raises at the first event that a client would refuse."""

    def __init__(self) -> None:
        self._started = False
        self._open: set[tuple[str, str, str | None]] = set()
        self._subagents: set[str | None] = {None}
        self._chunked: dict[str | None, WireEvent] = {}
        """For the agent and each subagent, the start of the part that its chunks continue."""

    def read(self, data: bytes) -> Iterator[WireEvent]:
        """The events that this JSON stands for. Like a client, it skips an unknown type."""
        try:
            if _decode_type(data).type not in REQUIRED:
                return
            event = _decode_event(data)
            if event.metadata or not event.type.endswith(("_CONTENT", "_ARGS", "_CHUNK")):
                check_nesting(msgspec.to_builtins(event))
        except (msgspec.DecodeError, UnicodeError, RecursionError, InvalidRequest) as error:
            raise breach(str(error)) from None
        for whole in self._without_chunks(event):
            for name, kind in REQUIRED[whole.type].items():
                if (value := getattr(whole, name)) is None or not isinstance(value, kind):
                    spelled = WireEvent.__struct_encode_fields__[
                        whole.__struct_fields__.index(name)
                    ]
                    raise breach(f"{event.type} has no valid {spelled}.")
            self._check_order(whole)
            yield whole

    def _without_chunks(self, event: WireEvent) -> Iterator[WireEvent]:
        owner = event.subagent_run_id
        if event.type not in _CHUNKS:
            if self._chunked and event.type not in _BESIDE_CHUNKS:
                for lane in [*self._chunked] if event.type in _AFTER_ALL_CHUNKS else [owner]:
                    yield from self._end_chunks(lane) if event.type != "RUN_ERROR" else ()
            yield event
            return
        field, opens, continues, _ = _PARTS[_CHUNKS[event.type]]
        starts = [
            start
            for start in self._chunked.values()
            if start.type == opens
            and getattr(event, field) in (None, getattr(start, field))
            and owner in (None, start.subagent_run_id)
        ]
        start = min(starts, key=lambda start: start.subagent_run_id != owner, default=None)
        if start is None:
            yield from self._end_chunks(owner)
            start = self._chunked[owner] = replace(event, type=opens)
            yield start
        if event.delta:
            yield replace(start, type=continues, delta=event.delta, metadata=event.metadata)

    def _end_chunks(self, owner: str | None) -> Iterator[WireEvent]:
        if start := self._chunked.pop(owner, None):
            yield replace(start, type=_PARTS[_PART_OF[start.type]][-1], metadata=None)

    def _check_order(self, event: WireEvent) -> None:
        if event.type != "RUN_ERROR" and self._started == (event.type == "RUN_STARTED"):
            raise breach("a run must have one RUN_STARTED, and begin with it.")
        self._started = True
        if event.type == "RUN_FINISHED" and self._open:
            part, name, _ = next(iter(self._open))
            raise breach(f"RUN_FINISHED came while the {part} {name!r} was open.")
        if event.type == "SUBAGENT_STARTED":
            if event.subagent_run_id in self._subagents:
                raise breach(f"the subagent {event.subagent_run_id!r} started twice.")
            if event.parent_subagent_run_id not in self._subagents:
                raise breach(f"the subagent {event.parent_subagent_run_id!r} never started.")
            self._subagents.add(event.subagent_run_id)
        if event.type not in _PART_OF:
            return
        part = _PART_OF[event.type]
        field, opens, continues, _ = _PARTS[part]
        key = (part, getattr(event, field), event.subagent_run_id if part == "step" else None)
        if (key in self._open) == (event.type == opens):
            state = "already" if key in self._open else "not"
            raise breach(f"{event.type} came for the {part} {key[1]!r}, which is {state} open.")
        if event.type == opens:
            self._open.add(key)
        elif event.type != continues:
            self._open.remove(key)
