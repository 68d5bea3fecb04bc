"""Each way to consume a stream, direct and hosted, with a real socket to the provider."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from runcast import Agent, Host, ModelError, ScriptedModel, calculator
from runcast import events as ev
from runcast.agent.feed import MAX_UNREAD_EVENTS
from runcast.errors import ConfigError
from tests.support.servers import until
from tests.support.upstream import words

STALL = "stall after 3"


@pytest.fixture
def agent(upstream):
    return Agent(upstream.model(retries=0), tools=[calculator])


class Callbacks:
    def __init__(self):
        self.tokens, self.endings = [], []

    def on(self, stream):
        return stream.listen(self.tokens.append, self.endings.append, self.endings.append)

    def text(self):
        [ending] = self.endings
        if isinstance(ending, Exception):
            raise ending
        return "".join(self.tokens)


# To the end. Each returns the text that it saw, or raises what failed the run.


async def events(stream):
    async with stream:
        return "".join([ev.text_of(event) async for event in stream])


async def text(stream):
    async with stream:
        return "".join([piece async for piece in stream.text()])


async def collected(stream):
    return (await stream.collect()).text


async def blocking_in_a_loop(stream):
    return _blocking(stream)


async def blocking_in_a_thread(stream):
    return await asyncio.to_thread(_blocking, stream)


def _blocking(stream):
    with stream:
        return "".join(stream.text())


async def collected_blocking(stream):
    return stream.collect_sync().text


async def future(stream):
    return stream.future().result().text


async def queue(stream):
    seen = []
    async with stream.queue(2) as waiting:
        while not isinstance(event := await waiting.get(), ev.RunEnded):
            seen.append(ev.text_of(event))
    if event.outcome.error:
        raise ModelError(event.outcome.error.message)
    return "".join(seen)


async def callbacks(stream):
    heard = Callbacks()
    await heard.on(stream)
    return heard.text()


async def callbacks_with_no_loop(stream):
    heard = Callbacks()
    await asyncio.to_thread(lambda: heard.on(stream).wait())
    return heard.text()


WAYS = [
    *(events, text, collected, queue, callbacks),
    *(blocking_in_a_loop, blocking_in_a_thread, collected_blocking, future, callbacks_with_no_loop),
]


@pytest.mark.parametrize("way", WAYS)
async def test_the_whole_answer_or_the_failure(runner, agent, way):
    source = runner(agent)
    stream = source.stream("tokens 600 every 0")
    assert await way(stream) == stream.result.text == words(600)
    assert stream.result.usage.output_tokens

    stream = source.stream("cut after 3")
    with pytest.raises(ModelError):
        await way(stream)
    assert (stream.result.status, stream.result.text) == ("failed", words(3))
    assert stream.result.messages[-1].partial


@pytest.mark.parametrize("way", WAYS)
async def test_every_way_leaves_the_same_history(runner, agent, way):
    source, history = runner(agent), []
    for prompt in ("hi", 'call calculator {"expression": "6*7"}'):
        memory = {"thread_id": "t"} if isinstance(source, Host) else {"history": history}
        await way(stream := source.stream(prompt, **memory))
        history = stream.result.messages
    assert [(m.role, m.output if m.role == "tool" else m.text) for m in history] == [
        *[("user", "hi"), ("assistant", "echo: hi"), ("user", prompt)],
        *[("assistant", ""), ("tool", "42"), ("assistant", "result: 42")],
    ]


# Early. `opened` waits until the provider is answering.


async def break_out(stream, opened):
    async with stream:
        await anext(stream.text())


async def raise_inside(stream, opened):
    with pytest.raises(KeyError):
        async with stream:
            await anext(stream.text())
            raise KeyError


async def cancel_the_task(stream, opened):
    task = asyncio.create_task(stream.collect())
    await opened()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def stop_and_read_on(stream, opened):
    async with stream:
        await opened()
        await stream.stop()
        assert isinstance([event async for event in stream][-1], ev.RunEnded)


async def leave_while_another_task_reads(stream, opened):
    async def read():
        return [event async for event in stream]

    async with stream:
        reading = asyncio.create_task(read())
        await opened()
    assert (await reading)[-1].outcome.status == "stopped"


async def break_out_blocking(stream, opened):
    with stream:
        next(iter(stream.text()))


async def cancel_a_blocked_thread(stream, opened):
    reading = asyncio.create_task(blocking_in_a_thread(stream))
    await opened()
    stream.cancel()
    await reading


async def cancel_the_future(stream, opened):
    pending = stream.future()
    await opened()
    assert pending.cancel()


async def leave_a_full_queue(stream, opened):
    async with stream.queue(1) as waiting:
        await opened()
        assert waiting.full()


async def cancel_the_handle(stream, opened, start=Callbacks.on):
    heard = Callbacks()
    handle = start(heard, stream)
    await until(lambda: heard.tokens)
    await asyncio.to_thread(handle.cancel)
    await handle
    handle.cancel()
    assert heard.endings == [stream.result]


async def cancel_the_handle_with_no_loop(stream, opened):
    with ThreadPoolExecutor() as pool:
        await cancel_the_handle(stream, opened, lambda h, s: pool.submit(h.on, s).result())


async def raise_in_on_token(stream, opened):
    endings = []
    await stream.listen(lambda token: {}[token], endings.append, endings.append)
    assert [type(ending) for ending in endings] == [KeyError]


@pytest.mark.parametrize("prompt", [STALL, "tokens 100000 every 2"])
@pytest.mark.parametrize(
    "leave",
    [
        *(break_out, raise_inside, cancel_the_task, stop_and_read_on, leave_a_full_queue),
        *(leave_while_another_task_reads, break_out_blocking, cancel_a_blocked_thread),
        *(cancel_the_future, cancel_the_handle, cancel_the_handle_with_no_loop, raise_in_on_token),
    ],
)
async def test_leaving_early_closes_the_upstream(runner, agent, upstream, leave, prompt, caplog):
    source, before = runner(agent), upstream.stats()
    stream = source.stream(prompt, thread_id="t")
    await leave(stream, lambda: until(lambda: upstream.stats()["requests"] > before["requests"]))
    await until(lambda: upstream.stats()["aborted"] == before["aborted"] + 1)
    await until(lambda: stream.ended)
    assert stream.result.status == "stopped"
    assert (await source.run("again", thread_id="t")).text == "echo: again"
    assert not caplog.records


@pytest.mark.parametrize("ticks", range(6))
async def test_cancelling_a_run_as_it_starts_frees_its_thread(runner, agent, ticks):
    source = runner(agent)
    await source.run("open")
    task = asyncio.create_task(source.run(STALL, thread_id="t"))
    for _ in range(ticks):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    if isinstance(source, Host):
        await source.run("a later write")

        async def free():
            run = await source.find_run("t")
            return not (run and run.live)

        await until(free)
    assert (await source.run("again", thread_id="t")).text == "echo: again"


async def test_a_handle_cancelled_at_once_completes(runner, agent):
    heard = Callbacks()
    handle = heard.on(runner(agent).stream(STALL))
    handle.cancel()
    await handle
    assert ([ending.status for ending in heard.endings], heard.tokens) == (["stopped"], [])


async def test_a_failing_on_complete_is_logged_and_calls_no_on_error(caplog):
    errors = []
    await Agent(ScriptedModel("a")).stream("q").listen(None, lambda _: 1 / 0, errors.append)
    assert not errors and "ZeroDivisionError" in caplog.text


async def test_a_failure_with_no_on_error_is_logged(caplog):
    await Agent(ScriptedModel(ModelError("no luck"))).stream("q").listen()
    assert "no luck" in caplog.text


@pytest.mark.parametrize("hosted", [False, True])
@pytest.mark.parametrize("wait", [False, True])
def test_one_callback_fires_when_the_loop_ends_first(agent, store_path, hosted, wait):
    heard = Callbacks()

    async def main():
        heard.on((Host(agent, store=store_path) if hosted else agent).stream(STALL))
        if wait:
            await until(lambda: heard.tokens)

    asyncio.run(main())
    assert len(heard.endings) == 1


def test_a_callback_that_blocks_holds_up_no_other_run_and_no_stop(agent, upstream):
    entered, release, before = threading.Event(), threading.Event(), upstream.stats()["aborted"]
    handle = agent.stream(STALL).listen(lambda _: (entered.set(), release.wait()))
    assert entered.wait(30)
    assert agent.run_sync("hi").text == "echo: hi"
    handle.cancel()
    asyncio.run(until(lambda: upstream.stats()["aborted"] > before))
    release.set()
    handle.wait(30)


async def test_a_reader_that_waits_holds_the_model_back():
    played = 0

    class Endless:
        name = "endless"

        async def generate(self, request, emit):
            nonlocal played
            while played < 100_000:
                played += 1
                await emit(["x"])

    async with Agent(Endless()).stream("q").queue(4) as waiting:
        for _ in range(100):
            await asyncio.sleep(0)
        assert waiting.full() and MAX_UNREAD_EVENTS <= played + 4 <= 3 * MAX_UNREAD_EVENTS
        for _ in range(2000):
            await waiting.get()


async def test_many_threads_share_an_agent_or_a_host(runner, agent):
    source = runner(agent)
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda n: source.run_sync(f"q{n}").text, range(64))
    assert list(answers) == [f"echo: q{n}" for n in range(64)]


def test_context_variables_reach_the_run():
    who = contextvars.ContextVar("who")
    who.set("ada")
    agent, heard = Agent(ScriptedModel(lambda _: who.get(), repeat=True)), Callbacks()
    heard.on(agent.stream("q")).wait()
    assert agent.run_sync("q").text == heard.text() == "ada"


async def test_misuse_is_explained(store_path):
    agent = Agent(ScriptedModel("a", repeat=True))
    stream = agent.stream("q")
    with pytest.raises(ConfigError, match="Enter the stream"):
        await anext(stream)
    with pytest.raises(ConfigError, match="Enter the stream"):
        list(agent.stream("q"))
    with pytest.raises(ConfigError, match="has not ended"):
        assert stream.result
    await stream.collect()
    with pytest.raises(ConfigError, match="runs once"):
        await stream.collect()
    handle = agent.stream("q").listen()
    with pytest.raises(ConfigError, match="Await the handle"):
        handle.wait()
    await handle
    async with Host(agent, store=store_path) as host:
        with pytest.raises(ConfigError, match="Use await"):
            host.run_sync("q")
        assert (await asyncio.to_thread(host.run_sync, "q")).text == "a"
