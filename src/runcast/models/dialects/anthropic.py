"""Anthropic's Messages API."""

import json
from typing import Any

import msgspec
from msgspec import Struct

from runcast.messages import AssistantMessage, Media, ToolCall, ToolMessage, Usage
from runcast.models.base import ModelMessage, Request, Thought
from runcast.models.dialects import Dialect, building
from runcast.models.dialects.building import JSON, present
from runcast.models.dialects.decoder import Decoder, TypedFrame
from runcast.models.dialects.schemas import strict_schema
from runcast.models.settings import Settings

DEFAULT_MAX_TOKENS = 32_000
"""The API demands a cap."""

_CALL_IDS = r"[A-Za-z0-9_-]+"


def headers(key: str, settings: Settings) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


def build(request: Request, settings: Settings) -> tuple[str, JSON]:
    schema = None
    if request.output and settings.preset.output == "json_schema":
        schema = strict_schema(request.output.schema)
    choice, reasoning = building.choose_tools(request, settings)
    thinking, effort = _thinking(None if settings.reasoning is None else reasoning, settings)
    budget = (thinking or {}).get("budget_tokens", 0)
    output = present(effort=effort, format=schema and {"type": "json_schema", "schema": schema})
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in request.tools
    ]
    return "/v1/messages", present(
        model=settings.model,
        system=building.instructions(request, schema_sent=bool(schema)) or None,
        messages=_messages(request, settings),
        max_tokens=settings.max_tokens or max(DEFAULT_MAX_TOKENS, budget + 8192),
        stream=settings.stream,
        temperature=settings.temperature,
        thinking=thinking,
        output_config=output or None,
        tools=tools or None,
        tool_choice=choice and _tool_choice(choice),
    )


def _tool_choice(choice: str) -> JSON:
    if choice in ("none", "required"):
        return {"type": "none" if choice == "none" else "any"}
    return {"type": "tool", "name": choice}


def _thinking(
    reasoning: bool | str | int | None, settings: Settings
) -> tuple[JSON | None, str | None]:
    """The `thinking` field, and the effort."""
    if not reasoning:
        return None if reasoning is None else {"type": "disabled"}, None
    if type(reasoning) is int or settings.preset.reasoning == "thinking":
        return {"type": "enabled", "budget_tokens": building.budget(reasoning)}, None
    effort = None if reasoning is True else "low" if reasoning == "minimal" else str(reasoning)
    return {"type": "adaptive", "display": "summarized"}, effort


def _messages(request: Request, settings: Settings) -> list[JSON]:
    out: list[JSON] = []
    for message in request.messages:
        role = "assistant" if message.role == "assistant" else "user"
        blocks = _blocks(message, request, settings)
        # The API refuses a blank text block.
        blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
        if out and out[-1]["role"] == role:  # all of a turn's results go in one message
            out[-1]["content"] += blocks
        elif blocks:
            out.append({"role": role, "content": blocks})
    return out


def _blocks(message: ModelMessage, request: Request, settings: Settings) -> list[JSON]:
    if isinstance(message, AssistantMessage):
        parts = building.in_order(message, building.echoed(message, settings))
        return [entry["item"] if part is None else _block(part) for entry, part in parts]
    if isinstance(message, ToolMessage):
        result = present(
            type="tool_result",
            tool_use_id=building.call_id(message.call_id, _CALL_IDS),
            content=message.output or (None if message.status == "ok" else message.status),
            is_error=message.status != "ok" or None,
        )
        return [result]
    return [_block(part) for part in building.user_parts(message, request, settings.preset)]


def _block(part: str | Media | ToolCall) -> JSON:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, ToolCall):
        call_id, arguments = building.call_id(part.id, _CALL_IDS), part.arguments or "{}"
        return {
            "type": "tool_use",
            "id": call_id,
            "name": part.name,
            "input": json.loads(arguments),
        }
    source = {"type": "base64", "media_type": part.media_type, "data": part.data}
    return {
        "type": "image" if part.media_type.startswith("image/") else "document",
        "source": {"type": "url", "url": part.url} if part.url else source,
    }


class _Content(Struct, gc=False):
    """A block, a delta to a block, or a delta to the message."""

    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    stop_reason: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None


