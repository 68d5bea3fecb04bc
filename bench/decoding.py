"""CPU a token to decode one stream: each dialect against its vendor's SDK, with no network.

    python bench/decoding.py [--tokens 5000] [--rounds 5] [--min-ratio 10]

Both sides get the same bytes in the same reads, and must give the same text. The SDKs iterate
their raw events, the cheapest way that they offer; their time includes one mocked request.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import anthropic
import httpx2
import openai

from runcast.models import PRESETS
from runcast.models.dialects import load_dialect
from runcast.models.settings import Settings

ASK = [{"role": "user", "content": "hi"}]


def frame(payload: dict[str, Any]) -> bytes:
    name = f"event: {payload['type']}\n" if "type" in payload else ""
    return f"{name}data: {json.dumps(payload, separators=(',', ':'))}\n\n".encode()


def chat_stream(words: list[str]) -> Iterator[bytes]:
    envelope = {
        "id": "chatcmpl-0123456789abcdefghijklmnopqrs",
        "object": "chat.completion.chunk",
        "created": 1767225600,
        "model": "m",
        "service_tier": "default",
        "system_fingerprint": "fp_0123456789",
        "usage": None,
    }
    for delta, finish in [*(({"content": word}, None) for word in words), ({}, "stop")]:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        yield frame(envelope | {"choices": [choice]})
    yield b"data: [DONE]\n\n"


def responses_stream(words: list[str]) -> Iterator[bytes]:
    item = {"id": "msg_" + "0" * 50, "type": "message", "role": "assistant", "content": []}
    yield frame({"type": "response.output_item.added", "output_index": 0, "item": item})
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0, "logprobs": []}
    for number, word in enumerate(words):
        fields = {"sequence_number": number, "delta": word, **place}
        yield frame({"type": "response.output_text.delta", **fields})
    yield frame({"type": "response.completed", "response": {"status": "completed", "output": []}})


def anthropic_stream(words: list[str]) -> Iterator[bytes]:
    yield frame({"type": "message_start", "message": {"role": "assistant", "content": []}})
    block = {"type": "text", "text": ""}
    yield frame({"type": "content_block_start", "index": 0, "content_block": block})
    for word in words:
        delta = {"type": "text_delta", "text": word}
        yield frame({"type": "content_block_delta", "index": 0, "delta": delta})
    yield frame({"type": "content_block_stop", "index": 0})
    yield frame({"type": "message_delta", "delta": {"stop_reason": "end_turn"}})
    yield frame({"type": "message_stop"})


def chat_sdk(client: openai.OpenAI) -> str:
    chunks = client.chat.completions.create(model="m", messages=ASK, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def responses_sdk(client: openai.OpenAI) -> str:
    events = client.responses.create(model="m", input=ASK, stream=True)
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


def anthropic_sdk(client: anthropic.Anthropic) -> str:
    events = client.messages.create(model="m", max_tokens=1, messages=ASK, stream=True)
    return "".join(event.delta.text for event in events if event.type == "content_block_delta")


def mocked(sdk: type, reads: list[bytes]) -> Any:
    def answer(request: httpx2.Request) -> httpx2.Response:
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, content=iter(reads))

    http = httpx2.Client(transport=httpx2.MockTransport(answer), trust_env=False)
    return sdk(api_key="none", base_url="http://mock.invalid", http_client=http)


def runcast(preset: str, reads: list[bytes]) -> str:
    settings = Settings(PRESETS[preset], "", "m", preset)
    decoder = load_dialect(settings.preset.dialect).decoder(settings)
    deltas = []
    for data in reads:
        deltas += decoder.feed(data)
    deltas += decoder.end()
    decoder.reply()
    return "".join(deltas)


def cpu_seconds(decode: Callable[[], str], expected: str) -> float:
    started = time.process_time()
    text = decode()
    spent = time.process_time() - started
    if text != expected:
        sys.exit(f"{decode} gave the wrong text")
    return spent


CASES = [
    ("Chat Completions", "openai", chat_stream, openai.OpenAI, chat_sdk),
    ("Responses", "openai-responses", responses_stream, openai.OpenAI, responses_sdk),
    ("Anthropic Messages", "anthropic", anthropic_stream, anthropic.Anthropic, anthropic_sdk),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tokens", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=5, help="the best round of each side counts")
    parser.add_argument("--min-ratio", type=float, default=0, help="fail below this ratio")
    options = parser.parse_args()
    words = [f"w{number} " for number in range(options.tokens)]
    text, ratios = "".join(words), []
    print(f"openai {openai.__version__}, anthropic {anthropic.__version__}; CPU µs a token\n")
    print("| Dialect | Reads | Runcast | SDK | Ratio |\n|---|---|--:|--:|--:|")
    for name, preset, stream, sdk, consume in CASES:
        frames = list(stream(words))
        body = b"".join(frames)
        bursts = [body[at : at + 65536] for at in range(0, len(body), 65536)]
        for label, reads in (("one event", frames), ("64 KiB", bursts)):
            sides = partial(runcast, preset, reads), partial(consume, mocked(sdk, reads))
            rounds = [[cpu_seconds(side, text) for side in sides] for _ in range(options.rounds)]
            ours, theirs = (min(times) / len(words) * 1e6 for times in zip(*rounds, strict=True))
            ratios.append(theirs / ours)
            print(f"| {name} | {label} | {ours:.2f} | {theirs:.1f} | {ratios[-1]:.0f}x |")
    if min(ratios) < options.min_ratio:
        sys.exit(f"The lowest ratio, {min(ratios):.1f}, is below {options.min_ratio:g}")


if __name__ == "__main__":
    main()
