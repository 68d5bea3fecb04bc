"""Runs over real sockets, against the scripted upstream."""

import asyncio
import sqlite3

import pytest

from runcast import Agent, calculator
from runcast.models import Timeouts
from tests.support.agui import Client, of_type, text_of, transcript, user
from tests.support.servers import runcast_serve, until
from tests.support.upstream import words

CONTENT = "TEXT_MESSAGE_CONTENT"


@pytest.fixture(params=[{}, {"replay_cache_bytes": 3, "replay_cache_threads": 0}], ids=str)
async def client(request, serve, upstream):
    """A short lease makes checkpoints frequent, so replays cross segments."""
    agent = Agent(upstream.model(retries=0), tools=[calculator])
    return await serve(agent, lease=3, **request.param)


async def test_a_run_streams_and_echoes_its_ids(client):
    events = await client.run("t", "tokens 5 every 1", runId="r")
    assert text_of(events) == words(5)
    assert [(e["threadId"], e["runId"]) for e in (events[0], events[-1])] == [("t", "r")] * 2
    assert events[-1]["outcome"] == {"type": "success"}
    assert events[-1]["usage"][0]["totalTokens"] == 18


async def test_a_tool_call_goes_round(client):
    events = await client.run("t", 'call calculator {"expression": "127*43"}')
    assert of_type(events, "TOOL_CALL_RESULT")[0]["content"] == "5461"
    assert text_of(events) == "result: 5461"
    assert len(of_type(events, "STEP_FINISHED")) == 1


async def test_a_dropped_client_rejoins_with_the_exact_text(client):
    await client.run("t", "hello")
    async with client.open("run", "t", "tokens 200 every 5") as reader:
        await reader.until(CONTENT, 120)
    assert transcript(await client.connect("t")) == [
        ("user", "hello"),
        ("assistant", "echo: hello"),
        ("user", "tokens 200 every 5"),
        ("assistant", words(200)),
    ]


async def test_many_subscribers_joining_at_any_time_agree(client):
    async with client.open("run", "t", "tokens 150 every 4") as reader:
        joined = []
        for _ in range(14):
            await reader.until(CONTENT, 10)
            joined.append(asyncio.create_task(client.connect("t")))
        for events in await asyncio.gather(*joined):
            assert transcript(events)[-1] == ("assistant", words(150))


async def test_a_long_burst_replays_whole(client):
    first = await client.run("t", "tokens 9000 every 0", runId="r")
    assert text_of(first) == words(9000)
    assert await client.run("t", "ignored", runId="r") == first


async def test_the_same_run_id_attaches_and_asks_the_model_once(client, upstream):
    before, message = upstream.stats()["requests"], user("tokens 30 every 3")
    runs = await asyncio.gather(*(client.run("t", message, runId="r") for _ in range(5)))
    assert all(events == runs[0] for events in runs)
    assert text_of(runs[0]) == words(30)
    assert upstream.stats()["requests"] == before + 1


async def test_a_run_whose_events_are_pruned_resets_to_the_thread(serve, upstream, store_path):
    client = await serve(Agent(upstream.model()), event_retention=0.05, replay_cache_threads=0)
    await client.run("t", "hi", runId="r")
    database = sqlite3.connect(store_path)
    await until(lambda: not database.execute("SELECT 1 FROM runcast_events").fetchall())
    database.close()
    events = await client.run("t", "hi", runId="r")
    assert transcript(events) == [("user", "hi"), ("assistant", "echo: hi")]


async def test_stop_closes_the_upstream_and_keeps_the_partial_answer(client, upstream):
    aborted = upstream.stats()["aborted"]
    async with client.open("run", "t", "stall after 3", runId="r") as reader:
        await reader.until(CONTENT, 3)
        assert not await client.stop("t", runId="older")
        assert await client.stop("t", runId="r")
        events = await reader.rest()
    assert events[-1]["outcome"] == {"type": "cancelled"}
    await until(lambda: upstream.stats()["aborted"] == aborted + 1)
    [snapshot] = of_type(await client.connect("t"), "MESSAGES_SNAPSHOT")
    assert snapshot["messages"][-1]["content"] == words(3)
    assert snapshot["messages"][-1]["metadata"] == {"partial": True}
    assert not await client.stop("t")
    await client.run("t", "go on")
    assert upstream.stats()["last_request"]["messages"][1]["content"] == words(3)


async def test_a_busy_thread_is_refused(client):
    async with client.open("run", "t", "stall after 1") as reader:
        await reader.until(CONTENT)
        async with client.post("run", client.body("t", "second")) as refusal:
            assert refusal.status == 409
            assert (await refusal.json())["error"] == "thread_running"
        await client.stop("t")
    assert transcript(await client.connect("t"))[-1] == ("assistant", words(1))


async def test_whoever_saw_the_end_can_start_the_next_run_at_once(client):
    for turn in range(20):
        async with client.open("run", "t", f"turn {turn}") as reader:
            await reader.until("RUN_FINISHED")
    assert len(transcript(await client.connect("t"))) == 40


async def test_a_stream_cut_short_is_an_error_that_keeps_its_text(client):
    events = await client.run("t", "cut after 4")
    assert (events[-1]["type"], events[-1]["code"]) == ("RUN_ERROR", "model_truncated")
    replay = await client.connect("t")
    assert transcript(replay)[-1] == ("assistant", words(4))
    assert not of_type(replay, "RUN_ERROR")


async def test_a_stalled_stream_is_an_error(serve, upstream):
    client = await serve(Agent(upstream.model(timeouts=Timeouts(silence=0.5))))
    events = await client.run("t", "stall after 2")
    assert (text_of(events), events[-1]["code"]) == (words(2), "model_timeout")


async def test_a_refusal_from_the_provider_is_readable(client):
    error = (await client.run("t", "status 400"))[-1]
    assert error["type"] == "RUN_ERROR"
    assert "400" in error["message"] and "scripted" in error["message"]


async def test_heartbeats_fill_a_silence_and_proxies_are_told_not_to_buffer(serve, upstream):
    client = await serve(Agent(upstream.model()), heartbeat=0.02)
    async with client.open("run", "t", "tokens 3 every 300") as reader:
        assert text_of(await reader.rest()) == words(3)
        assert reader.comments > 0
        assert reader.response.headers["x-accel-buffering"] == "no"
        assert "no-transform" in reader.response.headers["cache-control"]


async def test_connecting_to_an_unknown_thread_is_empty(client):
    assert await client.connect("nothing") == []


async def test_history_is_back_after_a_restart(http, upstream, tmp_path):
    with runcast_serve(*upstream.flags, cwd=tmp_path) as server:
        await Client(http, server.url).run("t", "你好 👋")
    with runcast_serve(*upstream.flags, cwd=tmp_path) as server:
        events = await Client(http, server.url).connect("t")
    assert transcript(events) == [("user", "你好 👋"), ("assistant", "echo: 你好 👋")]
