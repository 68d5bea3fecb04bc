"""The chat API over real sockets."""

import asyncio
import json
import re

import pytest

from runcast import Agent, calculator, events, tool
from runcast.errors import ModelError
from runcast.messages import Usage
from runcast.models import ScriptedModel, call
from runcast.models.base import Reply, Thought
from runcast.server.chat import actions
from tests.support.agui import transcript
from tests.support.chat import Chat, data_of, of_the_run, tokens
from tests.support.servers import until
from tests.support.upstream import words

PLAN = {"steps": [{"action": "calculator", "reason": "Multiply."}], "summary": "One product."}
TURNS = [
    json.dumps(PLAN),
    [Thought("Hm"), Thought("m."), "Let me ", "see.", call("calculator", expression="6*7")],
    ["It is", " ", "\n", "42 👋", Reply("stop", Usage(7, 3))],
]


def planning_agent():
    return Agent(ScriptedModel(*TURNS, repeat=True), tools=[calculator], plan=True)


@pytest.fixture
async def chat(serve, upstream):
    return Chat.of(await serve(Agent(upstream.model(retries=0), tools=[calculator])))


@pytest.fixture
def refunds():
    return []


@pytest.fixture
async def billing(serve, refunds):
    """A server whose second agent asks for two refunds, which need approval."""

    @tool(approval=True)
    def refund(order: str) -> str:
        refunds.append(order)
        return f"refunded {order}"

    model = ScriptedModel([call("refund", order="a"), call("refund", order="b")], "Settled.")
    agents = {"default": Agent(ScriptedModel()), "billing": Agent(model, tools=[refund])}
    return Chat.of(await serve(agents))


async def test_a_stream_has_plan_thinking_step_tokens_and_done(serve):
    frames = await Chat.of(await serve(planning_agent())).stream("6*7?", streamId="r")
    assert [frame["event"] for frame in frames] == [
        *("connected", "plan", "thinking", "thinking", "token", "token", "step"),
        *("token", "token", "token", "token", "token", "done"),
    ]
    assert frames[0]["data"] == {"sessionId": "s", "streamId": "r"}
    assert frames[1]["data"]["steps"] == [{"step": 1, **PLAN["steps"][0]}]
    assert all(re.fullmatch(r"[\d-]{10}T[\d:]{8}\.\d{3}Z", f["timestamp"]) for f in frames)
    [step], [done] = data_of(frames, "step"), data_of(frames, "done")
    assert step == {
        "stepNumber": 1,
        "toolName": "calculator",
        "toolInput": '{"expression": "6*7"}',
        "toolOutput": "42",
        "durationMs": step["durationMs"],
        "status": "ok",
    }
    assert done == {
        "sessionId": "s",
        "answer": "Let me see.\n\nIt is \n42 👋",
        "durationMs": done["durationMs"],
        "model": "scripted",
        "steps": [step],
        "planSummary": "One product.",
        "totalSteps": 1,
        "status": "completed",
        "finishReason": "stop",
        "usage": {"inputTokens": 7, "outputTokens": 3, "totalTokens": 10},
    }
    text = ""
    for token in data_of(frames, "token"):
        text += token["content"]
        assert token["accumulatedLength"] == len(text)
    assert text == done["answer"]


async def test_a_streamed_turn_and_a_synchronous_turn_store_the_same_history(serve):
    chat = Chat.of(await serve(planning_agent()))
    streamed = (await chat.stream("6*7?", "one"))[-1]["data"]
    answered = await chat.ask("6*7?", "two")

    def without_ids_or_times(value):
        pattern = r"(call_)?[0-9a-f]{20}|(?<=duration_ms=)\d+|(?<=durationMs': )\d+|'(one|two)'"
        return re.sub(pattern, "", repr(value))

    assert without_ids_or_times(streamed) == without_ids_or_times(answered)
    one, two = [await chat.app.host.threads.get(name) for name in ("one", "two")]
    assert len(one.messages) == 5
    assert without_ids_or_times((one.messages, one.outcomes)) == without_ids_or_times(
        (two.messages, two.outcomes)
    )
    question, answer = (await chat.history("two"))["messages"]
    assert question == {"role": "user", "id": question["id"], "content": "6*7?"}
    assert answer.items() >= {**answered, "role": "assistant", "thinking": "Hmm."}.items()
    assert answer["plan"]["summary"] == "One product."


