"""The options of the host and the server, and the host's Python API, as AG-UI clients meet them."""

import asyncio
import dataclasses
import json

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from runcast import Agent, Hosted, ScriptedModel
from runcast import events as ev
from runcast.errors import ConfigError, InvalidRequest
from runcast.host.options import HostOptions
from runcast.server import create_app
from runcast.server.options import ServerOptions
from tests.support.agui import Client, of_type, text_of, transcript, user
from tests.support.servers import serving, until

CONTENT = "TEXT_MESSAGE_CONTENT"
OPTIONS = [f.name for kind in (HostOptions, ServerOptions) for f in dataclasses.fields(kind)]


@pytest.fixture
def agent(upstream):
    return Agent(upstream.model())


@pytest.mark.parametrize("wrong", [-1, object()], ids=["negative", "object"])
@pytest.mark.parametrize("name", [*OPTIONS, "store", "transform", "plugins", "no_such_option"])
def test_a_wrong_option_is_refused_by_name(name, wrong):
    with pytest.raises(ConfigError, match=name):
        create_app(Agent(ScriptedModel()), **{name: wrong})


@pytest.mark.parametrize("agents", [{}, {"a b": Agent(ScriptedModel())}, {"a": "text"}])
def test_a_wrong_registry_is_refused(agents):
    with pytest.raises(ConfigError, match="agent"):
        create_app(agents)


async def test_the_version_the_heartbeat_frame_and_the_body_limit(serve, agent):
    beat = {"heartbeat": 0.01, "heartbeat_frame": ": tick\n\n"}
    client = await serve(agent, version="9", max_body_bytes=500, **beat)
    assert (await client.request("GET", "/agui/info"))[1]["version"] == "9"
    async with client.post("run", client.body("t", "x" * 500)) as response:
        assert response.status == 413
    async with client.post("run", client.body("t", "stall after 0")) as response:
        while (line := await response.content.readline()) != b": tick\n":
            assert line.startswith((b"data: ", b"\n"))


async def test_with_replay_off_a_client_keeps_its_own_history(serve, agent):
    client = await serve(agent, replay=False)
    await client.run("t", "stored")
    own = [user("mine"), {"id": "a", "role": "assistant", "content": "my answer"}]
    events = await client.connect("t", *own, state={"n": 1})
    assert transcript(events) == [("user", "mine"), ("assistant", "my answer")]
    assert of_type(events, "STATE_SNAPSHOT")[0]["snapshot"] == {"n": 1}

    question = user("stall after 2")
    async with client.open("run", "t", question) as reader:
        half = {"id": (await reader.until(CONTENT))["messageId"], "role": "assistant"}
        async with client.open("connect", "t", question, {**half, "content": "w0 "}) as joined:
            await joined.until(CONTENT, 2)
    assert transcript(joined.events) == [("user", "stall after 2"), ("assistant", "w0 w1 ")]


async def test_a_second_run_can_supersede_the_first(serve, agent):
    client = await serve(agent, on_busy="supersede")
    async with client.open("run", "t", "stall after 1") as reader:
        await reader.until(CONTENT)
        assert text_of(await client.run("t", "second")) == "echo: second"
        assert (await reader.rest())[-1]["metadata"]["stopReason"] == "superseded"
    contents = [content for _, content in transcript(await client.connect("t"))]
    assert contents == ["stall after 1", "w0 ", "second", "echo: second"]


async def test_only_a_run_that_nobody_watches_is_an_orphan(serve, agent):
    now, ended = [1000], []
    client = await serve(agent, orphan_timeout=60, clock=lambda: now[0], on_run_end=ended.append)

    async def abandon(thread):
        async with client.open("run", thread, "stall after 1") as reader:
            await reader.until(CONTENT)
        worker = await client.app.host.open()
        [log] = (o.log for o in worker.owned.values() if o.log.run.thread.id == thread)
        await until(lambda: not log.subscribers)

    async with client.open("run", "watched", "stall after 1") as reader:
        await reader.until(CONTENT)
        await abandon("early")
        now[0] += 30
        await abandon("late")
        now[0] += 30
        await until(lambda: ended)
        assert {run.thread.id for run in client.app.host.runs()} == {"watched", "late"}
    outcome = ended[0].outcome
    assert (outcome.reason, outcome.duration_ms) == ("orphan", 60_000)


