import json

import pytest

from runcast import Agent, Hosted, ScriptedModel
from runcast.models import call
from runcast.plugins import MCPApps
from tests.plugins.support import CutOff, activities
from tests.support.agui import of_type, user
from tests.support.mcp_peer import Peer

WIDGET = "ui://test/widget.html"


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    peer = Peer(tmp_path_factory.mktemp("mcp"))
    with peer.listening():
        yield peer


async def ask(client, method, params=None, *messages, **request):
    request = {"method": method, "params": params, **(request or {"serverId": "test"})}
    props = {"__proxiedMCPRequest": request}
    _, finished = await client.run("t", *messages, forwardedProps=props)
    return finished["result"]


@pytest.mark.parametrize("also_plain", [False, True])
async def test_a_widget_is_shown_stored_and_served(serve, peer, also_plain):
    server = peer.over_http(headers={"X-Key": "sesame"})
    model = ScriptedModel(call("test__show", city="Oslo"), "Done.")
    agent = Agent(model, tools=[server] if also_plain else [])
    client = await serve(agent, plugins=[MCPApps(server)])
    events = await client.run("t", "hi")
    offered = {spec.name for spec in model.requests[0].tools}
    assert "test__refresh" not in offered and ("test__add" in offered) == also_plain
    (shown,) = of_type(events, "ACTIVITY_SNAPSHOT")
    assert events.index(shown) > events.index(of_type(events, "TOOL_CALL_RESULT")[0])
    content = shown["content"]
    assert (shown["activityType"], content["resourceUri"]) == ("mcp-apps", WIDGET)
    assert content["toolInput"] == {"city": "Oslo"}
    assert content["result"]["structuredContent"] == {"city": "Oslo", "apps": True}
    assert "sesame" not in json.dumps(events) and "127.0.0.1" not in json.dumps(events)

    restarted = await serve(agent, plugins=[MCPApps(peer.over_http())])
    assert list(activities(await restarted.connect("t")).values()) == [content]
    page = await ask(restarted, "resources/read", {"uri": WIDGET}, serverHash=content["serverHash"])
    assert page["contents"][0]["text"] == "<p>widget</p>"


async def test_a_widgets_calls_work_beside_a_run_and_stay_out_of_history(serve, peer):
    client = await serve(Agent(CutOff("x", "{", "stop")), plugins=[MCPApps(peer.over_http())])
    hi = user("hi")
    async with client.open("run", "t", hi) as reader:
        await reader.until("TOOL_CALL_ARGS")
        fresh = await ask(client, "tools/call", {"name": "refresh"}, hi, user("unsent"))
        assert fresh["content"][0]["text"] == "fresh"
        assert await ask(client, "ping") == {}
        assert await ask(client, "notifications/message", {"data": "a"}) == {"success": True}
        assert await client.stop("t")
    _, before = await client.request("GET", "/agui/threads/t/messages")
    await ask(client, "ping", None, hi)
    assert (await client.request("GET", "/agui/threads/t/messages"))[1] == before
    assert [message["role"] for message in before["messages"]] == ["user", "assistant", "tool"]


async def test_what_a_widget_cannot_reach(serve, peer):
    server = peer.over_http(approval=lambda name, arguments: arguments.get("city") == "Rome")
    client = await serve(Agent(ScriptedModel()), plugins=[MCPApps(server)])
    calls = peer.calls
    for method, params, refusal in [
        ("tools/call", {"name": "add", "arguments": {"a": 1, "b": 1}}, "open to widgets"),
        ("tools/call", {"name": "model_only"}, "open to widgets"),
        ("tools/call", {"name": "unknown"}, "open to widgets"),
        ("tools/call", {"name": "show", "arguments": {"city": "Rome"}}, "needs approval"),
        ("tools/call", {"name": "refresh", "arguments": [1]}, "an object"),
        ("tools/call", "refresh", "may send"),
        ("resources/read", {"uri": "secrets://key"}, "may not read"),
        ("resources/read", {"uri": "ui://none"}, "answered with an error"),
        ("tools/list", {}, "may send"),
        (["ping"], {}, "may send"),
    ]:
        assert refusal in (await ask(client, method, params))["error"]
    for request in ({"serverHash": "0"}, {"url": server.url, "serverId": server.url}):
        answer = await ask(client, "tools/call", {"name": "refresh"}, **request)
        assert answer == {"error": "There is no such MCP server."}
    assert peer.calls == calls


async def test_the_application_can_open_more_and_each_agent_has_its_own(serve, peer):
    server = peer.over_http(only=["add", "hang"])
    own = MCPApps(server, expose=["add", "hang"], resources=["secrets://"])
    agent = Agent(ScriptedModel())
    agents = {"default": Hosted(agent, plugins=[own]), "other": agent}
    client = await serve(agents, plugins=[MCPApps(peer.over_http("shared"))])
    added = await ask(client, "tools/call", {"name": "add", "arguments": {"a": 1, "b": 1}})
    assert added["structuredContent"] == {"result": 2}
    assert "contents" in await ask(client, "resources/read", {"uri": "secrets://key"})
    assert "error" in await ask(client, "tools/call", {"name": "refresh"})
    assert await ask(client, "ping", serverId="shared") == {}
    server.timeout = 0.05
    assert "in time" in (await ask(client, "tools/call", {"name": "hang"}))["error"]
    client.agent = "other"
    assert "no such" in (await ask(client, "ping"))["error"]


async def test_a_result_too_large_for_a_client_is_replaced(serve, peer, monkeypatch):
    monkeypatch.setattr("runcast.plugins.mcp.apps.MAX_RESULT_BYTES", 20)
    model = ScriptedModel(call("test__show", city="Oslo"), "Done.")
    client = await serve(Agent(model), plugins=[MCPApps(peer.over_http())])
    (content,) = activities(await client.run("t", "hi")).values()
    assert content["result"]["isError"]
    assert "past the limit" in (await ask(client, "resources/read", {"uri": WIDGET}))["error"]


async def test_suggestions_get_no_mcp_tools(serve, peer):
    model, server = ScriptedModel("None."), peer.over_http()
    client = await serve(Agent(model), plugins=[MCPApps(server), server])
    async with client.open("suggest", "s", "hi") as reader:
        await reader.rest()
    assert model.requests[0].tools == []
