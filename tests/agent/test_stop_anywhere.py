"""Stops a conversation at each event, each turn of the loop and each frame of a provider."""

import asyncio
import gc
import itertools
import threading

import psutil
import pytest

from runcast import Agent, Context, Host, Model, ModelError, ScriptedModel, tool
from runcast import events as ev
from runcast.agent.feed import DirectFeed
from runcast.agent.run import Decision, RunInput
from runcast.messages import ToolCall, UserMessage
from runcast.models import CallArguments, CallOpened, Thought
from tests.agent.validity import check, check_everywhere, check_types
from tests.models.support import DIALECTS, STREAM_HEAD, TOOL_TURNS, Provider, chunk, response, sse
from tests.support.servers import until


def tool_threads():
    return [thread for thread in threading.enumerate() if thread.name == "runcast-tool"]


def connections_to(port):
    return [c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port]


class Scene:
    """Reasoning, text, arguments, both kinds of tool, an approval, and an answer."""

    def __init__(self):
        self.ran = []

        def blocking(n: int, context: Context):
            self.ran.append("blocking")
            context.progress(n)

        async def waiting(context: Context):
            self.ran.append("waiting")
            context.state["n"] = 1
            await asyncio.sleep(0)

        @tool(approval=True)
        async def guarded():
            self.ran.append("guarded")
            await asyncio.sleep(0)

        first = [Thought("h"), Thought("m"), " ", "Let me ", "see.", CallOpened("a", "blocking")]
        first += [CallArguments("a", '{"n"'), CallArguments("a", ":1}")]
        first += [ToolCall("b", "waiting"), ToolCall("c", "guarded")]
        self.model = ScriptedModel(first, [Thought("so"), "All ", "done."])
        self.agent = Agent(self.model, tools=[blocking, waiting, guarded])


async def play(start, limit, by_ticks):
    """Run, approve and run on, with a stop after `limit` events or turns of the loop."""
    count, history = itertools.count(1), []

    def on_event(run, event):
        if not by_ticks and next(count) == limit:
            run.stop()

    async def tick(run):
        while run.ended is None:
            if next(count) == limit:
                run.stop()
            await asyncio.sleep(0)

    for fields in ({"messages": [UserMessage("q")]}, {"decisions": {"c": Decision(True)}}):
        input = RunInput(thread_id="t", listeners=[on_event], **{"messages": history, **fields})
        feed = await start(input)
        if by_ticks:
            await tick(feed.run)
        while not isinstance(last := (await feed.read())[-1], ev.RunEnded):
            pass
        await feed.close()
        history = [*input.messages, *last.messages]
        if last.outcome.status != "paused":
            break
    return last.outcome.status, history


@pytest.mark.parametrize("where", ["events", "ticks", "hosted"])
async def test_after_any_stop_the_next_request_is_valid(where, tmp_path, caplog):
    tasks, statuses = asyncio.all_tasks(), set()
    for limit in itertools.count(1):
        scene = Scene()
        if where == "ticks":  # A thread would take a different number of ticks each time.
            scene.agent.tools["blocking"].handler = lambda *_: asyncio.sleep(0)
        host = Host(scene.agent, store=tmp_path / f"{limit}.db")

        async def direct(input, agent=scene.agent):
            return DirectFeed(agent, input)

        hosted = where == "hosted"
        status, history = await play(host.start if hosted else direct, limit, where == "ticks")
        scene.agent.model = model = ScriptedModel("next")
        memory = {"thread_id": "t"} if hosted else {"history": history}
        result = await (host if hosted else scene.agent).run("Go on", **memory)
        await host.close()

        check_everywhere(model.requests[0])
        assert result.messages[: len(history)] == history
        await until(lambda: not tool_threads() and asyncio.all_tasks() == tasks)
        steps = {m.name: m.status for m in result.messages if m.role == "tool"}
        assert len(scene.ran) == len(set(scene.ran))
        assert all(steps[name] in ("ok", "unknown") for name in scene.ran)
        statuses |= {*steps.values()}
        if status == "completed":
            break
    assert limit > 20 and {"ok", "stopped", "unknown"} <= statuses
    gc.collect()
    assert not caplog.records


@pytest.mark.parametrize("preset", DIALECTS)
async def test_a_stop_after_any_frame_closes_the_socket_and_leaves_a_valid_history(preset):
    provider = await Provider().start()
    frames, tasks, histories = TOOL_TURNS[preset], asyncio.all_tasks(), set()
    models = {p: Model(f"{p}:m", base_url=provider.url, api_key="none") for p in DIALECTS}

    async def add(a: int):
        await asyncio.Event().wait()

    for count in range(len(frames) + 1):
        sent = asyncio.Event()

        async def answer(writer, count=count, sent=sent):
            writer.write(STREAM_HEAD + chunk(b": hello\n\n" + sse(*frames[:count])))
            sent.set()

        provider.answers = [answer]
        async with Agent(models[preset], tools=[add]).stream("q") as stream:
            await sent.wait()
            for _ in range(20):  # The bytes are in the socket, and need only turns of the loop.
                await asyncio.sleep(0)
        assert stream.result.status == "stopped"
        await until(lambda: not connections_to(provider.port) and asyncio.all_tasks() == tasks)
        histories.add(str([(m.role, getattr(m, "text", "")) for m in stream.result.messages]))

        provider.answers = [response({}, 400, connection="close")]
        for name, model in models.items():
            with pytest.raises(ModelError):
                await Agent(model, tools=[add]).run("Go on", history=stream.result.messages)
            check(name, provider.requests[-1].body)
            check_types(name, provider.requests[-1].body)
    await provider.stop()
    assert len(histories) >= 4
