"""The default local model, downloaded from Hugging Face if it is not cached yet."""

import asyncio
from dataclasses import dataclass

import pytest

from runcast import Agent, ModelError, calculator, knowledge_search
from runcast.models.local import LocalModel

pytest.importorskip("xllamacpp")
pytestmark = pytest.mark.timeout(900)

INSTRUCTIONS = "You are a helpful assistant."


@pytest.fixture(scope="module")
def model():
    model = LocalModel(temperature=0, max_tokens=100)
    yield model
    model.close()


@pytest.fixture
def agent(model):
    return Agent(model, instructions=INSTRUCTIONS, tools=[calculator])


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("What is 127 times 43?", "5461"),
        ("What's 9876 divided by 12?", "823"),
        ("Subtract 389 from 1200", "811"),
        ("what is 15% of 80", "12"),
        ("What is the square root of 1764?", "42"),
    ],
)
async def test_arithmetic_goes_through_the_calculator(agent, question, answer):
    result = await agent.run(question)
    assert [(step.name, step.output) for step in result.steps] == [("calculator", answer)]
    assert answer in result.text


@pytest.mark.parametrize("prompt", ["Hello", "Tell me a short story", "Why is the sky blue?"])
async def test_anything_else_streams_as_plain_text(agent, prompt):
    async with agent.stream(prompt) as stream:
        pieces = [piece async for piece in stream.text()]
    result = stream.result
    assert result.steps == []
    assert len(pieces) > 1
    assert "<tool" not in result.text


async def test_the_calculator_is_still_used_after_small_talk(agent):
    greeting = await agent.run("Hello")
    result = await agent.run("What is 127 times 43?", history=greeting.messages)
    assert [step.output for step in result.steps] == ["5461"]


async def test_answers_run_side_by_side(agent):
    results = await asyncio.gather(*(agent.run(f"What is {n} times 43?") for n in range(120, 126)))
    assert [r.steps[0].output for r in results] == [str(n * 43) for n in range(120, 126)]


async def test_a_question_about_the_documents_is_searched(model, tmp_path):
    (tmp_path / "prices.md").write_text("# Pricing\n\nThe monthly fee is $49.")
    agent = Agent(model, instructions=INSTRUCTIONS, tools=[calculator, knowledge_search(tmp_path)])
    greeting = await agent.run("Hello")
    assert greeting.steps == []
    for history in ([], greeting.messages):
        result = await agent.run("What is the monthly fee?", history=history)
        assert [step.name for step in result.steps] == ["knowledge_search"]
        assert "49" in result.text


async def test_an_application_s_own_tool_is_called(model):
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        return f"Rain in {city}"

    result = await Agent(model, tools=[get_weather]).run("What's the weather in Paris?")
    assert [step.output for step in result.steps] == ["Rain in Paris"]


async def test_structured_output(model):
    @dataclass
    class City:
        name: str
        country: str

    result = await Agent(model, output=City).run("The capital of France, with its country")
    assert result.output == City("Paris", "France")


async def test_a_prompt_past_the_context_is_an_overflow(agent):
    with pytest.raises(ModelError) as caught:
        await agent.run("word " * 9000)
    assert caught.value.kind == "overflow"
