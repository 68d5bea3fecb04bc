"""What all request builders share."""

import hashlib
import json
import re
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from runcast.errors import ModelError
from runcast.messages import AssistantMessage, Media, ToolCall, UserMessage
from runcast.models.base import Request, ToolSpec
from runcast.models.presets import Preset
from runcast.models.settings import Settings

JSON = dict[str, Any]

_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}


def bearer(key: str, settings: Settings) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def present(**fields: Any) -> JSON:
    """The fields that are set."""
    return {name: value for name, value in fields.items() if value is not None}


def effort(reasoning: bool | str | int) -> str:
    """Any form of the `reasoning` setting, for an API that takes only a level."""
    if isinstance(reasoning, bool):
        return "medium" if reasoning else "none"
    if isinstance(reasoning, str):
        return reasoning
    return next((level for level in ("low", "medium") if reasoning <= _BUDGETS[level]), "high")


def budget(reasoning: bool | str | int) -> int:
    """Any form of the `reasoning` setting, for an API that takes only a number of tokens."""
    return (
        reasoning if type(reasoning) is int else _BUDGETS.get(effort(reasoning), _BUDGETS["high"])
    )


def function(tool: ToolSpec) -> JSON:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def file(media: Media) -> JSON:
    name = media.name or f"file.{media.media_type.partition('/')[2]}"
    return {"filename": name, "file_data": media.as_url()}


def choose_tools(
    request: Request, settings: Settings
) -> tuple[str | None, bool | str | int | None]:
    """The tool choice, and the `reasoning` setting that can go with it."""
    choice, reasoning = request.tool_choice or settings.tool_choice, settings.reasoning
    if not request.tools or choice in (None, "auto"):
        return None, reasoning
    if choice == "none":
        return choice, reasoning
    # A standing order to call a tool would never let the model answer.
    if not request.tool_choice and request.messages and request.messages[-1].role == "tool":
        return None, reasoning
    return choice, False if settings.preset.forced_tools == "without_thinking" else reasoning


def instructions(request: Request, schema_sent: bool) -> str:
    if request.output is None or schema_sent:
        return request.instructions
    schema = json.dumps(request.output.schema, ensure_ascii=False)
    demand = f"Give your final answer as JSON alone, with no code fence, in this schema: {schema}"
    return f"{request.instructions}\n\n{demand}".lstrip()


def call_id(given: str, pattern: str | None) -> str:
    """An id that this vendor takes, whichever vendor made it."""
    if pattern is None or re.fullmatch(pattern, given):
        return given
    return hashlib.sha256(given.encode(errors="replace")).hexdigest()[:9]


def user_parts(message: UserMessage, request: Request, preset: Preset) -> list[str | Media]:
    """A message's parts, with text files as text, and only media that the vendor takes."""
    parts: list[str | Media] = []
    for part in message.parts:
        if isinstance(part, str) or part.media_type.startswith(preset.media):
            parts.append(part)
        elif part.data is not None and re.match(r"text/|application/json", part.media_type):
            parts.append(f"[File: {part.name or part.media_type}]\n{_file_text(part.data)}")
        elif message is next(m for m in reversed(request.messages) if m.role == "user"):
            raise ModelError(f"this provider does not take {part.media_type} files", "invalid")
        else:  # one old attachment must not bar a thread from this vendor for good
            parts.append(f"[A file of type {part.media_type} was left out]")
    return [part for part in parts if part]


def _file_text(data: str) -> str:
    try:
        return b64decode(data).decode(errors="replace")
    except ValueError:
        return "(not valid base64)"


def echoed(message: AssistantMessage, settings: Settings) -> Any:
    """What this vendor asked to have back with `message`, or None."""
    echo = message.echo
    return echo.data if echo and echo.origin == settings.origin else None


def in_order(
    message: AssistantMessage, layout: list[JSON] | None
) -> Iterator[tuple[JSON, str | ToolCall | None]]:
    """A turn's parts in the order that the model wrote them, each with its entry in `layout`.

    An entry is `{"text": length}`, `{"call": true}` or `{"item": reasoning}`. The text and the
    calls come from the message, which may have changed: a piece of text may now be empty.
    """
    layout = layout or []
    text, calls = message.text, iter(message.tool_calls)
    texts_left = sum("text" in entry for entry in layout)
    for entry in layout:
        if "text" in entry:
            texts_left -= 1
            cut = entry["text"] if texts_left else len(text)
            piece, text = text[:cut], text[cut:]
            yield entry, piece
        elif "call" not in entry:
            yield entry, None
        elif call := next(calls, None):
            yield entry, call
    if text:
        yield {}, text
    for call in calls:
        yield {}, call
