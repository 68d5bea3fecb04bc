"""What the vendors demand of a request, checked on the body that each dialect builds."""

import json

from tests.models.support import DIALECTS, build
from tests.models.test_requests import fits, sdk_type


def check_everywhere(request):
    for preset in DIALECTS:
        check(preset, build(preset, request))


def check(preset, body):
    body = json.loads(json.dumps(body))
    items = list(_READERS[preset](body))
    assert items[0][0] == "user" and items[-1][0] in ("user", "result"), items
    waiting, seen, answering = set(), set(), False
    for kind, value, *arguments in items:
        if kind == "call":
            assert value and value not in seen and not (waiting and answering), items
            assert isinstance(arguments[0], dict), items
            waiting.add(value)
            seen.add(value)
        elif kind == "result":
            assert value in waiting, items
            waiting.remove(value)
        else:
            assert value.strip() and not waiting, items
        answering = kind == "result"
    assert not waiting, items


def check_types(preset, body):
    """Slower than `check`. DashScope's SDK has no types."""
    assert preset == "dashscope-native" or fits(body, sdk_type(preset)), body


def _chat(body):
    for message in body.get("input", body)["messages"]:
        role, calls = message["role"], message.get("tool_calls", ())
        if role == "tool":
            yield "result", message["tool_call_id"]
        elif role in ("user", "assistant") and (message.get("content") or not calls):
            yield role, message["content"]
        for call in calls:
            yield "call", call["id"], json.loads(call["function"]["arguments"])


def _responses(body):
    for item, following in zip(body["input"], [*body["input"][1:], None], strict=True):
        if item.get("type") == "reasoning":
            assert following and following.get("role") != "user", "reasoning that leads nowhere"
        elif item.get("type") == "function_call":
            yield "call", item["call_id"], json.loads(item["arguments"])
        elif item.get("type") == "function_call_output":
            yield "result", item["call_id"]
        else:
            yield item["role"], "".join(part["text"] for part in _parts(item))


def _anthropic(body):
    for message in body["messages"]:
        assert message["content"]
        for part in _parts(message):
            if part["type"] == "thinking":
                assert part["signature"]
            elif part["type"] == "tool_use":
                yield "call", part["id"], part["input"]
            elif part["type"] == "tool_result":
                yield "result", part["tool_use_id"]
            else:
                yield message["role"], part["text"]


def _parts(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


_READERS = dict(zip(DIALECTS, (_chat, _responses, _anthropic, _chat), strict=True))
