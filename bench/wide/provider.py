"""A scripted provider in four dialects, which the path chooses. It sends all at once.

    python -m bench.wide.provider PORT

The last user message chooses the answer:

    words N, chinese N    N deltas of text
    reasoning N           N deltas of reasoning, then "done"
    arguments N           a call of `measure` with N characters of text, in small deltas
    call NAME             a call with no arguments
    describe              what the request held: messages, tools, and characters of images

A tool's result is answered with "result: <result>".
"""

import functools
import json
import sys
from collections.abc import Iterator
from typing import Any

import uvloop

from bench import upstream
from bench.decoding import anthropic_stream, chat_stream, frame, responses_stream
from bench.upstream import delta, text_of
from bench.wide.texts import TEXTS, words

_ARGUMENT_DELTA = 16
_DONE = b"data: [DONE]\n\n"


def dashscope_stream(pieces: list[str]) -> Iterator[bytes]:
    for count, (text, finish) in enumerate([*((p, "null") for p in pieces), ("", "stop")], 1):
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish}
        usage = {"input_tokens": 11, "output_tokens": count, "total_tokens": 11 + count}
        yield b"id:%d\nevent:result\n:HTTP_STATUS/200\n" % count
        yield frame({"output": {"choices": [choice]}, "usage": usage, "request_id": "0" * 36})


_STREAMS = {
    b"completions": chat_stream,
    b"responses": responses_stream,
    b"messages": anthropic_stream,
    b"generation": dashscope_stream,
}


@functools.cache
def _text(route: bytes, kind: str, count: int) -> bytes:
    stream = b"".join(_STREAMS[route](TEXTS[kind](count)))
    if kind == "chinese":  # Providers send UTF-8, and not escapes.
        for piece in set(TEXTS[kind](count)):
            stream = stream.replace(json.dumps(piece).encode(), f'"{piece}"'.encode())
    return stream


@functools.cache
def _reasoning(count: int) -> bytes:
    thoughts = (delta({"reasoning_content": word}) for word in words(count))
    return b"".join([*thoughts, *chat_stream(["done"])])


def _call(name: str, arguments: str, number: int) -> bytes:
    opening = {"id": f"call_{number}", "type": "function", "function": {"name": name}}
    rest = _arguments(arguments) + delta({}, "tool_calls") + _DONE
    return delta({"tool_calls": [{"index": 0, **opening}]}) + rest


@functools.cache
def _arguments(text: str) -> bytes:
    pieces = (text[at : at + _ARGUMENT_DELTA] for at in range(0, len(text), _ARGUMENT_DELTA))
    calls = ({"index": 0, "function": {"arguments": piece}} for piece in pieces)
    return b"".join(delta({"tool_calls": [call]}) for call in calls)


def _describe(messages: list[dict[str, Any]], tools: list[Any]) -> str:
    parts = [p for m in messages if isinstance(m.get("content"), list) for p in m["content"]]
    images = [part["image_url"]["url"].partition(",")[2] for part in parts if "image_url" in part]
    seen = {"messages": len(messages), "tools": len(tools), "image": sum(map(len, images))}
    return json.dumps(seen)


class Connection(upstream.Connection):
    def on_url(self, url: bytes) -> None:
        self.route = url.rpartition(b"/")[2]

    def answer(self, request: dict[str, Any]) -> None:
        self.transport.write(upstream.HEAD + upstream.chunk(self.stream(request)) + b"0\r\n\r\n")

    def stream(self, request: dict[str, Any]) -> bytes:
        messages = request.get("messages") or request["input"]
        messages = messages["messages"] if isinstance(messages, dict) else messages
        last = text_of(messages[-1])
        if messages[-1]["role"] == "tool":
            return b"".join(chat_stream([f"result: {last}"]))
        match last.split():
            case ["reasoning", count]:
                return _reasoning(int(count))
            case ["arguments", count]:
                return _call("measure", json.dumps({"text": "x" * int(count)}), len(messages))
            case ["call", name]:
                return _call(name, "{}", len(messages))
            case [kind, count]:
                return _text(self.route, kind, int(count))
        return b"".join(chat_stream([_describe(messages, request.get("tools", []))]))


if __name__ == "__main__":
    uvloop.run(upstream.serve(int(sys.argv[1]), Connection))
