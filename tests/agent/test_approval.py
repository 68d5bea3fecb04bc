import pytest

from runcast import Agent, Decision, Host, ScriptedModel, dump_messages, load_messages, tool
from runcast.errors import InvalidRequest
from runcast.messages import ToolCall


class Conversation:
    """Refunds over 10 need approval. The first turn asks for three: 5, 20 and 30."""

    def __init__(self, runner, approval=lambda arguments: arguments["amount"] > 10):
        @tool(approval=approval)
        def refund(amount: int):
            self.paid.append(amount)

        calls = [ToolCall(f"c{n}", "refund", f'{{"amount": {n}}}') for n in (5, 20, 30)]
        self.model = ScriptedModel(calls, "done", "more")
        self.source = runner(Agent(self.model, tools=[refund]))
        self.paid, self.saved = [], "[]"

    async def run(self, prompt=None, **decisions):
        hosted = isinstance(self.source, Host)
        memory = {"thread_id": "t"} if hosted else {"history": load_messages(self.saved)}
        result = await self.source.run(prompt, decisions=decisions, **memory)
        self.saved = dump_messages(result.messages)
        assert load_messages(self.saved) == result.messages
        return result


@pytest.fixture
async def paused(runner):
    conversation = Conversation(runner)
    result = await conversation.run("q")
    assert (result.status, [call.id for call in result.approvals]) == ("paused", ["c20", "c30"])
    assert conversation.paid == [5]
    return conversation


async def test_approve_and_deny_together(paused):
    result = await paused.run(c20=True, c30=Decision(False, reason="Too much."))
    assert (result.status, result.text, paused.paid) == ("completed", "done", [5, 20])
    assert paused.model.requests[1].messages[-1].output.endswith("declined this call. Too much.")


async def test_one_at_a_time(paused):
    result = await paused.run(c30=True)
    assert (result.status, [call.id for call in result.approvals]) == ("paused", ["c20"])
    with pytest.raises(InvalidRequest, match="c30"):
        await paused.run(c30=True)
    assert (await paused.run(c20=True)).text == "done" and paused.paid == [5, 30, 20]


async def test_edited_arguments_are_validated_and_shown_to_the_model(paused):
    edits = {"c20": Decision(True, {"amount": 15}), "c30": Decision(True, {"amount": "all"})}
    result = await paused.run(**edits)
    assert {step.call_id: step.status for step in result.steps} == {"c20": "ok", "c30": "error"}
    assert paused.paid == [5, 15]
    assert paused.model.requests[1].messages[1].tool_calls[1].arguments == '{"amount":15}'


@pytest.mark.parametrize("answer", [1, "true", "false", None, {"approved": True}])
async def test_only_true_approves(paused, answer):
    result = await paused.run(c20=answer, c30=Decision(answer))
    assert [step.status for step in result.steps] == ["denied"] * 2 and paused.paid == [5]


async def test_a_new_message_declines(paused):
    assert (await paused.run("Never mind")).text == "done"
    sent = paused.model.requests[1].messages
    assert [m.status for m in sent[2:5]] == ["ok", "denied", "denied"]
    assert sent[5].text == "Never mind"
    with pytest.raises(InvalidRequest):
        await paused.run(c20=True)
    assert paused.paid == [5]


async def test_a_predicate_that_fails_runs_nothing(runner):
    async def broken(arguments):
        raise KeyError

    conversation = Conversation(runner, broken)
    assert {step.status for step in (await conversation.run("q")).steps} == {"error"}
    assert conversation.paid == []


@pytest.mark.parametrize("text", ["", "{}", '[{"role": "robot"}]', b"\xff"])
def test_a_bad_dump_is_refused(text):
    with pytest.raises(InvalidRequest, match="not a dumped history"):
        load_messages(text)