async def test_transforms_apply_in_order_and_may_refuse(serve):
    def for_all(input):
        if input.props.get("refuse"):
            raise InvalidRequest("Not today.")
        input.context.append(("first", "host"))

    async def for_one(input):
        input.context.append(("second", "agent"))
        return input

    model = ScriptedModel("Hi.")
    client = await serve(Hosted(Agent(model), transform=for_one), transform=for_all)
    async with client.post("run", client.body("t", "hi", forwardedProps={"refuse": 1})) as refusal:
        assert (refusal.status, (await refusal.json())["message"]) == (400, "Not today.")
    assert await client.connect("t") == []
    await client.run("t", "hi")
    assert model.requests[0].instructions.endswith("first:\nhost\n\nsecond:\nagent")


async def test_the_hook_gets_every_run_once_and_cannot_break_one(serve, agent):
    seen = []

    async def hook(finished):
        seen.append((finished.run.id, finished.outcome.status, len(finished.messages)))
        raise RuntimeError("a broken hook")

    client = await serve(agent, on_run_end=hook)
    for run_id, prompt in (("a", "hi"), ("a", "hi"), ("b", "status 400")):
        await client.run("t", prompt, runId=run_id)
    async with client.open("suggest", "s", "hi", runId="c") as reader:
        await reader.rest()
    await until(lambda: len(seen) >= 3)
    assert seen == [("a", "completed", 1), ("b", "failed", 0), ("c", "completed", 1)]


async def test_python_finds_and_stops_runs(serve, agent):
    client = await serve(agent)
    host = client.app.host
    runs = [asyncio.create_task(client.run(t, "stall after 1", runId=t)) for t in "abc"]
    await until(lambda: len(host.runs()) == 3)
    assert (await host.find_run("a")).live and await host.find_run("unknown") is None
    assert await host.stop("a", reason="moderated")
    assert not (await host.find_run("a")).live
    assert await host.stop_all("deploy") == 2
    reasons = [events[-1]["metadata"]["stopReason"] for events in await asyncio.gather(*runs)]
    assert (reasons, host.runs()) == (["moderated", "deploy", "deploy"], [])


async def test_publishing_waits_for_the_live_run_and_can_be_followed(serve, agent):
    client, go_on = await serve(agent), asyncio.Event()

    async def report():
        yield ev.Activity("job", "progress", {"done": 1})
        await go_on.wait()
        yield ev.TextStarted("m")
        yield ev.TextDelta("m", "Ready.")

    async with client.open("run", "t", "stall after 1", runId="r") as reader:
        await reader.until(CONTENT)
        publishing = asyncio.create_task(client.app.host.publish("t", report()))
        await client.stop("t", runId="r")
    await until(client.app.host.runs)
    async with client.open("connect", "t") as joined:
        await joined.until("ACTIVITY_SNAPSHOT")
        go_on.set()
        assert transcript(await joined.rest())[1:] == [
            ("assistant", "w0 "),
            ("assistant", "Ready."),
        ]
    assert (await publishing).text == "Ready."


async def test_publishing_something_else_fails_the_run_and_frees_the_thread(serve, agent):
    client = await serve(agent)
    with pytest.raises(TypeError, match="ExternalAgent"):
        await client.app.host.publish("t", [{"type": "CUSTOM"}])
    assert text_of(await client.run("t", "hi")) == "echo: hi"


async def test_ag_ui_can_be_mounted_alone_under_a_prefix(http, agent, store_path):
    runcast = create_app(agent, store=store_path)
    site = Starlette(routes=[Mount("/v2/agui", runcast.only("agui"))])
    async with runcast.host, serving(site) as url:
        client = Client(http, f"{url}/v2")
        assert text_of(await client.run("a/b", "hi")) == "echo: hi"
        assert "echo: hi" in json.dumps(await client.request("GET", "/agui/threads/a%2Fb/messages"))
        assert (await client.request("POST", "/agui/", json={"method": "info"}))[0] == 200
        assert (await client.request("GET", "/agui/health"))[0] == 404
