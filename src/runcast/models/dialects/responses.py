"""OpenAI's Responses API, used without storage on the provider's side."""

from typing import Any

import msgspec
from msgspec import Struct

from runcast.errors import ModelError
from runcast.messages import AssistantMessage, Media, ToolCall, ToolMessage, Usage
from runcast.models.base import Request, Thought
from runcast.models.dialects import Dialect, building
from runcast.models.dialects.building import JSON, present
from runcast.models.dialects.decoder import Decoder, TypedFrame
from runcast.models.dialects.schemas import format_fields
from runcast.models.settings import Settings


def build(request: Request, settings: Settings) -> tuple[str, JSON]:
    preset = settings.preset
    choice, reasoning = building.choose_tools(request, settings)
    named = choice not in (None, "none", "required")
    body = present(
        model=settings.model,
        instructions=building.instructions(request, preset.output == "json_schema") or None,
        input=_input(request, settings),
        stream=settings.stream,
        store=False,
        include=None if reasoning is False else ["reasoning.encrypted_content"],
        temperature=settings.temperature,
        max_output_tokens=settings.max_tokens,
        tool_choice={"type": "function", "name": choice} if named else choice,
    )
    if request.tools:
        # Left unset, `strict` is on, and makes optional parameters required.
        body["tools"] = [
            {"type": "function", **building.function(tool), "strict": False}
            for tool in request.tools
        ]
    if reasoning is not None:
        effort = None if reasoning is True else building.effort(reasoning)
        body["reasoning"] = present(effort=effort, summary="auto" if reasoning else None)
    if request.output and preset.output == "json_schema":
        body["text"] = {"format": {"type": "json_schema", **format_fields(request.output)}}
    elif request.output and preset.output == "json_object":
        body["text"] = {"format": {"type": "json_object"}}
    return "/responses", body


def _input(request: Request, settings: Settings) -> list[JSON]:
    items: list[JSON] = []
    for message in request.messages:
        if isinstance(message, AssistantMessage):
            items += _assistant_items(message, settings)
        elif isinstance(message, ToolMessage):
            call_id = building.call_id(message.call_id, settings.preset.call_ids)
            items.append(
                {"type": "function_call_output", "call_id": call_id, "output": message.output}
            )
        else:
            parts = building.user_parts(message, request, settings.preset)
            items.append({"type": "message", "role": "user", "content": list(map(_part, parts))})
    return items


def _part(part: str | Media) -> JSON:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if part.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": part.as_url(), "detail": "auto"}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", **building.file(part)}


def _assistant_items(message: AssistantMessage, settings: Settings) -> list[JSON]:
    """The API refuses reasoning without the item after it, and that item's id without it."""
    items: list[JSON] = []
    waiting: list[JSON] = []
    reasoned = False
    for entry, part in building.in_order(message, building.echoed(message, settings)):
        if part is None:
            waiting.append(entry["item"])
            continue
        if waiting:
            reasoned = bool(part and entry.get("id"))
            items += waiting if reasoned else []
            waiting = []
        if not part:
            continue
        item_id = entry.get("id") if reasoned else None
        item: JSON = {"type": "message", "role": "assistant", "content": part}
        if isinstance(part, ToolCall):
            item = {
                "type": "function_call",
                "call_id": building.call_id(part.id, settings.preset.call_ids),
                "name": part.name,
                "arguments": part.arguments or "{}",
            }
        elif item_id:
            text = {"type": "output_text", "text": part, "annotations": []}
            item |= {"content": [text], "status": "completed"}
        items.append(item | present(id=item_id, phase=entry.get("phase")))
    return items


class _Part(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None


class _Item(Struct, gc=False):
    type: str = ""
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None
    phase: str | None = None


class _Response(Struct, gc=False):
    status: str | None = None
    output: list[_Item] | None = None
    incomplete_details: dict[str, Any] | None = None
    usage: Any = None
    error: Any = None


class _Event(TypedFrame, gc=False):
    delta: str | None = None
    output_index: int | None = None
    item_id: str | None = None
    item: _Item | None = None
    arguments: Any = None
    response: _Response | None = None


class _Slot(Struct):
    """One output item, and what has been passed on of it."""

    item: _Item
    length: int = 0
    call_id: str = ""
    done: bool = False


_MESSAGE, _REASONING, _CALL = "message", "reasoning", "function_call"
_DELTA_ITEMS = {
    "response.output_text.delta": _MESSAGE,
    "response.refusal.delta": _MESSAGE,
    "response.reasoning_summary_text.delta": _REASONING,
    "response.reasoning_text.delta": _REASONING,
    "response.reasoning.delta": _REASONING,
    "response.function_call_arguments.delta": _CALL,
}
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "output_tokens_details.reasoning_tokens",
    "input_tokens_details.cached_tokens",
    "input_tokens_details.cache_write_tokens",
)


