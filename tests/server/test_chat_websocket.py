"""The chat API's WebSocket, over real sockets."""

import asyncio

import aiohttp
import pytest

from runcast import Agent, tool
from runcast.models import ScriptedModel, call
from runcast.server.chat import actions, websocket
from tests.support.chat import Chat, of_the_run, tokens
from tests.support.servers import runcast_serve, until
from tests.support.upstream import words


@pytest.fixture
async def chat(serve, upstream):
    return Chat.of(await serve(Agent(upstream.model(retries=0)), max_body_bytes=1000))


def connect(chat, **options):
    return chat.http.ws_connect(f"{chat.url}/ws", **options)


async def read(socket, event, count=1):
    frames = []
    while count:
        frames.append(await socket.receive_json())
        count -= frames[-1]["event"] == event
        assert event == "error" or frames[-1]["event"] != "error", frames[-1]
    return frames


async def test_it_sends_the_same_envelopes_as_the_stream(chat):
    async with connect(chat) as socket:
        await socket.send_json({"message": "a\nb\u2028c", "sessionId": "s", "requestId": "1"})
        frames = await read(socket, "done")
        await socket.send_json({"type": "messages", "sessionId": "s"})
        [history] = await read(socket, "messages")
    assert frames[0]["data"]["requestId"] == "1"
    assert history["data"] == await chat.history()
    async with chat.resume() as reader:
        streamed = of_the_run(await reader.rest())
    assert frames[1:] == [{k: v for k, v in frame.items() if k != "id"} for frame in streamed]


async def test_sessions_share_a_connection(chat):
    async with connect(chat) as socket:
        for count in (30, 40):
            await socket.send_json({"message": f"tokens {count} every 1", "sessionId": str(count)})
        frames = await read(socket, "done", 2)
    for count in (30, 40):
        assert tokens([f for f in frames if f["sessionId"] == str(count)]) == words(count)


async def test_a_long_run_replays_whole(chat):
    await chat.ask("tokens 3000 every 0")
    async with connect(chat) as socket:
        await socket.send_json({"type": "resume", "sessionId": "s"})
        assert tokens(await read(socket, "done")) == words(3000)


async def test_resume_and_stop(chat):
    run = {"sessionId": "s", "streamId": "r"}
    async with connect(chat) as socket:
        await socket.send_json({"message": "stall after 5", "onDisconnect": "continue", **run})
        before = await read(socket, "token", 2)
    async with connect(chat) as socket:
        await socket.send_json({"type": "resume", "after": before[-1]["seq"], **run})
        assert tokens(before + await read(socket, "token", 3)) == words(5)
        await socket.send_json({"type": "stop", **run})
        last = {frame["event"]: frame for frame in [await socket.receive_json() for _ in range(2)]}
        assert last["stopped"]["data"] == {"stopped": True}
        assert last["done"]["data"]["status"] == "stopped"
        await socket.send_json({"type": "resume", "after": last["done"]["seq"], **run})
        assert (await socket.receive_json())["event"] == "idle"


async def test_approvals(serve):
    @tool(approval=True)
    def refund() -> str:
        return "refunded"

    chat = Chat.of(await serve(Agent(ScriptedModel(call("refund"), "Done."), tools=[refund])))
    async with connect(chat) as socket:
        await socket.send_json({"message": "Refund."})
        paused = (await read(socket, "done"))[-1]["data"]
        decisions = [{"id": paused["approvals"][0]["id"], "approved": True}]
        request = {"type": "approvals", "sessionId": paused["sessionId"], "decisions": decisions}
        await socket.send_json(request)
        done = (await read(socket, "done"))[-1]["data"]
    assert (done["steps"][0]["toolOutput"], done["answer"]) == ("refunded", "Done.")


async def test_bad_messages_get_errors_and_the_connection_lives(chat):
    bad = ["", "[", "[]", '{"type":"dance"}', '{"type":"stop"}', '{"message":5}', "[" * 900]
    bad.append('{"type":"resume","sessionId":"s","after":3}')
    async with connect(chat) as socket:
        for text in bad:
            await socket.send_str(text)
            assert (await socket.receive_json())["data"]["code"] == "INVALID_REQUEST", text
        await socket.send_bytes(b'{"message":"\xff","sessionId":"s","requestId":"7"}')
        error = await socket.receive_json()
        assert (error["event"], error["sessionId"], error["data"]["requestId"]) == (
            "error",
            "s",
            "7",
        )
        await socket.send_json({"message": "hi"})
        assert tokens(await read(socket, "done")) == "echo: hi"
        await socket.send_json({"message": "x" * 1000})
        assert (await socket.receive()).data == 1009


