"""Alibaba's native protocol: Chat Completions' messages and choices in another envelope."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from runcast.messages import Media, Usage
from runcast.models.base import Request
from runcast.models.dialects import Dialect, building, chat
from runcast.models.dialects.building import JSON
from runcast.models.dialects.chat_decoder import ChatDecoder, Choice
from runcast.models.dialects.decoder import TypedFrame
from runcast.models.settings import Settings

_MULTIMODAL_NAMES = re.compile(r"-vl|qvq|omni|audio|ocr")


def headers(key: str, settings: Settings) -> dict[str, str]:
    streaming = {"X-DashScope-SSE": "enable"} if settings.stream else {}
    return building.bearer(key, settings) | streaming


def build(request: Request, settings: Settings) -> tuple[str, JSON]:
    messages = chat.messages(request, settings, _content)
    if settings.base_url.endswith("/generation"):  # the user has chosen the service
        path, multimodal = "", "/multimodal-generation/" in settings.base_url
    else:
        has_media = any(isinstance(message["content"], list) for message in messages)
        multimodal = has_media or bool(_MULTIMODAL_NAMES.search(settings.model))
        path = f"/services/aigc/{'multimodal' if multimodal else 'text'}-generation/generation"
    for message in messages:
        if multimodal and isinstance(text := message["content"], str):
            message["content"] = [{"text": text}]
    parameters = {"result_format": "message", **chat.options(request, settings)}
    if settings.stream:
        parameters["incremental_output"] = True
    return path, {
        "model": settings.model,
        "input": {"messages": messages},
        "parameters": parameters,
    }


def _content(parts: list[str | Media]) -> str | list[JSON]:
    if all(isinstance(part, str) for part in parts):
        return "\n".join(map(str, parts))
    return [
        {"text": part} if isinstance(part, str) else {part.media_type.split("/")[0]: part.as_url()}
        for part in parts
    ]


class _Output(Struct, gc=False):
    choices: list[Choice] | None = None
    text: str | None = None
    """With `finish_reason`: the shape from a model that ignores `result_format`."""
    finish_reason: str | None = None


class _Frame(TypedFrame, gc=False):
    output: _Output | None = None
    usage: Any = None


_COUNTS = (
    "input_tokens",
    "output_tokens",
    "output_tokens_details.reasoning_tokens",
    "prompt_tokens_details.cached_tokens",
)


class DashScopeDecoder(ChatDecoder):
    frames = msgspec.json.Decoder(_Frame)

    def _on_frame(self, frame: _Frame) -> None:  # type: ignore[override]
        if frame.code or frame.error:
            self._raise_if_error({"error": frame.error or frame.as_error()})
        if output := frame.output:
            choice = output.choices[0] if output.choices else Choice(None, output.finish_reason)
            choice.delta = choice.message
            if output.text and not output.choices:
                self._on_content(output.text)
            self._on_choice(choice)
        if frame.usage:
            self._count(frame.usage, _COUNTS)

    def _usage(self, counts: dict[str, int]) -> Usage:
        return Usage(*map(counts.get, _COUNTS))


DIALECT = Dialect(headers, build, DashScopeDecoder)
