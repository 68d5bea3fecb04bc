"""What goes to each vendor, checked against the types in its own SDK where it has one."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from typing_extensions import get_type_hints, is_typeddict

from runcast.errors import ModelError
from runcast.messages import AssistantMessage, Media, ToolCall, ToolMessage, UserMessage
from runcast.models import PRESETS, Model, OutputSchema, Request, ToolSpec
from runcast.models.dialects import dashscope
from runcast.models.dialects.schemas import strict_schema
from tests.models.support import (
    DIALECTS,
    TOOL_TURNS,
    block,
    build,
    chat,
    decode,
    fragment,
    generate,
    response,
    settings_for,
    sse,
    stop,
)

ADD = ToolSpec("add", "Add.", {"type": "object", "properties": {"a": {"type": "integer"}}})
IMAGE, PDF = Media("image/png", "AAAA"), Media("application/pdf", "BBBB", name="a.pdf")
HI = UserMessage("hi")
STOP = chat(finish="stop")


class Inner(BaseModel):
    title: str = "x"


class Answer(BaseModel):
    total: int = Field(ge=0)
    inner: list[Inner] | None = None


OUTPUT = OutputSchema("Answer[int]", Answer.model_json_schema())


def after(message, *content, **fields):
    results = [ToolMessage(call.id, "1") for call in message.tool_calls]
    return Request([UserMessage(["hi", *content]), message, *results], tools=[ADD], **fields)


def turn_of(preset, *frames):
    return decode(preset, sse(*(frames or TOOL_TURNS[preset]))).stored()


def fits(value, kind):
    """Unlike pydantic, this refuses unknown fields and looks inside an `Iterable`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        hints = get_type_hints(kind, include_extras=True)
        required = {name for name, hint in hints.items() if "Required[" in str(hint)[:30]}
        return (
            isinstance(value, dict)
            and required <= value.keys() <= hints.keys()
            and all(fits(inner, hints[name]) for name, inner in value.items())
        )
    if origin in (Union, UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is Annotated or "Required" in str(origin):
        return fits(value, arguments[0])
    if origin in (Iterable, list):
        return isinstance(value, list) and all(fits(inner, arguments[0]) for inner in value)
    if origin is Literal:
        return value in arguments
    try:
        TypeAdapter(kind, config={"arbitrary_types_allowed": True}).validate_python(
            value, strict=True
        )
    except (ValidationError, TypeError):
        return False
    return True


def sdk_type(preset):
    if preset == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming

        return MessageCreateParamsStreaming
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    return CompletionCreateParamsStreaming if preset == "openai" else ResponseCreateParamsStreaming


@pytest.mark.parametrize("preset", DIALECTS[:3])
@pytest.mark.parametrize(
    ("reasoning", "choice"),
    [("high", None), (True, "none"), (4096, "auto"), (False, "add"), (None, "required")],
)
def test_a_tool_conversation_fits_the_sdks_types(preset, reasoning, choice):
    linked = Media("image/png", url="https://example.com/a.png")
    fields = {"instructions": "Be brief.", "tool_choice": choice, "output": OUTPUT}
    second = after(turn_of(preset), IMAGE, linked, PDF, **fields)
    foreign = after(AssistantMessage("a", "hm", [ToolCall("f:0", "add", "{}")]), **fields)
    for request in (Request(second.messages[:1], tools=[ADD], **fields), foreign, second):
        body = build(preset, request, reasoning=reasoning, max_tokens=9000)
        assert fits(body, sdk_type(preset)), body
    assert all(
        piece in json.dumps(body) for piece in ("AAAA", "BBBB", "a.png", "Be brief.", "total")
    )
    body["input" if "input" in body else "messages"][-1]["novel"] = 1
    assert not fits(body, sdk_type(preset))


@pytest.mark.parametrize("preset", PRESETS)
async def test_every_preset_holds_a_tool_conversation(provider, preset):
    [like] = [name for name in DIALECTS if PRESETS[name].dialect == PRESETS[preset].dialect]
    provider.answers = [response(sse(*TOOL_TURNS[like]))]
    model = Model(f"{preset}:m", base_url=provider.url, reasoning="low", max_tokens=4321)
    first = await generate(model, Request([HI], tools=[ADD]))
    second = await generate(model, after(first.stored(), IMAGE, output=OUTPUT))
    assert second.calls == [("add", '{"a":1}')]
    sent = json.dumps(provider.requests[1].body)
    assert all(piece in sent for piece in ("Adding.", "AAAA", "4321", "total"))


def test_anthropic_gets_its_blocks_back_in_order():
    frames = [
        *block(0, {"type": "thinking"}, {"signature": "S"}, {"signature": "1"}),
        *block(1, {"type": "text"}, {"text": "one"}),
        *block(2, {"type": "redacted_thinking", "data": "R"}),
        *block(3, {"type": "thinking"}, {"thinking": "unsigned"}),
        *block(4, {"type": "text"}, {"text": "two"}),
        *(f for n in (5, 6) for f in block(n, {"type": "tool_use", "id": f"c{n}", "name": "add"})),
    ]
    request = after(turn_of("anthropic", *frames, *stop()))
    request.messages += [AssistantMessage(" \n"), UserMessage("and?")]
    _, turn, results = build("anthropic", request)["messages"]
    assert turn["content"] == [
        {"type": "thinking", "thinking": "", "signature": "S1"},
        {"type": "text", "text": "one"},
        {"type": "redacted_thinking", "data": "R"},
        {"type": "text", "text": "two"},
        *({"type": "tool_use", "id": f"c{n}", "name": "add", "input": {}} for n in (5, 6)),
    ]
    assert [part["type"] for part in results["content"]] == ["tool_result", "tool_result", "text"]


def test_responses_gets_its_reasoning_back_only_with_what_followed():
    message = turn_of("openai-responses")
    _, reasoning, text, call, _ = build("openai-responses", after(message))["input"]
    assert (reasoning["encrypted_content"], reasoning["summary"][0]["text"]) == ("B", "hm")
    assert (text["id"], text["phase"], call["id"]) == ("msg_1", "commentary", "fc_1")
    message.text = ""
    _, call, _ = build("openai-responses", after(message))["input"]
    assert call["type"] == "function_call" and "id" not in call


@pytest.mark.parametrize("preset", DIALECTS)
def test_changed_text_is_what_goes_back(preset):
    message = turn_of(preset)
    message.text = "[a longer, redacted text]"
    sent = json.dumps(build(preset, after(message)))
    assert message.text in sent and "Adding" not in sent


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("anthropic", "minimax"),
        ("anthropic", "openai-responses"),
        ("openai-responses", "anthropic"),
        ("openai-responses", "zhipu"),
    ],
)
def test_another_vendor_gets_no_echo(first, second):
    assert not re.search('SIG|"B"|"hm"|rs_1', json.dumps(build(second, after(turn_of(first)))))