async def test_streams_are_bounded_and_closing_stops_their_runs(chat, monkeypatch):
    monkeypatch.setattr(websocket, "MAX_STREAMS", 2)
    monkeypatch.setattr(actions, "RETURN_SECONDS", 0.05)
    async with connect(chat) as socket:
        for session in "abc":
            await socket.send_json({"message": "stall after 1", "sessionId": session})
        refusal = (await read(socket, "error"))[-1]
        assert (refusal["sessionId"], refusal["data"]["code"]) == ("c", "OVERLOADED")
        assert len(chat.app.host.runs()) == 2
    await until(lambda: not chat.app.host.runs())
    assert (await chat.history("a"))["messages"][-1]["reason"] == "orphan"


async def test_heartbeats_repeat_each_streams_seq(serve, upstream):
    chat = Chat.of(await serve(Agent(upstream.model()), heartbeat=0.02))
    async with connect(chat) as socket:
        assert (await read(socket, "heartbeat"))[0]["sessionId"] is None
        await socket.send_json({"message": "stall after 1", "sessionId": "s"})
        token = (await read(socket, "token"))[-1]
        [beat] = await read(socket, "heartbeat")
        assert (beat["sessionId"], beat["seq"], beat["data"]) == ("s", token["seq"], {})


async def test_a_client_that_does_not_read_is_dropped(serve, monkeypatch):
    monkeypatch.setattr(actions, "RETURN_SECONDS", 0.05)

    class Flood:
        name = "flood"

        async def generate(self, request, emit):
            for _ in range(200):
                await emit(["x" * 100_000])
                await asyncio.sleep(0)
            await asyncio.Event().wait()

    chat = Chat.of(await serve(Agent(Flood()), send_timeout=0.1))
    async with connect(chat, timeout=aiohttp.ClientWSTimeout(ws_close=0.1)) as socket:
        await socket.send_json({"message": "go", "sessionId": "s"})
        await read(socket, "connected")
        await until(lambda: not chat.app.host.runs())
        async for _ in socket:
            pass
        assert socket.close_code == aiohttp.WSCloseCode.ABNORMAL_CLOSURE
    assert (await chat.app.host.threads.get("s")).outcomes[2].reason == "orphan"


async def test_a_browser_sends_the_token_as_a_subprotocol(serve):
    chat = Chat.of(await serve(Agent(ScriptedModel("Hi.")), auth="sesame"))
    async with connect(chat, protocols=["bearer.sesame"]) as socket:
        assert socket.protocol == "bearer.sesame"
        await socket.send_json({"message": "hi"})
        assert tokens(await read(socket, "done")) == "Hi."
    with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
        await connect(chat, protocols=["bearer.wrong"])
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        await connect(chat, protocols=["bearer.sesame"], origin="http://localhost:1")


async def test_a_connection_reaches_only_its_users_sessions(serve, upstream):
    chat = Chat.of(await serve(Agent(upstream.model()), auth=lambda r: r.headers["x-user"]))
    async with (
        connect(chat, headers={"x-user": "ann"}) as ann,
        connect(chat, headers={"x-user": "bob"}) as bob,
    ):
        await ann.send_json({"message": "stall after 1", "sessionId": "s"})
        await read(ann, "token")
        for kind in ("resume", "stop", "messages"):
            await bob.send_json({"type": kind, "sessionId": "s"})
        idle, stopped, history = await read(bob, "messages")
        assert len(chat.app.host.runs()) == 1
    assert (idle["event"], stopped["data"]) == ("idle", {"stopped": False})
    assert history["data"]["messages"] == []


async def test_a_drain_ends_the_streams_and_then_closes(chat):
    async with connect(chat) as socket:
        await socket.send_json({"message": "stall after 1"})
        await read(socket, "token")
        await chat.app.host.drain()
        assert (await read(socket, "done"))[-1]["data"]["reason"] == "shutdown"
        assert (await socket.receive()).data == 1012


async def test_sigterm_lets_the_answer_finish(http, upstream, tmp_path):
    with runcast_serve(*upstream.flags, cwd=tmp_path) as server:
        async with connect(Chat(http, server.url)) as socket:
            await socket.send_json({"message": "tokens 20 every 10"})
            await read(socket, "token")
            server.terminate()
            assert (await read(socket, "done"))[-1]["data"]["answer"] == words(20)
            assert (await socket.receive()).data == 1012
