"""The planner and `output=`."""

import itertools
import json
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, Field

from runcast import Agent, ModelError, ScriptedModel, calculator, knowledge_search, tool
from runcast import events as ev
from runcast.errors import RunError
from runcast.messages import Usage
from runcast.models import Reply, call


def plan(*actions):
    steps = [{"action": action, "reason": "why"} for action in actions]
    return json.dumps({"steps": steps, "summary": "So."})


async def test_plan_search_calculate_answer(runner, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "prices.md").write_text("# Prices\nThe monthly fee is 49 euros.")

    def multiply(request):
        fee = request.messages[-1].output.partition("fee is ")[2].split()[0]
        return call("calculator", expression=f"{fee}*12")

    model = ScriptedModel(
        [plan("knowledge_search", "calculator"), Reply(usage=Usage(7, 3))],
        call("knowledge_search", query="What is the monthly fee?"),
        multiply,
        lambda request: f"A year costs {request.messages[-1].output} euros.",
    )
    agent = Agent(model, tools=[knowledge_search(tmp_path / "docs"), calculator], plan=True)
    seen = []
    async with runner(agent).stream("What does a year cost?") as stream:
        async for event in stream:
            match event:
                case ev.Activity(kind=name) | ev.ToolFinished(step=ev.ToolMessage(name=name)):
                    seen.append(name)
                case ev.TextDelta() | ev.RunEnded():
                    seen.append(type(event))
    order = [kind for kind, _ in itertools.groupby(seen)]
    assert order == ["plan", "knowledge_search", "calculator", ev.TextDelta, ev.RunEnded]
    assert (stream.result.text, stream.result.usage) == ("A year costs 588 euros.", Usage(7, 3))
    assert "2. calculator: why" in model.requests[1].instructions
    assert model.requests[0].tools == [] and "knowledge_search" in str(model.requests[0].output)


async def test_a_plan_keeps_five_steps_over_real_tools():
    model = ScriptedModel(plan("teleport", *["calculator"] * 9), "done")
    result = await Agent(model, tools=[calculator], plan=True).run("q")
    assert [(s["step"], s["action"]) for s in result.plan["steps"]] == [
        (number, "calculator") for number in range(1, 6)
    ]


@pytest.mark.parametrize(
    "turn",
    ["Sure!", "", "[]", plan(), plan("teleport"), ModelError("no"), call("x"), ["x"] * 10_002],
    ids=lambda turn: str(turn)[:20],
)
async def test_the_run_goes_on_without_an_unusable_plan(turn):
    model = ScriptedModel(turn, "done")
    result = await Agent(model, instructions="Hi.", tools=[calculator], plan=True).run("q")
    assert (result.plan, result.text, model.requests[1].instructions) == (None, "done", "Hi.")


async def test_a_new_question_is_planned_and_a_decision_is_not():
    model = ScriptedModel(plan("calculator"), call("calculator", expression="1"), repeat=True)
    agent = Agent(model, tools=[tool(calculator, approval=True)], plan=True)
    paused = await agent.run("q", history=(await agent.run("first")).messages)
    assert paused.plan and paused.status == "paused"
    resumed = await agent.run(history=paused.messages, decisions={paused.approvals[0].id: True})
    assert resumed.plan is None and model.requests[4].output is None


class Invoice(BaseModel):
    total: int = Field(ge=0)


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (Invoice, '{"total": 3}', Invoice(total=3)),
        (Invoice, '```json\n{"total": 3}\n```\n', Invoice(total=3)),
        (Point, '{"x": 1}', Point(1)),
        (list[Point], '{"value": [{"x": 1}]}', [Point(1)]),
        (bool, '{"value": false}', False),
        (Point | None, '{"value": null}', None),
    ],
)
async def test_output_types(runner, kind, text, value):
    model = ScriptedModel(call("calculator", expression="1"), text)
    result = await runner(Agent(model, tools=[calculator], output=kind)).run("q")
    assert result.output == value and model.requests[0].output.schema["type"] == "object"


async def test_invalid_output_is_retried_with_the_reason():
    model = ScriptedModel('{"total": -1}', '{"total": 1}')
    result = await Agent(model, output=Invoice).run("q")
    assert result.output.total == 1
    assert "total: Input should be greater" in model.requests[1].messages[-1].text
    assert [m.text for m in result.messages if m.role == "user"] == ["q"]


@pytest.mark.parametrize(("turn", "calls"), [("no", 3), (['{"tot', Reply("length")], 1)])
async def test_retries_are_bounded(turn, calls):
    model = ScriptedModel(turn, repeat=True)
    with pytest.raises(RunError) as caught:
        await Agent(model, output=Invoice).run("q")
    assert (caught.value.code, len(model.requests)) == ("invalid_output", calls)