class ResponsesDecoder(Decoder):
    frames = msgspec.json.Decoder(_Event)
    essential_types = (*_DELTA_ITEMS, *_ENDINGS)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._slots: list[_Slot] = []
        self._by_key: dict[tuple[str, int | str | None], _Slot] = {}

    def _on_frame(self, frame: _Event) -> None:
        kind, index = frame.type, frame.output_index
        if kind == "response.output_text.delta" and (slot := self._by_key.get((_MESSAGE, index))):
            if text := frame.delta:
                slot.length += len(text)
                self._out.append(text)
        elif item_type := _DELTA_ITEMS.get(kind):
            self._refused |= kind == "response.refusal.delta" and bool(frame.delta)
            self._add(self._slot(item_type, index, frame.item_id), frame.delta)
        elif kind == "response.output_item.added" and frame.item:
            self._describe(self._new_slot(frame.item, index), frame.item)
        elif kind == "response.output_item.done" and (item := frame.item):
            known = item.call_id if (item.type, item.call_id) in self._by_key else item.id
            slot = self._slot(item.type, index, known)
            self._close(self._new_slot(item, index) if _differ(slot, item) else slot, item)
        elif kind == "response.function_call_arguments.done":
            slot = self._slot(_CALL, index, frame.item_id)
            if slot.call_id and not slot.length:
                self._add(slot, frame.arguments)
        elif kind in _ENDINGS:
            self._on_ending(frame.response or _Response(), kind.removeprefix("response."))
        else:
            self._raise_if_error(frame.as_error())

    def _slot(self, item_type: str, index: int | None, item_id: str | None) -> _Slot:
        """By position, since ids can change; by id or recency where there is no position."""
        if index is not None:
            slot = self._by_key.get((item_type, index))
        else:
            slot = self._by_key.get((item_type, item_id)) or self._by_key.get((item_type, None))
        return slot or self._new_slot(_Item(item_type, item_id), index)

    def _new_slot(self, item: _Item, index: int | None) -> _Slot:
        self._new_part()
        self._keep(len(repr(item)))
        self._answering = True
        slot = _Slot(item)
        self._slots.append(slot)
        for key in (index, item.id, item.call_id, None):
            self._by_key[item.type, key] = slot
        return slot

    def _describe(self, slot: _Slot, item: _Item) -> None:
        slot.item = item
        if item.type == _CALL and item.name and not slot.call_id:
            slot.call_id = self._open_call(item.call_id or item.id, item.name)

    def _add(self, slot: _Slot, piece: Any) -> None:
        item_type = slot.item.type
        if not piece:
            return
        if item_type == _MESSAGE:
            slot.length += len(piece)
            self._out.append(piece)
        elif item_type == _REASONING:
            slot.length = 1
            self._out.append(Thought(piece))
        elif slot.call_id:  # a call that is not yet named gets its arguments when it is done
            slot.length = 1
            self._add_arguments(slot.call_id, piece)

    def _close(self, slot: _Slot, item: _Item) -> None:
        """The finished item stands in for deltas that never came, and is never added to them."""
        self._keep(len(repr(item)))
        self._describe(slot, item)
        slot.done = True
        if slot.length:
            return
        if item.type == _CALL:
            slot.call_id = slot.call_id or self._open_call(item.call_id, item.name)
            self._add(slot, item.arguments)
        elif item.type in (_MESSAGE, _REASONING):
            parts = item.summary or item.content or []
            self._refused |= any(part.refusal for part in parts)
            self._add(slot, "".join(part.text or part.refusal or "" for part in parts))

    def _on_ending(self, response: _Response, ending: str) -> None:
        self._raise_if_error({"error": response.error})
        if {ending, response.status} & {"failed", "cancelled", "queued", "in_progress"}:
            raise ModelError(f"the response ended as {response.status or ending}")
        streamed = {slot.item.type for slot in self._slots}
        for item in response.output or ():  # it may be empty, and may hold what never streamed
            slot = self._by_key.get((item.type, item.call_id or item.id or ""))
            if slot and not slot.done:
                self._close(slot, item)
            elif item.type not in streamed:
                self._close(self._new_slot(item, None), item)
        self._count(response.usage, _COUNTS)
        reason = "stop"
        if "incomplete" in (ending, response.status):
            reason = str((response.incomplete_details or {}).get("reason") or "length")
        self._finish(reason)
        self.done = True

    def _on_terminator(self) -> None:
        self.whole = self._answering and all(slot.done for slot in self._slots)

    def _on_body(self, body: dict[str, Any]) -> None:
        if "output" in body:
            self._on_ending(msgspec.convert(body, _Response), "completed")

    def _usage(self, counts: dict[str, int]) -> Usage:
        return Usage(*map(counts.get, _COUNTS))

    def _echo(self) -> list[JSON] | None:
        layout: list[JSON] = []
        for slot in self._slots:
            item = slot.item
            if slot.call_id:
                layout.append(present(call=True, id=item.id))
            elif item.type == _MESSAGE and slot.length:
                layout.append(present(text=slot.length, id=item.id, phase=item.phase))
            elif item.type == _REASONING and slot.done and (item.encrypted_content or item.content):
                reasoning = present(
                    type=_REASONING,
                    id=item.id,
                    summary=_texts("summary_text", item.summary),
                    content=_texts("reasoning_text", item.content) or None,
                    encrypted_content=item.encrypted_content,
                )
                layout.append({"item": reasoning})
        return layout if any("item" in entry or "phase" in entry for entry in layout) else None


def _differ(slot: _Slot, item: _Item) -> bool:
    """Whether a finished item is another than the finished one that its key points to."""
    return slot.done and (slot.item.call_id, slot.item.id) != (item.call_id, item.id)


def _texts(kind: str, parts: list[_Part] | None) -> list[JSON]:
    return [{"type": kind, "text": part.text or ""} for part in parts or ()]


DIALECT = Dialect(building.bearer, build, ResponsesDecoder)
