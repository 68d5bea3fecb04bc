"""Resuming the chat API's stream: exactly the rest, or an error, and never a gap."""

import asyncio
import contextlib
import sqlite3
import tempfile
from pathlib import Path

import aiohttp
from hypothesis import given, settings
from hypothesis import strategies as st

from runcast import Agent, calculator
from runcast.errors import ModelError
from runcast.models import ScriptedModel, call
from runcast.models.base import Thought
from runcast.server import create_app
from tests.support.chat import Chat, of_the_run, tokens
from tests.support.servers import serving, until
from tests.support.upstream import words

texts = st.text(st.sampled_from('a 你👋\n\r"\\%\u2028'), min_size=1, max_size=3)
deltas = st.lists(texts | texts.map(Thought), max_size=5)
scripts = st.tuples(st.lists(deltas, max_size=2), deltas, st.booleans())


async def hop(chat, first):
    """Read one event a connection, dropping each and resuming with the cursor."""
    frames, connection = [], first
    while not frames or frames[-1]["event"] not in ("done", "error"):
        async with connection as reader:
            assert (await reader.next())["seq"] == (frames[-1]["seq"] if frames else 0)
            frames.append(await reader.next())
        connection = chat.resume(frames[-1]["id"])
    return frames


async def check_resuming(script, other_worker, store):
    tool_turns, last_turn, fails = script
    turns = [[*turn, call("calculator", expression="1+1")] for turn in tool_turns]
    turns.append([*last_turn, ModelError("Down.")] if fails else last_turn)
    agent = Agent(ScriptedModel(*turns, delay=0.002), tools=[calculator])
    async with contextlib.AsyncExitStack() as stack:
        http = await stack.enter_async_context(aiohttp.ClientSession())
        apps = [create_app(agent, store=store) for _ in range(1 + other_worker)]
        chats = [Chat(http, await stack.enter_async_context(serving(app))) for app in apps]
        chat = chats[-1]
        live = await hop(chat, chats[0].open("go", onDisconnect="continue"))
        assert live[-1]["event"] == ("error" if fails else "done")
        said = ("".join(d for d in turn if isinstance(d, str)) for turn in turns)
        assert tokens(live) == "\n\n".join(filter(None, said))
        async with chat.resume() as reader:
            assert of_the_run(await reader.rest()) == live
        for seen, frame in enumerate(live[:-1], 1):
            async with chat.resume(frame["id"]) as reader:
                assert of_the_run(await reader.rest()) == live[seen:]
        await chat.call("GET", chat.at("s", "stream"), 204, headers=cursor(live[-1]["id"]))


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(scripts, st.booleans())
def test_resuming_after_any_event_gives_exactly_the_rest(script, other_worker):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(check_resuming(script, other_worker, Path(folder) / "runcast.db"))


def cursor(value):
    return {"Last-Event-ID": value}


async def test_a_long_run_resumes_from_the_store(serve, upstream):
    options = {"replay_cache_bytes": 0, "replay_cache_threads": 0}
    chat = Chat.of(await serve(Agent(upstream.model()), **options))
    frames = of_the_run(await chat.stream("tokens 1500 every 0"))
    for seen in (1, 508, 509, 510, 1499, 1500):
        async with chat.resume(frames[seen - 1]["id"]) as reader:
            assert of_the_run(await reader.rest()) == frames[seen:]


async def test_a_cursor_stays_with_its_own_run(serve, upstream):
    chat = Chat.of(await serve(Agent(upstream.model())))
    first = of_the_run(await chat.stream("tokens 3 every 0", streamId="first"))
    await chat.stream("tokens 9 every 0", streamId="second")
    async with chat.resume(first[0]["id"]) as reader:
        assert of_the_run(await reader.rest()) == first[1:]
    async with chat.resume(streamId="first") as reader:
        assert tokens(await reader.rest()) == words(3)
    async with chat.resume() as reader:
        assert tokens(await reader.rest()) == words(9)
    url = chat.at("s", "stream")
    await chat.call("GET", url, 400, headers=cursor(first[0]["id"]), params={"streamId": "second"})
    await chat.call("GET", url, 204, params={"streamId": "third"})


async def test_a_cursor_that_cannot_be_served_is_an_error(serve, upstream, store_path):
    options = {"event_retention": 0.05, "replay_cache_threads": 0}
    chat = Chat.of(await serve(Agent(upstream.model()), **options))

    async def code(value, status, session="s"):
        url = chat.at(session, "stream")
        return (await chat.call("GET", url, status, headers=cursor(value)))["code"]

    async with chat.open("stall after 1") as reader:
        seen = (await reader.until("token"))["id"]
        for nonsense in ("12", "zz-1", "a-1", "00-1", seen + "9" * 30):
            assert await code(nonsense, 400) == "INVALID_REQUEST"
        assert await code(seen + "99", 410) == "REPLAY_UNAVAILABLE"
        assert await code(seen, 410, "another") == "REPLAY_UNAVAILABLE"
        await chat.stop()
    with contextlib.closing(sqlite3.connect(store_path)) as database:
        await until(lambda: not database.execute("SELECT 1 FROM runcast_events").fetchall())
    assert await code(seen, 410) == "REPLAY_UNAVAILABLE"
    assert await chat.said() == ["stall after 1", words(1)]


async def test_posting_again_with_a_cursor_resumes(serve):
    model = ScriptedModel("One two three.")
    chat = Chat.of(await serve(Agent(model)))
    frames = of_the_run(await chat.stream("hi", None))
    again = {"json": {"message": "hi"}, "headers": cursor(frames[0]["id"])}
    async with chat.reading("POST", f"{chat.url}/stream", **again) as reader:
        assert of_the_run(await reader.rest()) == frames[1:]
    assert len(model.requests) == 1


async def test_the_debug_route_resumes_and_never_asks_again(serve):
    model = ScriptedModel("One two.")
    chat = Chat.of(await serve(Agent(model), debug=True))
    url = f"{chat.url}/stream?message=hi"
    async with chat.reading("GET", url) as reader:
        await reader.until("connected")
    async with chat.reading("GET", url, headers=cursor(reader.cursor)) as reader:
        assert tokens(await reader.rest()) == "One two."
    await chat.call("GET", url, 204, headers=cursor(reader.cursor))
    await chat.call("GET", url, 403, headers={"Sec-Fetch-Site": "cross-site"})
    assert "message" in (await chat.call("GET", f"{chat.url}/stream", 400))["message"]
    assert len(model.requests) == 1


async def test_the_debug_route_is_off_by_default(serve):
    chat = Chat.of(await serve(Agent(ScriptedModel())))
    await chat.call("GET", f"{chat.url}/stream?message=hi", 405)