class _Event(TypedFrame, gc=False):
    index: int | None = None
    delta: _Content | None = None
    content_block: _Content | None = None
    usage: Any = None


class _Body(Struct):
    content: list[_Content] | None = None
    stop_reason: str | None = None
    usage: Any = None


class _Block(Struct):
    start: _Content
    length: int = 0
    thinking: list[str] = []
    signature: list[str] = []
    call_id: str = ""


_COUNTS = (
    "input_tokens",
    "output_tokens",
    "output_tokens_details.thinking_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)


class AnthropicDecoder(Decoder):
    frames = msgspec.json.Decoder(_Event)
    essential_types = ("content_block_", "message_")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._blocks: list[_Block] = []
        self._open: dict[int | None, _Block] = {}

    def _on_frame(self, frame: _Event) -> None:
        kind, delta = frame.type, frame.delta
        if kind == "content_block_delta" and delta is not None:
            block = self._open.get(frame.index) or self._start(frame.index, _Content())
            if text := delta.text:
                block.length += len(text)
                self._out.append(text)
            else:
                self._add(block, delta)
        elif kind == "content_block_start" and frame.content_block:
            self._add(self._start(frame.index, frame.content_block), frame.content_block)
        elif kind == "content_block_stop":
            self._stop(frame.index)
        elif kind == "message_start":
            self._answering = True
            if isinstance(frame.message, dict):
                self._count(frame.message.get("usage"), _COUNTS)
        elif kind == "message_delta":
            self._count(frame.usage, _COUNTS)
            if delta and delta.stop_reason:
                self._finish(delta.stop_reason)
        elif kind == "message_stop":
            self.done, self.whole = True, self._answering
        else:
            self._raise_if_error(frame.as_error())

    def _start(self, index: int | None, start: _Content) -> _Block:
        self._stop(index)
        self._new_part()
        self._keep(len(repr(start)))
        self._answering = True
        block = self._open[index] = _Block(start)
        self._blocks.append(block)
        if start.type == "tool_use":
            block.call_id = self._open_call(start.id, start.name)
        return block

    def _add(self, block: _Block, content: _Content) -> None:
        if text := content.text:
            block.length += len(text)
            self._out.append(text)
        if text := content.thinking:
            self._keep(len(text))
            block.thinking.append(text)
            self._out.append(Thought(text))
        if content.partial_json and block.call_id:  # a server's own tools are not ours to run
            block.start.input = None
            self._add_arguments(block.call_id, content.partial_json)
        if content.signature:
            self._keep(len(content.signature))
            block.signature.append(content.signature)

    def _stop(self, index: int | None) -> None:
        if (block := self._open.pop(index, None)) and block.call_id:
            self._add_arguments(block.call_id, block.start.input)  # unless they were streamed

    def _flush(self) -> None:
        for index in list(self._open):
            self._stop(index)

    def _on_body(self, body: dict[str, Any]) -> None:
        message = msgspec.convert(body, _Body)
        if message.content is not None:
            for content in message.content:
                self._add(self._start(None, content), content)
            self._count(message.usage, _COUNTS)
            self._finish(message.stop_reason or "stop")

    def _usage(self, counts: dict[str, int]) -> Usage:
        fresh, output, thinking, cached, written = map(counts.get, _COUNTS)
        total = None if fresh is None else fresh + (cached or 0) + (written or 0)
        return Usage(total, output, thinking, cached, written)

    def _echo(self) -> list[JSON] | None:
        layout: list[JSON] = []
        for block in self._blocks:
            if block.signature:  # the API refuses unsigned thinking
                thinking, signature = "".join(block.thinking), "".join(block.signature)
                item = {"type": "thinking", "thinking": thinking, "signature": signature}
                layout.append({"item": item})
            elif block.start.type == "redacted_thinking" and block.start.data:
                layout.append({"item": {"type": "redacted_thinking", "data": block.start.data}})
            elif block.call_id:
                layout.append({"call": True})
            elif block.length:
                layout.append({"text": block.length})
        return layout if any("item" in entry for entry in layout) else None


DIALECT = Dialect(headers, build, AnthropicDecoder)