async def test_connected_comes_before_the_model_answers_and_heartbeats_fill_the_wait(serve):
    release = asyncio.Event()

    async def late(request):
        await release.wait()
        return "Here."

    chat = Chat.of(await serve(Agent(ScriptedModel(late)), heartbeat=0.02))
    async with chat.open("hi") as reader:
        beat = await reader.until("heartbeat", 2)
        release.set()
        frames = await reader.rest()
    assert beat["data"] == {} and "id" not in beat
    assert [f["seq"] for f in frames] == sorted(f["seq"] for f in frames)
    assert tokens(frames) == "Here."


async def test_a_missing_session_is_generated(chat):
    first, second = await chat.ask("one", None), await chat.ask("two", None)
    assert first["sessionId"] != second["sessionId"]
    assert await chat.said(first["sessionId"]) == ["one", "echo: one"]


async def test_ids_are_any_text(chat):
    session, run = '会话/"%d', "流 %b\u2028:1"
    async with chat.open("tokens 3 every 0", session, streamId=run) as reader:
        cursor = (await reader.until("token"))["id"]
    async with chat.resume(cursor, session) as reader:
        assert tokens(await reader.rest()) == "w1 w2 "
        assert reader.frames[0]["data"] == {"sessionId": session, "streamId": run}


async def test_an_unknown_session_is_empty(chat):
    assert await chat.history() == {
        "sessionId": "s",
        "agentId": "default",
        "running": False,
        "streamId": None,
        "approvals": [],
        "messages": [],
    }
    await chat.call("GET", chat.at("s", "stream"), 204)
    assert not await chat.stop()


async def test_stop_keeps_the_partial_answer(chat, upstream):
    aborted = upstream.stats()["aborted"]
    async with chat.open("stall after 2", streamId="r") as reader:
        await reader.until("token", 2)
        live = await chat.history()
        assert (live["running"], live["streamId"], len(live["messages"])) == (True, "r", 1)
        assert (await chat.ask("more", status=409))["code"] == "THREAD_RUNNING"
        assert not await chat.stop(streamId="older")
        assert await chat.stop(streamId="r")
        done = (await reader.rest())[-1]["data"]
    assert (done["status"], done["reason"], done["answer"]) == ("stopped", "user", words(2))
    assert "usage" not in done
    assert (await chat.history())["messages"][1].items() >= done.items()
    await until(lambda: upstream.stats()["aborted"] == aborted + 1)


async def test_a_later_run_that_says_nothing_leaves_a_cut_off_answer_marked(chat):
    async with chat.open("stall after 2") as reader:
        await reader.until("token", 2)
        await chat.stop()
    stopped = (await chat.history())["messages"]
    assert stopped[-1]["status"] == "stopped"
    await chat.agui.run("s", resume=[{"interruptId": "old", "status": "resolved"}])
    await chat.app.host.publish("s", [events.Custom("ping", 1)])
    assert (await chat.history())["messages"] == stopped


async def test_the_same_stream_id_never_asks_the_model_twice(chat, upstream):
    before = upstream.stats()["requests"]
    async with chat.open("tokens 20 every 5", streamId="r") as reader:
        await reader.until("token")
    assert (await chat.ask("tokens 20 every 5", streamId="r"))["answer"] == words(20)
    assert tokens(await chat.stream("tokens 20 every 5", streamId="r")) == words(20)
    assert upstream.stats()["requests"] == before + 1
    assert await chat.said() == ["tokens 20 every 5", words(20)]


