"""OpenAI's Chat Completions: the answers, with every vendor's additions and slips."""

from typing import Any

import msgspec
from msgspec import Struct

from runcast.errors import ModelError
from runcast.messages import Usage
from runcast.models.base import Thought
from runcast.models.dialects.decoder import Decoder
from runcast.models.dialects.think_tags import ThinkTags
from runcast.models.settings import Settings


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _CallFragment(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Part(Struct, gc=False):
    text: str | None = None
    thinking: "str | list[_Part] | None" = None


class _Delta(Struct, gc=False):
    content: str | list[_Part] | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[_CallFragment] | None = None
    refusal: str | None = None
    extra_content: Any = None


class Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None
    message: _Delta | None = None
    usage: Any = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Any = None
    x_groq: Any = None
    error: Any = None
    base_resp: Any = None
    code: Any = None
    message: Any = None
    detail: Any = None


class _Call(Struct):
    given_id: str | None
    index: int | None
    name: str = ""
    id: str = ""
    """Set once the call has a name, and so has been opened."""
    early_arguments: list[Any] = []
    looks_complete: bool = False
    position: int = 0


_COUNTS = (
    "prompt_tokens",
    "completion_tokens",
    "total_tokens",
    "completion_tokens_details.reasoning_tokens",
    "prompt_tokens_details.cached_tokens",
    "prompt_tokens_details.cache_write_tokens",
    "prompt_cache_hit_tokens",
    "cached_tokens",
)
_DETAIL_TEXTS = {"reasoning.text": "text", "reasoning.summary": "summary"}


class ChatDecoder(Decoder):
    frames = msgspec.json.Decoder(_Chunk)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._tags = ThinkTags()
        self._watch_tags = settings.preset.think_tags
        self._calls: list[_Call] = []
        self._by_index: dict[int, _Call] = {}
        self._by_id: dict[str, _Call] = {}
        self._details: list[tuple[dict[str, Any], list[str]]] = []
        self._extras: dict[str, Any] = {}

    def _on_frame(self, frame: _Chunk) -> None:
        if frame.error or frame.base_resp:
            self._raise_if_error({"error": frame.error, "base_resp": frame.base_resp})
        if frame.choices:
            self._on_choice(frame.choices[0])
        elif frame.message or frame.detail:
            fields = {"code": frame.code, "message": frame.message, "detail": frame.detail}
            self._raise_if_error({"error": fields})
        if frame.usage:
            self._count(frame.usage, _COUNTS)
        elif frame.x_groq and isinstance(frame.x_groq, dict):
            self._count(frame.x_groq.get("usage"), _COUNTS)
            self._raise_if_error(frame.x_groq)

    def _on_choice(self, choice: Choice) -> None:
        delta = choice.delta
        if delta is None and not self._answering:  # beside deltas, `message` repeats them
            delta = choice.message
        self._answering = True
        if delta is not None:
            if delta.reasoning_content or delta.reasoning or delta.reasoning_details:
                self._on_reasoning(delta)
            if content := delta.content:
                if type(content) is str and not self._watch_tags:
                    self._out.append(content)
                else:
                    self._on_content(content)
            if delta.tool_calls or delta.refusal or delta.extra_content:
                self._on_rest(delta)
        if choice.usage:
            self._count(choice.usage, _COUNTS)
        if choice.error:
            self._raise_if_error({"error": choice.error})
        if choice.finish_reason and choice.finish_reason != "null":
            self._finish(choice.finish_reason)

    def _on_content(self, content: str | list[_Part]) -> None:
        if not isinstance(content, str):
            for part in content:
                thinking = part.thinking
                if isinstance(thinking, list):
                    thinking = "".join(inner.text or "" for inner in thinking)
                if thinking:
                    self._out.append(Thought(thinking))
                if part.text:
                    self._on_content(part.text)
        elif self._watch_tags:
            self._watch_tags = self._tags.feed(content, self._out)
        else:
            self._out.append(content)

    def _on_reasoning(self, delta: _Delta) -> None:
        detailed = "".join(map(self._on_detail, delta.reasoning_details or ()))
        plain = delta.reasoning if isinstance(delta.reasoning, str) else None
        if text := delta.reasoning_content or plain or detailed:
            self._out.append(Thought(text))

    def _on_detail(self, detail: dict[str, Any]) -> str:
        """Keep a fragment for the echo, joined to the one before it, and give its text."""
        field = _DETAIL_TEXTS.get(str(detail.get("type", "reasoning.text")))
        text = detail.pop(field, None) if field else None
        text = text if isinstance(text, str) else ""
        last, pieces = self._details[-1] if self._details else (None, [])
        if (
            field
            and last is not None
            and all(last.get(k) == detail.get(k) for k in ("type", "index"))
        ):
            news = {k: v for k, v in detail.items() if v and last.get(k) != v}
            self._keep_json([text, news] if news else text)
            last.update(news)
            pieces.append(text)
        else:
            self._keep_json([text, detail])
            self._details.append((detail, [text]))
        return text

    def _on_rest(self, delta: _Delta) -> None:
        if delta.refusal:
            self._refused = True
            self._out.append(delta.refusal)
        if delta.extra_content:
            self._keep_json(delta.extra_content)
            self._extras["extra"] = delta.extra_content
        for fragment in delta.tool_calls or ():
            self._on_call_fragment(fragment, fragment.function or _Function())

    def _on_call_fragment(self, fragment: _CallFragment, function: _Function) -> None:
        call = self._continued_call(fragment, function)
        if call is None:
            self._new_part()
            self._keep(len(fragment.id or ""))
            call = _Call(fragment.id, fragment.index)
            self._calls.append(call)
            if fragment.id:
                self._by_id[fragment.id] = call
            if fragment.index is not None:
                self._by_index[fragment.index] = call
        if function.name and not call.name:
            call.name, call.position = function.name, len(self._call_ids)
            call.id = self._open_call(call.given_id, call.name)
            for early in call.early_arguments:
                self._add_arguments(call.id, early)
        if arguments := function.arguments:
            call.looks_complete = not isinstance(arguments, str) or arguments.endswith("}")
            if call.id:
                self._add_arguments(call.id, arguments)
            else:
                self._keep_json(arguments)
                call.early_arguments.append(arguments)
        if fragment.extra_content:
            self._keep_json(fragment.extra_content)
            self._extras.setdefault("call_extras", {})[str(call.position)] = fragment.extra_content

    def _continued_call(self, fragment: _CallFragment, function: _Function) -> _Call | None:
        """The call that a fragment belongs to; None if it starts one. No one field is reliable."""
        if fragment.index is not None:
            call = self._by_index.get(fragment.index)
        else:
            call = self._calls[-1] if self._calls else None
        if fragment.id and (call is None or call.given_id != fragment.id):
            known = self._by_id.get(fragment.id)
            if known and (not function.name or known.index == fragment.index):
                return known
            if call and call.given_id and (function.name or not function.arguments):
                return None
        if call is None or not (function.name and call.name):
            return call
        if fragment.id and fragment.id == call.given_id:
            return call
        starts = not isinstance(function.arguments, str) or function.arguments.startswith("{")
        again = call.looks_complete and bool(function.arguments) and starts
        return None if again or function.name != call.name else call

    def _on_terminator(self) -> None:
        self.whole = self._answering

    def _on_body(self, body: dict[str, Any]) -> None:
        self._on_frame(msgspec.convert(body, self.frames.type, strict=False))
        self.whole = self._answering

    def _flush(self) -> None:
        self._tags.flush(self._out)
        if self.whole and any(call.early_arguments and not call.id for call in self._calls):
            self._fail(ModelError("a tool call has no name", "protocol"))

    def _usage(self, counts: dict[str, int]) -> Usage:
        prompt, output, total, reasoning, cached, written, *other = map(counts.get, _COUNTS)
        if prompt is not None and output is not None and (total or 0) > prompt + output:
            # Gemini and xAI count reasoning in the total alone.
            uncounted = (total or 0) - prompt - output
            output, reasoning = output + uncounted, reasoning or uncounted
        if cached is None:
            cached = next((count for count in other if count is not None), None)
        return Usage(prompt, output, reasoning, cached, written)

    def _echo(self) -> dict[str, Any] | None:
        echo = dict(self._extras)
        for detail, pieces in self._details:
            if field := _DETAIL_TEXTS.get(str(detail.get("type", "reasoning.text"))):
                detail[field] = "".join(pieces)
            echo.setdefault("details", []).append(detail)
        if self.preset.echo_reasoning == "no":
            return echo or None
        # Even when empty, it marks the message's reasoning as this vendor's own.
        return echo | {"inline": True} if self._tags.found else echo
