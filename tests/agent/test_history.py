"""What reaches the model: the input, the window and the repair."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runcast import Agent, Media, ScriptedModel, dump_messages, load_messages
from runcast.agent.history import repair, window
from runcast.agent.middleware import Logging
from runcast.errors import ConfigError, InvalidRequest
from runcast.messages import (
    ActivityMessage,
    AssistantMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from runcast.models import Request
from tests.agent.validity import check_everywhere

texts, ids = st.sampled_from(["", " \n", "words"]), st.sampled_from(["", "a", "b", "a_2"])
calls = st.builds(ToolCall, ids, st.just("f"), st.sampled_from(["", '{"a', "[]", '{"a":1}']))
histories = st.lists(
    st.builds(UserMessage, texts)
    | st.builds(AssistantMessage, texts, texts, st.lists(calls, max_size=3), partial=st.booleans())
    | st.builds(ToolMessage, ids, texts)
    | st.builds(SystemMessage, texts)
    | st.builds(ActivityMessage, st.just("plan"), st.just({})),
    max_size=10,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(histories, st.none() | st.integers(1, 6))
def test_any_history_makes_a_valid_request_and_is_left_alone(history, size):
    before = copy.deepcopy(history)
    check_everywhere(Request(repair(window(history, size))))
    assert history == before == load_messages(dump_messages(history))


def test_the_check_refuses_what_was_not_repaired():
    turn = AssistantMessage(tool_calls=[ToolCall("a", "f", "{}")])
    with pytest.raises(AssertionError):
        check_everywhere(Request([UserMessage("q"), turn, UserMessage("q")]))


@pytest.mark.parametrize("size", range(1, 15))
async def test_the_window_holds_whole_exchanges(size):
    history = []
    for n in "abc":
        turn = AssistantMessage(tool_calls=[ToolCall(n, "f", "{}")])
        history += [UserMessage(n), turn, ToolMessage(n, "1", name="f"), AssistantMessage("ok")]
    model = ScriptedModel("done")
    result = await Agent(model, window=size).run("q", history=[SystemMessage("Rule."), *history])
    kept = min((size - 1) // 4 * 4, 12)
    assert model.requests[0].messages[:-1] == history[12 - kept :]
    assert model.requests[0].instructions == "Rule." and len(result.messages) == 15


async def test_instructions_can_depend_on_the_user():
    async def instructions(context):
        return f"You help {context.user} at {context.deps}."

    model = ScriptedModel("done")
    await Agent(model, instructions=instructions, deps="Acme").run("q", user="ada")
    assert model.requests[0].instructions == "You help ada at Acme."


async def test_prompts(runner):
    image, source = Media("image/png", "AAAA"), runner(Agent(ScriptedModel("ok", repeat=True)))
    assert (await source.run(["What?", image])).messages[0].content == ["What?", image]
    assert (await source.run("a\udc80")).messages[0].content == "a\ufffd"
    for prompt in (None, "", [" "], []):
        with pytest.raises(InvalidRequest):
            source.stream(prompt)
    for mistake, cause in [
        ({"prompt": [{"role": "user"}]}, "A prompt is"),
        ({"history": [{"role": "user"}]}, "load_messages"),
        ({"prompt": "q", "thread": "t"}, "thread_id"),
    ]:
        with pytest.raises(TypeError, match=cause):
            source.stream(**mistake)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("max_steps", None), ("max_steps", 0), ("window", 1.5), ("timeout", float("nan"))],
        *[("instructions", ["a"]), ("middleware", [Logging]), ("output", Agent)],
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(ConfigError, match=name):
        Agent(ScriptedModel(), **{name: value})
