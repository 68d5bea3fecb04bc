"""Cases of one run: dialects, protocols, and unusual answers and requests."""

import base64
import json
import random
from functools import partial

from websockets.sync.client import connect

from bench.wide.case import Action, Case, expect
from bench.wide.client import Client, joined, new_thread, of_type
from bench.wide.texts import TEXTS, words

TOKENS = (2_000, 20_000)


def answer(client: Client, count: int, agent: str = "default", kind: str = "words") -> Action:
    text = "".join(TEXTS[kind](count))
    return lambda: expect("the answer", joined(client.ask(f"{kind} {count}", agent)), text)


def _chat_stream(client: Client, prompt: str) -> str:
    events = client.events("/api/v1/chat/stream", {"message": prompt})
    expect("the end", events[-1]["event"], "done")
    return "".join(event["data"]["content"] for event in events if event["event"] == "token")


def _chat_at_once(client: Client, prompt: str) -> str:
    return json.loads(client.send("/api/v1/chat", {"message": prompt}))["answer"]


def _websocket(client: Client, prompt: str) -> str:
    url, pieces = f"ws://127.0.0.1:{client.server.port}/api/v1/chat/ws", []
    with connect(url, proxy=None, max_size=None) as socket:
        socket.send(json.dumps({"message": prompt}))
        while (event := json.loads(socket.recv(60)))["event"] not in ("done", "error"):
            pieces += [event["data"]["content"]] if event["event"] == "token" else []
    expect("the end", event["event"], "done")
    return "".join(pieces)


def _ai_sdk(client: Client, prompt: str) -> str:
    asked = {"id": "m1", "role": "user", "parts": [{"type": "text", "text": prompt}]}
    payload = {"id": new_thread(), "messages": [asked], "trigger": "submit-message"}
    events = client.events("/api/chat", payload)
    expect("the end", events[-1]["type"], "finish")
    return joined(events, "text-delta")


def protocol(ask, client: Client, count: int) -> Action:
    text = "".join(words(count))
    return lambda: expect("the answer", ask(client, f"words {count}"), text)


def reasoning(client: Client, count: int) -> Action:
    def action() -> None:
        events = client.ask(f"reasoning {count}")
        expect("the reasoning", joined(events, "REASONING_MESSAGE_CONTENT"), "".join(words(count)))
        expect("the answer", joined(events), "done")

    return action


def arguments(client: Client, kilobytes: int) -> Action:
    def action() -> None:
        events = client.ask(f"arguments {kilobytes * 1000}")
        streamed = json.loads(joined(events, "TOOL_CALL_ARGS"))
        expect("the arguments", streamed, {"text": "x" * kilobytes * 1000})
        expect("the answer", joined(events), f"result: {kilobytes * 1000}")

    return action


def seen(events: list[dict], what: str) -> int:
    """From the provider's answer to `describe`."""
    return json.loads(joined(events))[what]


def tools(client: Client, count: int) -> Action:
    return lambda: expect("tools", seen(client.ask("describe", f"tools-{count}"), "tools"), count)


def _send_image(client: Client, data: str, thread: str = "") -> None:
    image = {"type": "image", "source": {"type": "data", "value": data, "mimeType": "image/png"}}
    events = client.ask([{"type": "text", "text": "describe"}, image], thread=thread)
    expect("the image", seen(events, "image"), len(data))


def _image(megabytes: int) -> str:
    return base64.b64encode(random.Random(0).randbytes(megabytes * 1_000_000)).decode()


def image(client: Client, megabytes: int) -> Action:
    return partial(_send_image, client, _image(megabytes))


def after_image(client: Client, megabytes: int) -> Action:
    data, thread = _image(megabytes), new_thread()
    _send_image(client, data, thread)
    later = partial(client.ask, "describe", thread=thread)
    return lambda: expect("the image", seen(later(), "image"), len(data))


def shared_state(client: Client, count: int) -> Action:
    items = [{"id": n, "title": "word " * 10, "tags": ["a"], "done": False} for n in range(count)]
    patch = [{"op": "replace", "path": f"/items/{count - 1}/done", "value": True}]

    def action() -> None:
        events = client.ask("call tick", state={"items": items})
        expect("the patches", [e["delta"] for e in of_type(events, "STATE_DELTA")], [patch])
        expect("the answer", joined(events), f"result: {count}")

    return action


CASES = [
    Case("Chat Completions", "token", TOKENS, answer),
    Case("Responses", "token", TOKENS, partial(answer, agent="openai-responses")),
    Case("Anthropic Messages", "token", TOKENS, partial(answer, agent="anthropic")),
    Case("DashScope", "token", TOKENS, partial(answer, agent="dashscope-native")),
    Case("Chat API, stream", "token", TOKENS, partial(protocol, _chat_stream)),
    Case("Chat API, synchronous", "token", TOKENS, partial(protocol, _chat_at_once)),
    Case("WebSocket", "token", TOKENS, partial(protocol, _websocket)),
    Case("AI SDK stream", "token", TOKENS, partial(protocol, _ai_sdk)),
    Case("Chinese and emoji", "token", TOKENS, partial(answer, kind="chinese")),
    Case("Reasoning", "token", TOKENS, reasoning),
    Case("Streamed tool arguments", "KB", (100, 1000), arguments),
    Case("Many tools", "tool", (100, 1000), tools),
    Case("An image", "MB", (1, 10), image),
    Case("A turn after an image", "MB", (1, 10), after_image),
    Case("Shared state, about 100 bytes an item", "item", (5_000, 50_000), shared_state),
]