async def test_the_same_message_id_retries_a_failed_turn(serve):
    model = ScriptedModel("First.", ModelError("Down."), "Second.", "Edited.")
    chat = Chat.of(await serve(Agent(model)))
    await chat.ask("one")
    error = await chat.ask("two", status=502, messageId="m")
    failed = (await chat.history())["messages"][-1]
    assert (failed["status"], failed["error"], failed["answer"]) == ("failed", error, "")
    await chat.ask("two", messageId="m")
    assert await chat.said() == ["one", "First.", "two", "Second."]
    await chat.ask("three", messageId="m")
    messages = (await chat.history())["messages"]
    assert await chat.said() == ["one", "First.", "three", "Edited."]
    assert [m["model"] for m in messages[1::2]] == ["scripted", "scripted"]


@pytest.mark.parametrize("route", ["", "/stream"])
async def test_a_disconnect_stops_the_run_unless_told_to_continue(chat, route, monkeypatch):
    monkeypatch.setattr(actions, "RETURN_SECONDS", 0.05)
    for session in ("continue", "stop"):
        body = {"message": "stall after 1", "sessionId": session, "onDisconnect": session}
        request = asyncio.create_task(chat.call("POST", chat.url + route, json=body))
        await until(lambda: any(run.thread.id == session for run in chat.app.host.runs()))  # noqa: B023
        request.cancel()
        await asyncio.gather(request, return_exceptions=True)
    await until(lambda: len(chat.app.host.runs()) == 1)
    assert (await chat.history("stop"))["messages"][-1]["reason"] == "orphan"
    assert (await chat.history("continue"))["running"]


async def test_approvals_continue_with_the_agent_that_asked(billing, refunds):
    paused = await billing.ask("Refund both.", agentId="billing")
    first, second = paused["approvals"]
    assert (paused["status"], refunds) == ("paused", [])
    assert first == {"id": first["id"], "toolName": "refund", "toolInput": '{"order": "a"}'}
    assert (await billing.history())["approvals"] == [first, second]

    edited = {"id": first["id"], "approved": True, "arguments": {"order": "c"}}
    half = await billing.decide(edited, streamId="r")
    assert (half["approvals"], half["steps"][0]["toolOutput"]) == ([second], "refunded c")
    assert await billing.decide(edited, streamId="r") == half
    assert first["id"] in (await billing.decide(edited, status=400))["message"]

    body = {"decisions": [{"id": second["id"], "approved": False, "reason": "Too late."}]}
    url, accept = billing.at("s", "approvals"), {"Accept": "text/event-stream"}
    async with billing.reading("POST", url, json=body, headers=accept) as reader:
        frames = await reader.rest()
    [denied] = data_of(frames, "step")
    assert denied["status"] == "denied" and "Too late." in denied["error"]
    assert (tokens(frames), refunds) == ("Settled.", ["c"])
    history = await billing.history()
    assert [m.get("status") for m in history["messages"]] == [None, "paused", "paused", "completed"]
    assert len({message["id"] for message in history["messages"]}) == 4
    assert (history["approvals"], history["agentId"]) == ([], "billing")


async def test_bad_decisions_run_nothing(billing, refunds):
    call_id = (await billing.ask("Refund both.", agentId="billing"))["approvals"][0]["id"]
    good = {"id": call_id, "approved": True}
    for decisions in ([], [good, good], [{**good, "approved": "yes"}], [good, {**good, "id": "x"}]):
        assert (await billing.decide(*decisions, status=400))["code"] == "INVALID_REQUEST"
    await billing.decide(good, session="other", status=400)
    assert refunds == []


async def test_a_session_stays_with_its_agent(billing):
    await billing.ask("Refund both.", agentId="billing")
    done = await billing.ask("Never mind.")
    assert ([s["status"] for s in done["steps"]], done["answer"]) == (["denied"] * 2, "Settled.")


async def test_one_thread_through_ag_ui_and_the_chat_api(chat):
    await chat.agui.run("s", "one")
    await chat.ask("two")
    assert await chat.said() == ["one", "echo: one", "two", "echo: two"]
    assert [text for _, text in transcript(await chat.agui.connect("s"))] == await chat.said()
    async with chat.agui.open("run", "s", "stall after 2"), chat.resume() as reader:
        await reader.until("token", 2)
        assert await chat.stop()
        assert of_the_run(await reader.rest())[-1]["data"]["answer"] == words(2)
