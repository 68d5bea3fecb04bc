"""How calls run, fail and report."""

import asyncio
import threading

import pytest
from pydantic import BaseModel

from runcast import Agent, Context, ScriptedModel, ToolError, calculator, tool
from runcast import events as ev
from runcast.agent.calls import MAX_RESULT_BYTES
from runcast.errors import RunError
from runcast.messages import ToolCall
from runcast.models import Reply, call
from tests.support.servers import until


def add(a: int, b: int):
    return a + b


def agent_of(function, **options):
    return Agent(ScriptedModel(call("f"), "done"), tools=[tool(function, name="f", **options)])


async def test_calls_run_side_by_side_and_each_is_reported_at_once(runner):
    threads, reported = threading.Barrier(2), asyncio.Event()

    def meet():
        threads.wait(30)

    async def slow():
        await reported.wait()

    model = ScriptedModel([call("slow"), call("meet"), call("meet")], "done")
    async with runner(Agent(model, tools=[meet, slow])).stream("q") as stream:
        async for event in stream:
            if isinstance(event, ev.ToolFinished) and event.step.number == 2:
                reported.set()
    steps = [(step.number, step.name, step.status) for step in stream.result.steps]
    assert steps == [(1, "meet", "ok"), (2, "meet", "ok"), (3, "slow", "ok")]
    assert [m.name for m in model.requests[1].messages[2:]] == ["slow", "meet", "meet"]


async def test_the_model_can_correct_its_mistakes():
    bad = [call("sub"), call("add", a="x"), ToolCall("", "add", '{"a":'), ToolCall("", "add", "[]")]
    model = ScriptedModel(*bad, call("add", a=2, b=3), "5")
    result = await Agent(model, tools=[add]).run("q")
    assert [step.status for step in result.steps] == ["error"] * 4 + ["ok"]
    told = [request.messages[-1].output for request in model.requests[1:]]
    assert "The tools are: add" in told[0] and "b: Field required" in told[1]
    assert (told[4], result.steps[4].input) == ("5", '{"a": 2, "b": 3}')


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "kind", [ValueError, TimeoutError, StopIteration, SystemExit, asyncio.CancelledError]
)
async def test_an_unexpected_exception_goes_to_the_log_only(kind, is_async, caplog):
    def fail():
        raise kind("hunter2")

    async def fail_async():
        fail()

    result = await agent_of(fail_async if is_async else fail).run("q")
    assert (result.steps[0].output, result.text) == ("The tool failed.", "done")
    assert "hunter2" in caplog.text


async def test_a_tool_error_is_told():
    def refuse():
        raise ToolError("No such order.")

    [step] = (await agent_of(refuse).run("q")).steps
    assert (step.status, step.output) == ("error", "No such order.")


@pytest.mark.parametrize(
    ("value", "told"),
    [("x" * (MAX_RESULT_BYTES + 1), "past the limit"), (object(), "failed"), ("\udc80", "\\udc80")],
    ids=["huge", "no JSON", "half a pair"],
)
async def test_awkward_results(runner, value, told):
    assert told in (await runner(agent_of(lambda: value)).run("q")).steps[0].output


@pytest.mark.parametrize("cause", ["tool timeout", "stop"])
async def test_a_blocking_tool_sees_the_stop_flag(cause):
    entered, left = threading.Event(), threading.Event()

    def spin(context: Context):
        entered.set()
        while not context.stopped:
            left.wait(0.001)
        context.progress("too late")
        left.set()

    agent = agent_of(spin, timeout=1 if cause == "tool timeout" else None)
    async with agent.stream("q").queue() as events:
        await until((entered if cause == "stop" else left).is_set)
        seen = [events.get_nowait() for _ in range(events.qsize())]
    await until(left.is_set)
    assert not any(isinstance(event, ev.ToolProgress) for event in seen)


async def test_timeouts():
    result = await agent_of(asyncio.Event().wait, timeout=0.01).run("q")
    assert "timed out after 0.01 s" in result.steps[0].output and result.text == "done"
    with pytest.raises(RunError) as caught:
        await Agent(ScriptedModel("a b", delay=3600), timeout=0.01).run("q")
    assert caught.value.code == caught.value.result.error.code == "timeout"


async def test_the_context(runner):
    class Cart(BaseModel):
        items: list[str]

    def shop(context: Context):
        context.progress({"done": 1})
        context.state["items"].append("tea")
        return [context.user, context.thread_id, context.deps]

    cart, options = Cart(items=["jam"]), {"user": "ada", "thread_id": "t", "deps": "db"}
    async with runner(agent_of(shop)).stream("q", state=cart, **options) as stream:
        events = [event async for event in stream]
    [progress, changed, finished] = [
        e for e in events if isinstance(e, ev.ToolProgress | ev.StateChanged | ev.ToolFinished)
    ]
    assert (progress.data, finished.step.output) == ({"done": 1}, '["ada","t","db"]')
    assert changed.patch == [{"op": "add", "path": "/items/-", "value": "tea"}]
    assert (stream.result.state, cart.items) == ({"items": ["jam", "tea"]}, ["jam"])


async def test_max_steps():
    model = ScriptedModel(call("add", a=1, b=1), repeat=True)
    with pytest.raises(RunError) as caught:
        await Agent(model, tools=[add]).run("q")
    assert caught.value.code == "max_steps_exceeded"
    assert [step.status for step in caught.value.result.steps] == ["ok"] * 10 + ["stopped"]


async def test_the_calls_of_a_turn_that_was_cut_short_do_not_run():
    model = ScriptedModel(["Adding.", call("add", a=1, b=1), Reply("length")])
    result = await Agent(model, tools=[add]).run("q")
    assert (result.finish_reason, result.text) == ("length", "Adding.")
    assert result.steps[0].status == "stopped"


@pytest.mark.parametrize("answer", ["It is 2.", ""])
async def test_text_before_a_call_is_a_message_of_its_own(answer):
    model = ScriptedModel(["Let me see.", call("calculator", expression="1+1")], answer)
    async with Agent(model, tools=[calculator]).stream("q") as stream:
        streamed = "".join([piece async for piece in stream.text()])
    assert streamed == f"Let me see.\n\n{answer}".strip()
    assert (stream.result.messages[1].text, stream.result.text) == ("Let me see.", answer)


async def test_call_ids_that_a_server_reuses_are_kept_apart():
    model = ScriptedModel(*[ToolCall("0", "add", '{"a":1,"b":1}')] * 2, "done")
    assert len({step.call_id for step in (await Agent(model, tools=[add]).run("q")).steps}) == 2


async def test_a_blocking_tool_can_ask_another_agent():
    inner = Agent(ScriptedModel("inner"))
    assert agent_of(lambda: inner.run_sync("q").text).run_sync("q").steps[0].output == "inner"
