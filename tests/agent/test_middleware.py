import logging
import re
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runcast import Agent, Host, Middleware, Model, ModelError, ScriptedModel, ToolError, calculator
from runcast.agent.middleware import FinalAnswerOnly, Logging, Redact, Timing
from runcast.models import Reply, call
from tests.models.support import DIALECTS, TOOL_TURNS, Provider, response, sse


def agent_with(*middleware):
    model = ScriptedModel(["Let me see.", call("calculator", expression="6*7")], "It is 42.")
    return Agent(model, tools=[calculator], middleware=middleware)


@pytest.mark.parametrize("blocking", [False, True])
async def test_the_first_is_outermost(blocking):
    trace = []

    class Trace(Middleware):
        def __init__(self, name):
            self.name = name

        async def call_model(self, call, next):
            trace.append(self.name)
            answer = await next(call)
            trace.append(self.name.upper())
            return answer

        call_tool = call_model

    agent = agent_with(Trace("a"), Trace("b"))
    result = agent.run_sync("q") if blocking else await agent.run("q")
    assert ("".join(trace), result.steps[0].output) == ("abBA" * 3, "42")


async def test_middleware_can_fall_back_answer_and_refuse():
    class Policy(Middleware):
        async def call_model(self, call, next):
            if len(call.request.messages) > 1:
                await call.emit([call.request.messages[-1].output])
                return Reply()
            try:
                return await next(call)
            except ModelError:
                call.model = agent_with().model
                return await next(call)

        async def call_tool(self, call, next):
            raise ToolError(f"Not for {call.context.user}.")

    agent = Agent(ScriptedModel(ModelError("down")), tools=[calculator], middleware=[Policy()])
    assert (await agent.run("q", user="eve")).text == "Not for eve."


async def test_logging_and_timing(caplog):
    caplog.set_level(logging.INFO, "runcast")
    timed = []
    await agent_with(Logging(), Timing(lambda *report: timed.append(report[:2]))).run("secret")
    assert timed == [("model", "scripted"), ("tool", "calculator"), ("model", "scripted")]
    assert [m.partition(":")[0] for m in caplog.messages] == [" ".join(t) for t in timed]
    assert "secret" not in caplog.text and "6*7" not in caplog.text


async def test_transforms_compose():
    async with agent_with(FinalAnswerOnly(), Redact(r"\d+", "#")).stream("q") as stream:
        assert "".join([piece async for piece in stream.text()]) == "It is #."
    assert stream.result.messages[1].text == ""


async def test_a_stop_drops_held_text():
    model = ScriptedModel(["The key: ", "sk-12", ModelError("cut")])
    with pytest.raises(ModelError) as caught:
        await Agent(model, middleware=[Redact(r"sk-\d{4}", longest=7)]).run("q")
    assert caught.value.result.text == "The key"


@pytest.mark.parametrize("middleware", [Redact("Adding"), FinalAnswerOnly()], ids=type)
@pytest.mark.parametrize("preset", DIALECTS)
async def test_removed_text_is_neither_sent_nor_stored(preset, middleware, store_path):
    provider = await Provider().start()
    provider.answers = [response(sse(*TOOL_TURNS[preset])), response({}, 400)]
    model = Model(f"{preset}:m", base_url=provider.url, api_key="none")
    events = []
    async with Host(Agent(model, middleware=[middleware]), store=store_path) as host:
        with pytest.raises(ModelError):
            async with host.stream("q") as stream:
                async for event in stream:
                    events.append(event)
    await provider.stop()
    stored = b"".join(file.read_bytes() for file in store_path.parent.iterdir())
    for place in (msgspec.json.encode(events), stored, msgspec.json.encode(provider.requests[1])):
        assert b"add" in place and b"Adding" not in place


def redacted(redact, pieces):
    transform = redact.transform_text()
    return "".join(map(transform.feed, pieces)) + transform.finish(False)


PATTERNS = [
    *(r"ab", r"a{1,3}", r"aba|ab", r"\bab\b", r"(?<=b)a", r"a(?!b)", r"a(?=b1)", r"^a", r"b$"),
    *(r"(?m)^a|b$", r"a[^ ]?b", r"a\w+", r"1+( 1+)*", r"(?s)b.*", r"(?i)AB?"),
]


@settings(derandomize=True, max_examples=600, deadline=None)
@given(
    st.sampled_from(PATTERNS),
    st.sampled_from(["#", "", r"<\g<0>>"]),
    st.text("aab1 \n", min_size=10, max_size=60),
    st.lists(st.integers(0, 60)),
)
def test_redact_equals_re_sub_at_any_split(pattern, replacement, text, cuts):
    redact, expected = Redact(pattern, replacement, longest=4), re.sub(pattern, replacement, text)
    pieces = [text[start:end] for start, end in pairwise([0, *sorted(cuts), 60])]
    assert redacted(redact, pieces) == redacted(redact, text) == expected


def test_a_very_long_match_is_removed_whole():
    assert redacted(Redact(r"sk-\w+"), ["a sk-", *"x" * 200_000, " b"]) == "a [redacted] b"


def test_empty_matches_are_ignored():
    assert redacted(Redact(r"\d*", "#", longest=2), "a12b") == "a#b"
