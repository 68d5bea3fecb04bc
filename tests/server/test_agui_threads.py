"""`/info` and the thread routes, each over REST and in the single-route envelope."""

import itertools
from urllib.parse import quote

import pytest

from runcast import Agent, Hosted, ScriptedModel, __version__, calculator, tool
from runcast.server import PUBLIC
from tests.support.agui import Client, Reader, text_of, transcript
from tests.support.external import Script


@pytest.fixture
async def client(serve, upstream):
    agent, ticks = Agent(upstream.model(), tools=[calculator]), itertools.count()
    # Several threads share each second, so paging has ties to break.
    return await serve({"default": agent, "other": agent}, clock=lambda: next(ticks) // 50)


@pytest.fixture(params=["rest", "envelope"])
def ask(request, client):
    def ask(method, path, body=None):
        if request.param == "rest":
            return client.request(method, f"/agui{path}", json=body)
        params = {"path": path, "httpMethod": method}
        envelope = {"method": "resource/request", "params": params, "body": body}
        return client.request("POST", "/agui", json=envelope)

    return ask


async def listed(ask, query=""):
    return [thread["id"] for thread in (await ask("GET", f"/threads?{query}"))[1]["threads"]]


async def test_info_describes_each_agent_truthfully(serve):
    careful = Agent(ScriptedModel(), tools=[tool(lambda: 1, name="f", approval=True)])
    agents = {
        "plain": Agent(ScriptedModel(), description="Plain."),
        "careful": Hosted(careful, description="Careful."),
        "external": Script().agent,
    }
    client = await serve(agents, capabilities={"custom": {"tier": 1}})
    _, info = await client.request("GET", "/agui/info")
    assert (await client.request("POST", "/agui", json={"method": "info"}))[1] == info
    assert (info["version"], info["telemetryDisabled"]) == (__version__, True)
    assert [a["description"] for a in info["agents"].values()] == ["Plain.", "Careful.", ""]
    *ours, external = (agent["capabilities"] for agent in info["agents"].values())
    assert [claims["humanInTheLoop"]["approvals"] for claims in ours] == [False, True]
    assert external == {"transport": {"streaming": True}, "custom": {"tier": 1}}


async def test_the_envelope_runs_connects_and_stops(client):
    def send(method, body, **params):
        envelope = {"method": method, "params": {"agentId": "default", **params}, "body": body}
        return client.http.post(f"{client.url}/agui", json=envelope)

    async with send("agent/run", client.body("a/b", "stall after 1")) as response:
        await Reader(response).until("TEXT_MESSAGE_CONTENT")
        async with send("agent/stop", None, threadId="a/b") as stop:
            assert (await stop.json())["stopped"]
    async with send("agent/connect", {"threadId": "a/b"}) as response:
        assert transcript(await Reader(response).rest())[-1] == ("assistant", "w0 ")
    async with send("agent/suggest", client.body("s", "hi")) as response:
        assert text_of(await Reader(response).rest()) == "echo: hi"
    assert await client.connect("s") == []


async def test_wrong_requests_get_the_right_status(client):
    run = {"path": "/agent/default/run", "httpMethod": "POST"}
    for method, path, body, status in [
        ("POST", "", {"method": "nothing"}, 400),
        ("POST", "", {"method": "agent/run"}, 400),
        ("POST", "", {"method": "agent/stop", "params": {"agentId": "default"}}, 400),
        ("POST", "", {"method": "agent/run", "params": {"agentId": "nobody"}}, 404),
        ("POST", "", {"method": "resource/request", "params": run}, 404),
        ("POST", "", {"method": "transcribe"}, 503),
        ("POST", "/agent/nobody/connect", {"threadId": "t"}, 404),
        ("POST", "/agent/default/stop/t", {"force": True}, 400),
        ("GET", "/agent/default/run", None, 405),
        ("POST", "/threads/subscribe", {}, 405),
        ("GET", "/memories", None, 404),
    ]:
        answered, error = await client.request(method, f"/agui{path}", json=body)
        assert answered == status and error["error"] and error["message"], (path, body)


async def test_a_threads_messages_events_and_state(client, ask):
    path = f"/threads/{quote('a/b ?', safe='')}"
    for part, empty in (("messages", []), ("events", []), ("state", None)):
        assert await ask("GET", f"{path}/{part}") == (200, {part: empty})
    await client.run("a/b ?", 'call calculator {"expression": "1+1"}', state={"n": 1})
    _, asked, result, _ = (await ask("GET", f"{path}/messages"))[1]["messages"]
    call = {"id": result["toolCallId"], "name": "calculator", "args": '{"expression": "1+1"}'}
    assert asked["toolCalls"] == [call]
    events = (await ask("GET", f"{path}/events"))[1]["events"]
    assert transcript(events) == transcript(await client.connect("a/b ?"))
    assert await ask("GET", f"{path}/state") == (200, {"state": {"n": 1}})


async def test_pages_hold_every_thread_once_with_the_latest_first(client, ask):
    for index in range(11):
        await client.run(str(index), "hi")
    await Client(client.http, client.url, "other").run("theirs", "hi")
    pages, cursor = [], ""
    while cursor is not None:
        _, page = await ask("GET", f"/threads?agentId=default&limit=4&cursor={cursor}")
        pages.append([int(thread["id"]) for thread in page["threads"]])
        cursor = page["nextCursor"]
    assert pages == [[10, 9, 8, 7], [6, 5, 4, 3], [2, 1, 0]]
    assert (await listed(ask))[:2] == ["theirs", "10"]
    for query in ("limit=0", "limit=-1", "limit=x", "cursor=x"):
        assert (await ask("GET", f"/threads?{query}"))[0] == 400


async def test_a_thread_is_named_renamed_and_archived(client, ask):
    await client.run("t", "  A first\nmessage " + "x" * 100)
    [record] = (await ask("GET", "/threads"))[1]["threads"]
    assert record["name"] == "A first message ".ljust(59, "x") + "…"
    assert await ask("PATCH", "/threads/t", {"name": "Mine"}) == (200, {**record, "name": "Mine"})
    await client.run("t", "more")
    assert await ask("POST", "/threads/t/archive", {}) == (200, {"threadId": "t", "archived": True})
    assert (await listed(ask), await listed(ask, "includeArchived=true")) == ([], ["t"])
    assert (await ask("PATCH", "/threads/t", {"archived": False}))[1]["name"] == "Mine"
    assert await listed(ask) == ["t"]
    assert (await ask("PATCH", "/threads/t", {"name": "x" * 1000}))[0] == 400
    for method, path in (("PATCH", ""), ("POST", "/archive"), ("DELETE", "")):
        assert (await ask(method, f"/threads/unknown{path}", {}))[0] == 404


def on_disk(store_path, text):
    return any(text.encode() in file.read_bytes() for file in store_path.parent.iterdir())


@pytest.mark.parametrize("route", [("DELETE", "/threads/t"), ("POST", "/threads/clear")])
async def test_deleting_stops_the_run_and_removes_the_bytes(client, ask, store_path, route):
    await client.run("t", "old-secret " * 2000, state={"key": "state-secret"})
    async with client.open("run", "t", "new-secret: tokens 5000 every 2") as reader:
        await reader.until("TEXT_MESSAGE_CONTENT", 20)
        traces = ("old-secret", "state-secret", "new-secret", "w15 ")
        assert all(on_disk(store_path, text) for text in traces)
        assert (await ask(*route, {}))[0] in (200, 204)
        assert (await reader.rest())[-1]["metadata"]["stopReason"] == "deleted"
    assert [text for text in traces if on_disk(store_path, text)] == []
    assert (await client.connect("t"), await listed(ask)) == ([], [])
    assert text_of(await client.run("t", "anew", runId=reader.events[0]["runId"])) == "echo: anew"


async def test_users_list_change_and_clear_only_their_own(serve, upstream):
    server = await serve(Agent(upstream.model()), auth=lambda request: request.headers["x-user"])
    ann, bob = (Client(server.http, server.url, headers={"x-user": name}) for name in "ab")
    await ann.run("t", "private")
    assert await bob.connect("t") == []
    assert (await bob.request("GET", "/agui/threads"))[1]["threads"] == []
    assert (await bob.request("DELETE", "/agui/threads/t"))[0] == 404
    assert (await bob.request("POST", "/agui/threads/clear"))[0] == 204
    assert (await ann.request("GET", "/agui/threads"))[1]["threads"][0]["createdById"] == "a"


async def test_a_public_server_neither_lists_nor_clears(serve):
    client = await serve(Agent(ScriptedModel()), auth=PUBLIC)
    assert (await client.request("GET", "/agui/info"))[1]["threadEndpoints"]["list"] is False
    assert (await client.request("GET", "/agui/threads"))[0] == 403
    assert (await client.request("POST", "/agui/threads/clear"))[0] == 403