def sent_back(preset, message):
    return build(preset, after(message))["messages"][1]


def test_plain_reasoning_goes_back_as_each_vendor_wants():
    own = {
        p: sent_back(p, turn_of(p, *TOOL_TURNS["openai"]))
        for p in ("openai", "deepseek", "mistral")
    }
    assert own["deepseek"]["reasoning_content"] == "hm"
    assert sent_back("deepseek", turn_of("anthropic"))["reasoning_content"] == ""
    assert "hm" not in json.dumps(own["openai"])
    assert "reasoning_content" not in own["mistral"]
    assert own["mistral"]["content"][0]["thinking"] == [{"type": "text", "text": "hm"}]
    inline = turn_of("minimax-openai", chat("<think>a</think>b"), STOP)
    assert sent_back("minimax-openai", inline)["content"] == "<think>a</think>b"


def test_geminis_signature_stays_with_its_call_when_the_id_changes():
    extra = {"google": {"thought_signature": "S"}}
    frames = [fragment("add", "{}", id="a", extra_content=extra), fragment("add", "{}", id="b")]
    message = turn_of("gemini", *frames, STOP)
    message.tool_calls[0].id = "renamed"
    assert [c.get("extra_content") for c in sent_back("gemini", message)["tool_calls"]] == [
        extra,
        None,
    ]
    assert "skip_thought" in json.dumps(sent_back("gemini", turn_of("anthropic")))


