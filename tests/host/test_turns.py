"""Who gets the next turn of a thread."""

from runcast import Agent, Host, RunInput, ScriptedModel, tool
from runcast.messages import ToolMessage, UserMessage
from runcast.models import ToolSpec, call


async def test_publishing_leaves_a_thread_with_its_agent(store_path):
    refunds = []

    @tool(approval=True)
    def refund(order: str) -> None:
        refunds.append(order)

    agents = {
        "default": Agent(ScriptedModel("The wrong agent.")),
        "billing": Agent(ScriptedModel(call("refund", order="a"), "Done."), tools=[refund]),
    }
    async with Host(agents, store=store_path) as host:
        [waiting] = (await host.run("go", agent="billing", thread_id="t")).approvals
        await host.publish("t", "A reminder.")
        result = await host.run(thread_id="t", decisions={waiting.id: True})
    assert (result.text, refunds) == ("Done.", ["a"])


async def test_a_second_tabs_result_does_not_ask_the_model_again(store_path):
    model, paint = ScriptedModel(call("paint"), "Done."), ToolSpec("paint", "", {})

    async def send(message):
        reader = await host.start(RunInput(thread_id="t", messages=[message], client_tools=[paint]))
        while not reader.ended:
            last = (await reader.read())[-1]
        reader.release()
        return last

    async with Host(Agent(model), store=store_path) as host:
        [call_id] = (await send(UserMessage("go"))).outcome.client_calls
        assert (await send(ToolMessage(call_id, "red"))).answer == "Done."
        late = await send(ToolMessage(call_id, "blue"))
    assert (late.outcome.status, late.answer, len(model.requests)) == ("completed", "", 2)
