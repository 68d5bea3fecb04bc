"""Streams to feed a decoder, and a raw HTTP server to script a provider with."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise

import msgspec

from runcast.errors import ModelError
from runcast.messages import AssistantMessage, Message, ToolCall, UserMessage
from runcast.models import PRESETS, CallArguments, CallOpened, Reply, Request, Thought
from runcast.models.dialects import load_dialect
from runcast.models.settings import Settings

DIALECTS = ["openai", "openai-responses", "anthropic", "dashscope-native"]
DONE = "[DONE]"


@dataclass
class Turn:
    """What the agent loop would make of a turn. It checks the contract of deltas as it goes."""

    deltas: list = field(default_factory=list)
    text: str = ""
    reasoning: str = ""
    tool_calls: dict = field(default_factory=dict)
    reply: Reply | None = None
    error: ModelError | None = None

    def add(self, deltas):
        msgspec.json.encode(deltas)  # no half of a surrogate pair
        for delta in deltas:
            self.deltas.append(delta)
            if isinstance(delta, CallOpened):
                assert delta.id and delta.name and delta.id not in self.tool_calls
                self.tool_calls[delta.id] = ToolCall(delta.id, delta.name)
                continue
            text = delta if isinstance(delta, str) else delta.text
            assert isinstance(text, str) and text
            if isinstance(delta, CallArguments):
                self.tool_calls[delta.id].arguments += text
            elif isinstance(delta, Thought):
                self.reasoning += text
            else:
                self.text += text

    async def emit(self, deltas):
        assert deltas
        self.add(deltas)

    @property
    def calls(self):
        return [(call.name, call.arguments) for call in self.tool_calls.values()]

    @property
    def ending(self):
        return self.error.kind if self.error else self.reply.finish_reason

    def stored(self):
        """The turn as a message that has been through a store."""
        calls = list(self.tool_calls.values())
        message = AssistantMessage(self.text, self.reasoning, calls, echo=self.reply.echo)
        return msgspec.json.decode(msgspec.json.encode(message), type=Message)


def settings_for(preset, model="m", **options):
    return Settings(PRESETS[preset], options.pop("base_url", ""), model, preset, **options)


def build(preset, request, **options):
    return load_dialect(PRESETS[preset].dialect).build(request, settings_for(preset, **options))[1]


def decode(preset, data, cuts=()):
    decoder = load_dialect(PRESETS[preset].dialect).decoder(settings_for(preset))
    turn = Turn()
    for start, end in pairwise([0, *sorted(cuts), len(data)]):
        if start < end and not decoder.done:
            turn.add(decoder.feed(data[start:end]))
    turn.add(decoder.end())
    try:
        turn.reply = decoder.reply()
    except ModelError as error:
        turn.error = error
    return turn


async def generate(model, request=None, emit=None):
    turn = Turn()
    try:
        turn.reply = await model.generate(
            request or Request([UserMessage("hi")]), emit or turn.emit
        )
    except ModelError as error:
        turn.error = error
    return turn


def sse(*frames):
    texts = (frame if isinstance(frame, str) else json.dumps(frame) for frame in frames)
    return "".join(f"data: {text}\n\n" for text in texts).encode(errors="surrogatepass")


def chat(content=None, finish=None, **delta):
    return {"choices": [{"delta": {"content": content, **delta}, "finish_reason": finish}]}


def fragment(name=None, arguments=None, **fields):
    return chat(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def event(kind, index=None, **fields):
    return {"type": f"response.{kind}", "output_index": index, **fields}


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def stop(reason="end_turn", **usage):
    delta = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    return [delta, {"type": "message_stop"}]


def native(finish="null", **message):
    return {"output": {"choices": [{"message": message, "finish_reason": finish}]}}


_REASONING = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "hm"}],
}
_MESSAGE = {"type": "message", "id": "msg_1", "phase": "commentary"}
_CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "add"}

TOOL_TURNS = {
    "openai": [
        chat(reasoning_content="hm"),
        chat("Adding."),
        fragment("add", '{"a":', index=0, id="c1"),
        fragment(None, "1}", index=0),
        chat(finish="tool_calls"),
        {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 4}},
        DONE,
    ],
    "openai-responses": [
        event("output_item.added", 0, item=_REASONING | {"encrypted_content": "A"}),
        event("reasoning_summary_text.delta", 0, delta="hm"),
        event("output_item.done", 0, item=_REASONING | {"encrypted_content": "B"}),
        event("output_item.added", 1, item=_MESSAGE),
        event("output_text.delta", 1, delta="Adding."),
        event("output_item.done", 1, item=_MESSAGE | {"content": [{"text": "Adding."}]}),
        event("output_item.added", 2, item=_CALL),
        event("function_call_arguments.delta", 2, delta='{"a":1}'),
        event("function_call_arguments.done", 2, arguments='{"a":1}'),
        event("output_item.done", 2, item=_CALL | {"arguments": '{"a":1}'}),
        event("completed", response={"usage": {"input_tokens": 3, "output_tokens": 4}}),
    ],
    "anthropic": [
        {"type": "message_start", "message": {"usage": {"input_tokens": 3, "output_tokens": 1}}},
        *block(0, {"type": "thinking"}, {"thinking": "hm"}, {"signature": "SIG"}),
        *block(1, {"type": "text", "text": ""}, {"text": "Adding."}),
        *block(2, {"type": "tool_use", "id": "c1", "name": "add"}, {"partial_json": '{"a":1}'}),
        *stop("tool_use", output_tokens=4),
    ],
    "dashscope-native": [
        native(reasoning_content="hm", content=""),
        native(content=[{"text": "Adding."}]),
        native(tool_calls=[{"index": 0, "id": "c1", "function": {"name": "add"}}]),
        native(tool_calls=[{"index": 0, "id": "", "function": {"arguments": '{"a":1}'}}]),
        native("tool_calls") | {"usage": {"input_tokens": 3, "output_tokens": 4}},
    ],
}
"""The same turn in each dialect: reasoning, text, one call, usage."""

HELLO = sse(chat("hello"), chat(finish="stop"), DONE)
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
END = b"0\r\n\r\n"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def response(body=HELLO, status=200, **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\n{lines}content-length: {len(body)}\r\n\r\n".encode() + body


@dataclass
class Received:
    target: str
    headers: dict
    body: object


class Provider:
    """Plays one answer a request, the last again and again: bytes, or a function of the writer."""

    def __init__(self):
        self.answers = [response()]
        self.requests = []
        self.connections = 0
        self.asked = asyncio.Event()
        self.hung_up = asyncio.Event()
        self._tasks = set()

    async def start(self, ssl=None):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", ssl=ssl, backlog=512)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if ssl else 'http'}://127.0.0.1:{self.port}/v1"
        return self

    async def stop(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks)

    async def _serve(self, reader, writer):
        self.connections += 1
        self._tasks.add(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {k.lower(): v for k, v in (line.split(": ", 1) for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                answer = self.answers[min(len(self.requests), len(self.answers) - 1)]
                self.requests.append(Received(first.split()[1], headers, json.loads(body or "0")))
                self.asked.set()
                if callable(answer):
                    await answer(writer)
                else:
                    writer.write(answer)
        writer.close()
        self.hung_up.set()