async def test_openrouters_details_are_joined_and_stay_with_their_vendor(provider):
    text, sealed = (
        {"type": "reasoning.text", "index": 0},
        {"type": "reasoning.encrypted", "data": "E"},
    )
    details = [
        text | {"text": "a", "signature": ""},
        text | {"text": "b"},
        text | {"signature": "S"},
        sealed,
        sealed,
    ]
    provider.answers = [
        response(sse(*(chat(reasoning_details=[d]) for d in details), chat("c"), STOP))
    ]
    message = (await generate(Model("openrouter:anthropic/a", base_url=provider.url))).stored()
    for name in ("anthropic/b", "google/c"):
        await generate(Model(f"openrouter:{name}", base_url=provider.url), after(message))
    same, other = (request.body["messages"][1] for request in provider.requests[1:])
    assert same["reasoning_details"] == [text | {"text": "ab", "signature": "S"}, sealed, sealed]
    assert "reasoning_details" not in other


@pytest.mark.parametrize(
    ("preset", "pattern"),
    [("mistral", "[a-zA-Z0-9]{9}"), ("anthropic", r"[\w-]+"), ("openai", ".{1,40}")],
)
def test_foreign_call_ids_are_made_acceptable(preset, pattern):
    message = AssistantMessage(tool_calls=[ToolCall("functions.add:" + "0" * 40, "add", "{}")])
    call, result = re.findall(r'id": "([^"]+)"', json.dumps(build(preset, after(message))))
    assert call == result and re.fullmatch(pattern, call)


@pytest.mark.parametrize(
    ("preset", "options", "expected"),
    [
        ("openai", {"max_tokens": 5}, {"max_completion_tokens": 5, "temperature": None}),
        ("mistral", {"max_tokens": 5}, {"max_tokens": 5, "stream_options": None}),
        ("groq", {"reasoning": 1000}, {"reasoning_effort": "low"}),
        ("deepseek", {"tool_choice": "required"}, {"thinking": {"type": "disabled"}}),
        ("zhipu", {"tool_choice": "none"}, {"tool_choice": None, "tools": None}),
        ("bailian", {"reasoning": 99}, {"enable_thinking": True, "thinking_budget": 99}),
        ("openrouter", {"reasoning": "high"}, {"reasoning": {"effort": "high"}}),
        ("anthropic", {"reasoning": "high"}, {"output_config": {"effort": "high"}}),
        ("anthropic", {"reasoning": 40_000}, {"max_tokens": 48_192}),
        ("minimax", {"reasoning": "low"}, {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
    ],
)
def test_settings_take_each_vendors_form(preset, options, expected):
    body = build(preset, Request([HI], tools=[ADD]), **options)
    assert {name: body.get(name) for name in expected} == expected


def test_a_forced_tool_does_not_loop_for_ever():
    assert "tool_choice" not in build("openai", after(turn_of("openai")), tool_choice="required")


def test_structured_output_where_schemas_are_not_enforced():
    body = build("deepseek", Request([HI], output=OUTPUT))
    assert body["response_format"] == {"type": "json_object"}
    assert '"total"' in body["messages"][0]["content"]


def test_strict_schemas():
    schema = strict_schema(OUTPUT.schema)
    assert schema["required"] == ["total", "inner"]
    assert schema["$defs"]["Inner"]["additionalProperties"] is False
    assert schema["properties"]["total"]["description"] == '{"minimum": 0}'
    for open_ended in (dict[str, int], list[int], tuple[int, str]):
        assert strict_schema(TypeAdapter(open_ended).json_schema()) is None


def test_files_that_a_vendor_does_not_take():
    notes = Media("text/csv", b64encode(b"a,b").decode(), name="n.csv")
    assert build("deepseek", Request([UserMessage([notes])]))["messages"][0]["content"].endswith(
        "a,b"
    )
    messages = [UserMessage([PDF])]
    with pytest.raises(ModelError, match="application/pdf"):
        build("deepseek", Request(messages))
    body = build("deepseek", Request([*messages, AssistantMessage("ok"), HI]))
    assert "left out" in body["messages"][0]["content"]


def test_dashscope_picks_its_service():
    def route(content, **options):
        settings = settings_for("dashscope-native", **options)
        path, body = dashscope.build(Request([UserMessage(content)]), settings)
        assert body["parameters"] == {"result_format": "message", "incremental_output": True}
        return "multimodal" in path, body["input"]["messages"][0]["content"]

    assert route("hi") == (False, "hi")
    assert route("hi", model="qwen3-vl-plus") == (True, [{"text": "hi"}])
    assert route([IMAGE]) == (True, [{"image": "data:image/png;base64,AAAA"}])
    assert route("hi", base_url="/multimodal-generation/generation") == (False, [{"text": "hi"}])
