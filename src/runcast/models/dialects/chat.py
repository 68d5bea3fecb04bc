"""OpenAI's Chat Completions, which most vendors speak: the requests."""

from collections.abc import Callable
from typing import Any

from runcast.messages import AssistantMessage, Media, ToolMessage
from runcast.models.base import Request
from runcast.models.dialects import Dialect, building
from runcast.models.dialects.building import JSON, present
from runcast.models.dialects.chat_decoder import ChatDecoder
from runcast.models.dialects.schemas import format_fields
from runcast.models.presets import Preset
from runcast.models.settings import Settings


def build(request: Request, settings: Settings) -> tuple[str, JSON]:
    body = {
        "model": settings.model,
        "messages": messages(request, settings, _content),
        "stream": settings.stream,
        **options(request, settings),
    }
    if settings.stream and settings.preset.stream_options:
        body["stream_options"] = {"include_usage": True}
    return "/chat/completions", body


def options(request: Request, settings: Settings) -> JSON:
    preset = settings.preset
    body = present(temperature=settings.temperature, **{preset.cap_field: settings.max_tokens})
    choice, reasoning = building.choose_tools(request, settings)
    tools = request.tools
    if choice and preset.forced_tools == "no":  # the nearest thing is to offer less
        tools = [tool for tool in tools if choice in ("required", tool.name)]
    elif choice in ("none", "required"):
        body["tool_choice"] = choice
    elif choice:
        body["tool_choice"] = {"type": "function", "function": {"name": choice}}
    if tools:
        body["tools"] = [{"type": "function", "function": building.function(t)} for t in tools]
    if reasoning is not None:
        body |= _reasoning(reasoning, preset)
    if (output := request.output) and preset.output == "json_schema":
        body["response_format"] = {"type": "json_schema", "json_schema": format_fields(output)}
    elif output and preset.output == "json_object":
        body["response_format"] = {"type": "json_object"}
    return body


def _reasoning(reasoning: bool | str | int, preset: Preset) -> JSON:
    budget = reasoning if type(reasoning) is int else None
    match preset.reasoning:
        case "thinking":
            return {"thinking": {"type": "enabled" if reasoning else "disabled"}}
        case "enable_thinking":
            return present(enable_thinking=bool(reasoning), thinking_budget=budget)
        case "object" if budget:
            return {"reasoning": {"max_tokens": budget}}
        case "object":
            return {"reasoning": {"effort": building.effort(reasoning)}}
    return {"reasoning_effort": building.effort(reasoning)}


def messages(
    request: Request, settings: Settings, content: Callable[[list[str | Media]], Any]
) -> list[JSON]:
    preset = settings.preset
    system = building.instructions(request, schema_sent=preset.output == "json_schema")
    out: list[JSON] = [{"role": "system", "content": system}] if system else []
    for message in request.messages:
        if isinstance(message, AssistantMessage):
            out.append(_assistant(message, settings))
        elif isinstance(message, ToolMessage):
            call_id = building.call_id(message.call_id, preset.call_ids)
            out.append({"role": "tool", "tool_call_id": call_id, "content": message.output})
        else:
            if not preset.user_after_tool and out and out[-1]["role"] == "tool":
                out.append({"role": "assistant", "content": "(interrupted)"})
            parts = building.user_parts(message, request, preset)
            out.append({"role": "user", "content": content(parts)})
    return out


def _content(parts: list[str | Media]) -> str | list[JSON]:
    if all(isinstance(part, str) for part in parts):
        return "\n".join(map(str, parts))  # text-only servers refuse a list
    return [_part(part) for part in parts]


def _part(part: str | Media) -> JSON:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    family, _, subtype = part.media_type.partition("/")
    if family == "image":
        return {"type": "image_url", "image_url": {"url": part.as_url()}}
    if family == "audio" and part.data:
        sound = {
            "data": part.data,
            "format": "mp3" if subtype == "mpeg" else subtype.removeprefix("x-"),
        }
        return {"type": "input_audio", "input_audio": sound}
    return {"type": "file", "file": building.file(part)}


def _assistant(message: AssistantMessage, settings: Settings) -> JSON:
    preset = settings.preset
    echo = building.echoed(message, settings)
    reasoning = "" if echo is None else message.reasoning
    echo = echo or {}
    out: JSON = {"role": "assistant", "content": message.text}
    if reasoning and echo.get("inline"):
        out["content"], reasoning = f"<think>{reasoning}</think>{message.text}", ""
    if preset.echo_reasoning == "field_always" or (reasoning and preset.echo_reasoning == "field"):
        out["reasoning_content"] = reasoning
    elif reasoning and preset.echo_reasoning == "parts":
        thinking = {"type": "thinking", "thinking": [_part(reasoning)]}
        out["content"] = [thinking, _part(message.text)] if message.text else [thinking]
    if "details" in echo:
        out["reasoning_details"] = echo["details"]
    if "extra" in echo:
        out["extra_content"] = echo["extra"]
    if message.tool_calls:
        extras = echo.get("call_extras") or {}
        if preset.foreign_signature and not extras:
            extras = {"0": {"google": {"thought_signature": preset.foreign_signature}}}
        out["tool_calls"] = [
            present(
                id=building.call_id(call.id, preset.call_ids),
                type="function",
                function={"name": call.name, "arguments": call.arguments or "{}"},
                extra_content=extras.get(str(position)),
            )
            for position, call in enumerate(message.tool_calls)
        ]
    return out


DIALECT = Dialect(building.bearer, build, ChatDecoder)
