"""Naming and configuring models, and the scripted one."""

import pytest

from runcast.errors import ConfigError, ModelError
from runcast.messages import Usage, UserMessage
from runcast.models import (
    PRESETS,
    LanguageModel,
    Model,
    Preset,
    Reply,
    Request,
    ScriptedModel,
    Thought,
    Timeouts,
    call,
    resolve_model,
)
from tests.models.support import generate


def test_names_resolve():
    scripted = ScriptedModel()
    assert resolve_model(scripted) is scripted
    assert resolve_model("ollama:qwen3:8b").name == "ollama:qwen3:8b"
    assert isinstance(Model("openai:m"), LanguageModel)
    assert type(resolve_model("local")).__name__ == "LocalModel"


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: Model("gpt-5"), "preset:name"),
        (lambda: Model("openai:"), "preset:name"),
        (lambda: Model("antropic:m"), "did you mean 'anthropic'"),
        (lambda: Model("nope:m"), "deepseek"),
        (lambda: Model("local:m"), "LocalModel"),
        (lambda: Model("openai-compatible:m"), "base URL"),
        (lambda: Model("openai:m", base_url="localhost:80"), "base URL"),
        (lambda: Model("openai:m", base_url="http://a:secret@host"), "no user or password"),
        (lambda: Model("openai:m", base_url="http://host:port"), "base URL"),
        (lambda: Model("openai:m", temperature="hot"), "temperature"),
        (lambda: Model("openai:m", max_tokens=0), "max_tokens"),
        (lambda: Model("openai:m", reasoning="lots"), "reasoning must be"),
        (lambda: Model("openai:m", retries=-1), "retries"),
        (lambda: Model("openai:m", extra_body={"a": object()}), "Bad setting"),
        (lambda: Model("openai:m", headers={"A": "secret\r\nB: c"}), "header 'A'"),
        (lambda: Model("openai:m", api_key="secret\nb"), "api_key"),
        (lambda: Model("openai:m", timeouts=5), "Timeouts"),
        (lambda: Model("openai:m", ca_file="missing.pem"), "ca_file"),
        (lambda: Timeouts(silence=0), "silence"),
        (lambda: resolve_model(None), "NoneType"),
    ],
)
def test_bad_settings_say_what_to_do(make, advice):
    with pytest.raises(ConfigError, match=advice) as caught:
        make()
    assert "\n" not in str(caught.value) and "secret" not in str(caught.value)


async def test_a_missing_key_names_its_variable_and_may_come_later(provider, monkeypatch):
    monkeypatch.setitem(PRESETS, "acme", Preset(provider.url, ("ACME_KEY",), body={"tier": 1}))
    model = Model("acme:m")
    error = (await generate(model)).error
    assert error.kind == "auth" and "ACME_KEY" in str(error) and not provider.requests
    monkeypatch.setenv("ACME_KEY", "k\n")
    assert (await generate(model)).text == "hello"
    assert provider.requests[0].headers["authorization"] == "Bearer k"
    assert provider.requests[0].body["tier"] == 1


async def test_a_key_goes_only_to_its_own_preset(provider, monkeypatch):
    await generate(Model("openai:m", base_url=provider.url))
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    await generate(Model("openai-compatible:m", base_url=provider.url))
    await generate(Model("openai:m", api_key=""))
    await generate(Model("openai:m"))
    sent = [request.headers.get("authorization") for request in provider.requests]
    assert sent == [None, None, None, "Bearer k"]


async def test_extra_body_merges_and_removes(provider):
    extra = {"seed": 1, "stream_options": {"x": 2}, "temperature": None}
    await generate(Model("openai:m", base_url=provider.url, temperature=0, extra_body=extra))
    body = provider.requests[0].body
    assert (body["seed"], body["stream_options"]) == (1, {"include_usage": True, "x": 2})
    assert "temperature" not in body


async def test_a_script_plays_each_kind_of_turn():
    async def shout(request):
        return request.messages[-1].text.upper()

    model = ScriptedModel(
        " one  two\nthree",
        [Thought("hm"), "", "a b", call("add", name=1), call("add")],
        shout,
        ["cut", Reply("length", Usage(1, 2))],
        ["par", ModelError("down")],
    )
    words, calls, shouted, capped, failed = [await generate(model) for _ in range(5)]
    assert (words.deltas, words.ending) == ([" ", "one  ", "two\n", "three"], "stop")
    assert calls.deltas[:2] == [Thought("hm"), "a b"]
    assert (calls.calls, calls.ending) == ([("add", '{"name": 1}'), ("add", "{}")], "tool_calls")
    assert shouted.text == "HI"
    assert capped.reply == Reply("length", Usage(1, 2))
    assert (failed.text, failed.ending) == ("par", "transient")
    with pytest.raises(ConfigError, match="5 turn"):
        await generate(model)


async def test_a_script_repeats_with_new_call_ids_and_keeps_requests_as_they_were():
    model, request = ScriptedModel(call("f"), repeat=True), Request([])
    first = await generate(model, request)
    request.messages.append(UserMessage("more"))
    assert (await generate(model, request)).tool_calls.keys() != first.tool_calls.keys()
    assert [len(request.messages) for request in model.requests] == [0, 1]
