"""What a run's input carries to the agent: state, context, media and suggestions."""

import asyncio
import json

import pytest

from runcast import Agent, Context, Media, ScriptedModel
from runcast.models import Thought, call
from tests.support.agui import of_type, text_of, user
from tests.support.servers import until

SUGGEST = {
    "tools": [{"name": "copilotkitSuggest"}],
    "forwardedProps": {
        "toolChoice": {"type": "function", "function": {"name": "copilotkitSuggest"}}
    },
}


def add(item: str, context: Context) -> int:
    context.state.setdefault("items", []).append(item)
    return len(context.state["items"])


@pytest.mark.parametrize("cache", [4 << 20, 3])
async def test_state_reaches_tools_and_a_reload_replays_it_against_the_right_base(serve, cache):
    go_on = asyncio.Event()

    async def wait(request):
        await go_on.wait()
        return "Done."

    model = ScriptedModel(call("add", item="b"), wait, repeat=True)
    client = await serve(Agent(model, tools=[add]), replay_cache_bytes=cache)
    patch = [{"op": "add", "path": "/items/-", "value": "b"}]
    async with client.open("run", "t", "go", state={"items": ["a"]}) as reader:
        assert (await reader.until("STATE_DELTA"))["delta"] == patch
        async with client.open("connect", "t") as joined:
            assert (await joined.until("STATE_SNAPSHOT"))["snapshot"] == {"items": ["a"]}
            assert (await joined.until("STATE_DELTA"))["delta"] == patch
        go_on.set()
        await reader.rest()
    await client.run("t", "with no state, the thread's is used")
    [snapshot] = of_type(await client.connect("t"), "STATE_SNAPSHOT")
    assert snapshot["snapshot"] == {"items": ["a", "b", "b"]}


async def test_context_reaches_the_model_and_is_not_stored(serve):
    model = ScriptedModel("One.", "Two.")
    client = await serve(Agent(model))
    await client.run("t", "hi", context=[{"description": "The page", "value": "/cart"}])
    await client.run("t", "again")
    assert ["The page:\n/cart" in r.instructions for r in model.requests] == [True, False]


async def test_media_reach_the_model_and_come_back(serve):
    model = ScriptedModel("Seen.", "Again.")
    client = await serve(Agent(model))
    link = {"type": "url", "value": "http://127.0.0.1/a.pdf", "mimeType": "application/pdf"}
    parts = [
        {"type": "text", "text": "look"},
        {"type": "image", "source": {"type": "data", "value": "aGk=", "mimeType": "image/png"}},
        {"type": "document", "source": link, "metadata": {"filename": "a.pdf"}},
    ]
    old = {"type": "binary", "mimeType": "audio/wav", "url": "data:audio/wav;base64,aGk="}
    await client.run("t", user([*parts, old]))
    assert model.requests[0].messages[0].parts == [
        "look",
        Media("image/png", "aGk="),
        Media("application/pdf", url=link["value"], name="a.pdf"),
        Media("audio/wav", "aGk="),
    ]
    messages = of_type(await client.connect("t"), "MESSAGES_SNAPSHOT")[0]["messages"]
    assert messages[0]["content"][:3] == parts
    await client.run("t", *messages, "next")
    assert len(model.requests[1].messages) == 3


async def test_reasoning_and_the_plan_keep_their_ids_in_a_reload(serve):
    plan = json.dumps({"summary": "I will add.", "steps": [{"action": "add", "reason": "asked"}]})
    model = ScriptedModel(plan, [Thought("hmm"), "Done."])
    client = await serve(Agent(model, tools=[add], plan=True))
    events = await client.run("t", user("go", "u"))
    opening = ("ACTIVITY_SNAPSHOT", "REASONING_MESSAGE_START", "TEXT_MESSAGE_START")
    live = [event["messageId"] for event in events if event["type"] in opening]
    messages = of_type(await client.connect("t"), "MESSAGES_SNAPSHOT")[0]["messages"]
    assert [m["role"] for m in messages] == ["user", "activity", "reasoning", "assistant"]
    assert [m["id"] for m in messages] == ["u", *dict.fromkeys(live)]


async def test_a_client_from_before_1_0_gets_no_outcome_that_it_would_refuse(serve, upstream):
    client = await serve(Agent(upstream.model()))
    async with client.open("run", "t", "stall after 1", protocolVersion=None) as reader:
        await reader.until("TEXT_MESSAGE_CONTENT")
        await client.stop("t")
        assert "outcome" not in (await reader.rest())[-1]
    assert "outcome" not in (await client.connect("t", protocolVersion=None))[-1]


async def test_bad_input_is_a_400_that_names_its_cause(serve):
    client = await serve(Agent(ScriptedModel()))
    deep = json.loads("[" * 150 + "]" * 150)
    for fields, named in [
        ({"threadId": ""}, "thread id"),
        ({"runId": 1}, "runId"),
        ({"messages": [{"id": "m", "role": "robot"}]}, "role"),
        ({"messages": [user({"a": 1})]}, "content"),
        ({"messages": [user([{"type": "image"}])]}, "source"),
        ({"tools": [{"name": "a b"}]}, "tool's name"),
        ({"state": deep}, "nested"),
        ({"resume": [{"interruptId": "i", "status": "resolved", "payload": deep}]}, "nested"),
    ]:
        async with client.post("run", {**client.body("t", "hi"), **fields}) as response:
            assert (response.status, named in (await response.json())["message"]) == (400, True)
    assert await client.connect("t") == []


@pytest.mark.parametrize("route", ["suggest", "run"])
async def test_suggestions_are_forced_and_never_stored(serve, route):
    model = ScriptedModel(call("copilotkitSuggest", suggestions=[]))
    client = await serve(Agent(model, tools=[add]))
    async with client.open(route, "t", "suggest", **SUGGEST) as reader:
        assert (await reader.until("TOOL_CALL_START"))["toolCallName"] == "copilotkitSuggest"
        await reader.rest()
    [request] = model.requests
    assert [request.tool_choice] == [spec.name for spec in request.tools] == ["copilotkitSuggest"]
    assert await client.app.host.threads.page() == ([], None)


@pytest.mark.parametrize("ending", ["disconnect", "shutdown", "stop_all"])
async def test_a_suggestion_is_counted_and_cancelled(serve, upstream, ending):
    client = await serve(Agent(upstream.model()))
    host, aborted = client.app.host, upstream.stats()["aborted"]
    async with client.open("suggest", "t", "stall after 1", **SUGGEST) as reader:
        await reader.until("TEXT_MESSAGE_CONTENT")
        assert len(host.runs()) == 1
        if ending != "disconnect":
            await (host.drain() if ending == "shutdown" else host.stop_all())
            assert (await reader.rest())[-1]["outcome"] == {"type": "cancelled"}
    await until(lambda: not host.runs() and upstream.stats()["aborted"] == aborted + 1)


async def test_a_widgets_request_is_no_turn_of_the_chat(serve):
    client = await serve(Agent(ScriptedModel("Kept.")))
    question = user("hi")
    await client.run("t", question)
    events = await client.run("t", question, forwardedProps={"__proxiedMCPRequest": {}})
    assert "off" in events[-1]["result"]["error"] and not text_of(events)
    assert "Kept." in str(await client.connect("t"))
