"""The AI SDK stream, read by the real `ai` package."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from runcast import Agent, calculator, tool
from runcast import events as ev
from runcast.errors import ModelError
from runcast.messages import Media, ToolCall, Usage
from runcast.models import ScriptedModel, call
from runcast.models.base import Reply, Thought
from tests.support.agui import transcript
from tests.support.chat import Chat
from tests.support.node import npm_install
from tests.support.servers import until
from tests.support.upstream import words

FOLDER = Path(__file__).parent / "ai_sdk"
THREAD = "会话/1"


@pytest.fixture(scope="module")
def installed():
    npm_install(FOLDER)


@pytest.fixture
async def site(installed, serve):
    pipe = asyncio.subprocess.PIPE
    node = await asyncio.create_subprocess_exec(
        "node", FOLDER / "client.mjs", stdin=pipe, stdout=pipe, limit=1 << 24
    )

    async def start(agent, **options):
        return Site(node, Chat.of(await serve(agent, **options)))

    yield start
    node.stdin.close()
    await node.wait()


class Site:
    def __init__(self, node, chat):
        self.node, self.chat = node, chat
        self.api = f"{chat.agui.url}/api/chat"
        self.thread = f"{self.api}/{quote(THREAD, safe='')}"

    async def command(self, **command):
        self.node.stdin.write(json.dumps(command).encode() + b"\n")
        return json.loads(await self.node.stdout.readline())

    async def open(self, **options):
        return Tab(self, await self.command(open={"api": self.api, "id": THREAD, **options}))

    async def stored(self):
        return (await self.chat.call("GET", f"{self.thread}/messages"))["messages"]

    async def reload(self, **options):
        return await self.open(messages=await self.stored(), **options)

    async def stop(self, **body):
        return (await self.chat.call("POST", f"{self.thread}/stop", json=body))["stopped"]

    async def turns(self):
        return [m.role for m in (await self.chat.app.host.threads.get(THREAD)).messages]


class Tab:
    def __init__(self, site, number):
        self.site, self.number = site, number

    async def do(self, method=None, argument=None, wait=True):
        command = {"tab": self.number, "method": method, "argument": argument, "wait": wait}
        return SimpleNamespace(**await self.site.command(**command))

    async def send(self, text, wait=True, **fields):
        return await self.do("sendMessage", {"text": text, **fields}, wait)

    async def until(self, condition):
        async def met():
            state = await self.do()
            assert state.error is None
            return condition(state) and state

        return await until(met)

    async def finished(self, count):
        return await self.until(lambda state: len(state.finishReasons) == count)


def texts(messages):
    return ["".join(p["text"] for p in m["parts"] if p["type"] == "text") for m in messages]


def tools(message):
    return [part for part in message["parts"] if part["type"].startswith("tool-")]


def shown(messages):
    """All that a page can draw. Only a stream names its run."""
    return [{**m, "metadata": {**m.get("metadata", {}), "runId": None}} for m in messages]


def refunding(*turns, runs, release=None):
    @tool(approval=True)
    async def refund(order: str) -> dict:
        runs.append(order)
        if release:
            await release.wait()
        return {"refunded": order}

    return Agent(ScriptedModel(*turns), tools=[refund])


async def test_send_with_a_plan_reasoning_and_tools(site):
    def weather(city: str) -> dict:
        return {"city": city, "degrees": 20}

    plan = '{"steps": [{"action": "weather", "reason": "Asked."}], "summary": "Look."}'
    turn = [Thought("Hm"), Thought("."), "Let me ", "see.", call("weather", city="北京")]
    model = ScriptedModel(plan, turn, ["It is ", "20.", Reply("stop", Usage(5, 2))], "", "Bye.")
    site = await site(Agent(model, tools=[weather], plan=True), heartbeat=0.001)
    tab = await site.open()
    state = await tab.send("Weather?")
    answer = state.messages[1]
    assert (state.status, state.finishReasons) == ("ready", ["stop"])
    assert [part["type"] for part in answer["parts"]] == [
        *("data-plan", "step-start", "reasoning", "text", "tool-weather", "step-start", "text")
    ]
    assert tools(answer)[0]["output"] == {"city": "北京", "degrees": 20}
    assert answer["metadata"]["usage"] == {"inputTokens": 5, "outputTokens": 2, "totalTokens": 7}
    state = await tab.send("Thanks.")
    assert shown(state.messages) == shown(await site.stored())
    sent = [message.role for message in model.requests[-1].messages]
    assert sent == ["user", "assistant", "tool", "assistant", "user"]


async def test_resume_after_a_reload_and_stop(site, upstream):
    site = await site(Agent(upstream.model()))
    first = await site.open()
    assert (await first.do("resumeStream")).messages == []
    await first.send("hi")
    await first.send("stall after 3", wait=False)
    await first.until(lambda state: texts(state.messages)[-1] == words(3))
    await first.do("stop")  # This only drops the connection.
    for tab in (first, reloaded := await site.reload()):
        await tab.do("resumeStream", wait=False)
        state = await tab.until(lambda state: state.status == "streaming")
    assert not await site.stop(runId="older")
    assert await site.stop(runId=state.messages[-1]["metadata"]["runId"])
    for state in (await first.finished(3), await reloaded.finished(1)):
        assert texts(state.messages) == ["hi", "echo: hi", "stall after 3", words(3)]
        assert state.finishReasons[-1] == "interrupted"
        assert shown(state.messages) == shown(await site.stored())


async def test_an_answer_that_ends_during_a_reload_is_replayed_on_request(site, upstream):
    site = await site(Agent(upstream.model()))
    async with site.chat.open("stall after 2", THREAD) as reader:
        await reader.until("token", 2)
        tab = await site.reload(query="?replay=true")
        await site.stop()
    state = await tab.do("resumeStream")
    assert texts(state.messages) == ["stall after 2", words(2)]
    assert shown(state.messages) == shown(await site.stored())


@pytest.mark.parametrize("reload", [False, True])
@pytest.mark.parametrize("last_only", [False, True])
async def test_approval_extends_the_same_message(site, reload, last_only):
    runs, calls = [], [call("refund", order="a"), call("refund", order="b")]
    site = await site(refunding(["One moment.", *calls], "Settled.", runs=runs))
    tab = await site.open(lastOnly=last_only)
    paused = (await tab.send("Refund both.")).messages[1]
    assert ([part["state"] for part in tools(paused)], runs) == (["approval-requested"] * 2, [])
    tab = await site.reload(lastOnly=last_only) if reload else tab
    for part, approved in zip(tools(paused), (True, False), strict=True):
        await tab.do("addToolApprovalResponse", {**part["approval"], "approved": approved})
    state = await tab.finished(1 if reload else 2)
    _, answer = state.messages
    assert (answer["id"], runs) == (paused["id"], ["a"])
    assert [part["state"] for part in tools(answer)] == ["output-available", "output-denied"]
    assert shown(state.messages) == shown(await site.stored())
    assert await site.turns() == ["user", "assistant", "tool", "tool", "assistant"]


async def test_a_reload_during_an_approved_call_rebuilds_the_whole_message(site):
    runs, release = [], asyncio.Event()
    turn = [Thought("Hm."), "Wait.", call("refund", order="a"), call("refund", order="b")]
    site = await site(refunding([*turn, call("absent")], "Settled.", runs=runs, release=release))
    first, second = (await site.chat.ask("Refund.", THREAD))["approvals"]
    decisions = {"id": first["id"], "approved": True}, {"id": second["id"], "approved": False}
    deciding = asyncio.create_task(site.chat.decide(*decisions, session=THREAD))
    await until(lambda: runs)
    tab = await site.reload()
    await tab.do("resumeStream", wait=False)
    running = ["approval-responded", "output-denied", "output-error"]
    await tab.until(lambda state: [p["state"] for p in tools(state.messages[1])] == running)
    release.set()
    await deciding
    state = await tab.finished(1)
    for part in tools(state.messages[1]):
        part.pop("rawInput", None)
    assert shown(state.messages) == shown(await site.stored())
    assert (texts(state.messages), state.toolCalls) == (["Refund.", "Wait.Settled."], [])


async def test_a_new_message_in_place_of_a_decision_denies_the_call(site):
    runs = []
    site = await site(refunding(call("refund", order="a"), "As you wish.", runs=runs))
    tab = await site.open()
    await tab.send("Refund.")
    state = await tab.send("Never mind.")
    assert (state.error, texts(state.messages)[-1], runs) == (None, "As you wish.", [])
    assert tools((await site.stored())[1])[0]["state"] == "output-denied"
    await site.reload()


async def test_a_tool_that_the_client_runs(site):
    model = ScriptedModel([call("locate"), call("calculator", expression="1+1")], "In Oslo.")
    site = await site(Agent(model, tools=[calculator]))
    tab = await site.open(body={"tools": {"locate": {"description": "Where the user is."}}})
    state = await tab.send("Where am I?")
    assert (state.toolCalls, state.finishReasons) == (["locate", "calculator"], ["tool-calls"])
    call_id = tools(state.messages[1])[0]["toolCallId"]
    await tab.do(
        "addToolOutput", {"tool": "locate", "toolCallId": call_id, "output": {"at": "Oslo"}}
    )
    state = await tab.finished(2)
    results = [message.output for message in model.requests[1].messages if message.role == "tool"]
    assert results == ['{"at":"Oslo"}', "2"]
    assert texts(state.messages) == ["Where am I?", "In Oslo."]
    assert shown(state.messages) == shown(await site.stored())


@pytest.mark.parametrize("reload", [False, True])
async def test_regenerate_and_edit(site, reload):
    model = ScriptedModel("A.", "B.", "B again.", "A again.", "C.", "Edited.")
    site = await site(Agent(model))
    tab = await site.open()
    await tab.send("a")
    await tab.send("b")
    tab = await site.reload() if reload else tab
    state = await tab.do("regenerate")
    assert texts(state.messages) == texts(await site.stored()) == ["a", "A.", "b", "B again."]
    await tab.do("regenerate", {"messageId": state.messages[1]["id"]})
    state = await tab.send("c")
    state = await tab.send("d", messageId=state.messages[2]["id"])
    assert texts(state.messages) == ["a", "A again.", "d", "Edited."]
    assert shown(state.messages) == shown(await site.stored())
    assert [message.text for message in model.requests[-1].messages] == ["a", "A again.", "d"]


async def test_an_error_keeps_the_partial_text_and_can_be_retried(site):
    model = ScriptedModel(["Half", ModelError("Down.")], ModelError("Still down."), "Whole.")
    site = await site(Agent(model))
    tab = await site.open()
    state = await tab.send("hi")
    assert (state.status, state.error) == ("error", "Down.")
    assert state.messages[1]["parts"][-1] == {"type": "text", "text": "Half", "state": "done"}
    assert state.messages[1]["metadata"]["error"]["code"] == "LLM_PROVIDER_ERROR"
    assert (await tab.do("regenerate")).error == "Still down."
    state = await (await site.reload()).do("regenerate")
    assert (state.status, texts(state.messages)) == ("ready", ["hi", "Whole."])
    assert shown(state.messages) == shown(await site.stored())


async def test_a_refusal_is_an_error(site, upstream):
    site = await site(Agent(upstream.model()))
    async with site.chat.open("stall after 1", THREAD):
        state = await (await site.open()).send("hi")
    assert (state.status, json.loads(state.error)["code"]) == ("error", "THREAD_RUNNING")


async def test_files_reach_the_model_and_survive_a_reload(site):
    model = ScriptedModel("A dot.", "Still a dot.")
    site = await site(Agent(model))
    url = "data:image/png;base64,AAAA"
    file = {"type": "file", "mediaType": "image/png", "filename": "dot.png", "url": url}
    await (await site.open()).send("What is this?", files=[file])
    state = await (await site.reload()).do("regenerate")
    assert state.messages[0]["parts"][0] == file
    for request in model.requests:
        [question] = request.messages
        assert question.content == [Media("image/png", "AAAA", name="dot.png"), "What is this?"]


async def test_awkward_calls_and_results_do_not_break_the_client(site):
    def fetch() -> str:
        return '{"__proto__": {"a": 1},\n"constructor": {"prototype": 1}}'

    calls = [call("fetch"), ToolCall("", "fetch", '{"cut":\n'), ToolCall("", "fetch", "")]
    model = ScriptedModel([*calls, call("absent", __proto__=1)], ["Cut", Reply("length")])
    site = await site(Agent(model, tools=[fetch]))
    state = await (await site.open()).send("go")
    assert (state.error, state.finishReasons) == (None, ["length"])
    states = [part["state"] for part in tools(state.messages[1])]
    assert states == ["output-available", "output-error"] * 2
    replayed = await (await site.reload(query="?replay=true")).do("resumeStream")
    assert (replayed.error, [p["state"] for p in tools(replayed.messages[1])]) == (None, states)


async def test_activities_and_custom_events_are_data(site):
    class Source:
        async def drive(self, run):
            run.emit(ev.Activity("a", "progress", {"done": 0}), ev.Custom("toast", "Hi"))
            patch = [{"op": "replace", "path": "/done", "value": 1}]
            run.emit(ev.ActivityChanged("a", "progress", patch))
            return ev.Outcome("completed")

    site = await site(Source())
    state = await (await site.open()).send("go")
    assert state.messages[1]["parts"] == [{"type": "data-progress", "id": "a", "data": {"done": 1}}]
    assert {"type": "data-toast", "data": "Hi", "transient": True} in state.data


async def test_one_thread_through_every_protocol_in_turn(site, upstream):
    site = await site(Agent(upstream.model(), tools=[calculator]))
    tab = await site.open()
    await tab.send('call calculator {"expression": "1+1"}')
    await site.chat.agui.run(THREAD, "two")
    await site.chat.ask("three", THREAD)
    await tab.send("four")  # It has seen neither of those.
    state = await (await site.reload()).send("five")
    said = texts(state.messages)
    assert said[1::2] == ["result: 2", *(f"echo: {n}" for n in ("two", "three", "four", "five"))]
    assert await site.chat.said(THREAD) == said
    assert [text for _, text in transcript(await site.chat.agui.connect(THREAD))][-9:] == said[1:]
