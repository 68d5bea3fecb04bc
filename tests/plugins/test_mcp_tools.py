"""An agent's tools from a real MCP server, over stdio and over HTTP."""

import asyncio
import subprocess
import sys

import psutil
import pytest

from runcast import Agent, Host, ScriptedModel
from runcast import events as ev
from runcast.agent.tools import TOOL_NAME
from runcast.errors import ConfigError
from runcast.models import call
from runcast.plugins import MCPServer
from tests.support.servers import ROOT, until


def calling(server, tool, /, **arguments):
    return Agent(ScriptedModel(call(tool, **arguments), "Done.", repeat=True), tools=[server])


async def step(server, tool, /, **arguments):
    (made,) = (await calling(server, tool, **arguments).run("go")).steps
    return made.status, made.output


async def names(server):
    return [tool.spec.name for tool in await server.list_tools()]


@pytest.fixture(params=["stdio", "http", "legacy"])
async def server(request, peer):
    if request.param == "stdio":
        async with peer.over_stdio() as server:
            yield server
    else:
        with peer.listening(request.param):
            async with peer.over_http() as server:
                yield server


async def test_results_progress_errors_stops_and_timeouts(server, peer):
    agent = calling(server, "test__add", a=2, b=3)
    async with agent.stream("go") as stream:
        progress = [event.data async for event in stream if isinstance(event, ev.ToolProgress)]
    assert stream.result.steps[0].output == "5"
    assert progress == [{"progress": 1, "total": 2, "message": "half"}]
    (spec,) = (spec for spec in agent.model.requests[0].tools if spec.name == "test__add")
    assert (spec.description, spec.parameters["required"]) == ("Add two integers.", ["a", "b"])
    status, output = await step(server, "test__refuse")
    assert status == "error" and "Out of stock." in output
    assert await step(server, "test__picture") == ("ok", "A dot.\n[image image/png: not shown]")

    async with calling(server, "test__hang").stream("go") as stream:
        await until(lambda: "hang" in peer.calls)
    assert stream.result.steps[0].status == "unknown"
    await until(lambda: "cancelled" in peer.calls)
    server.timeout = 0.05
    assert "timed out" in (await step(server, "test__hang"))[1]
    server.timeout = 100
    assert await step(server, "test__add", a=1, b=1) == ("ok", "2")
    assert len(peer.pids) == 1


async def test_a_call_that_kills_the_server_is_not_repeated(server, peer):
    status, output = await step(server, "test__die")
    assert status == "error" and "'test' went away" in output and "outcome is unknown" in output
    if server.command:
        assert await step(server, "test__add", a=1, b=1) == ("ok", "2")
    assert peer.calls.count("die") == 1


async def test_closing_answers_the_calls_in_flight(server, peer):
    hanging = asyncio.create_task(step(server, "test__hang"))
    await until(lambda: "hang" in peer.calls)
    await server.close()
    assert "outcome is unknown" in (await hanging)[1]


async def test_a_child_that_dies_while_idle_is_started_again(peer):
    async with peer.over_stdio() as server:
        session = await server.connect()
        psutil.Process(peer.pids[0]).kill()
        await until(lambda: session.ending)
        results = await asyncio.gather(*(step(server, "test__add", a=n, b=1) for n in range(5)))
    assert results == [("ok", str(n + 1)) for n in range(5)]
    assert len(peer.pids) == 2 and not peer.alive


@pytest.mark.parametrize("era", ["http", "legacy"])
async def test_a_server_that_is_down_fails_no_run_and_is_found_again(peer, era):
    async def adds():
        return await step(server, "test__add", a=1, b=1) == ("ok", "2")

    server = peer.over_http(headers={"X-Key": "sesame"})
    down = ("error", "The MCP server 'test' is unavailable. The call was not made.")
    assert await names(server) == ["test__reconnect"]
    assert await step(server, "test__reconnect") == down
    with peer.listening(era):
        await until(adds)
        assert await step(server, "test__header", name="x-key") == ("ok", "sesame")
    with peer.listening(era):
        await until(adds)  # A server of the older kind has forgotten its session.
    assert await step(server, "test__add", a=1, b=1) == down
    assert peer.calls == ["add", "add"]
    await server.close()


async def test_a_server_that_hangs_is_ended_and_later_runs_do_not_wait_for_it(peer, monkeypatch):
    monkeypatch.setattr("runcast.plugins.mcp.server.RETRY_SECONDS", 0.01)
    server = MCPServer("mute", command=sys.executable, args=["-c", "import sys; sys.stdin.read()"])
    before = set(psutil.Process().children())
    server.connect_timeout = 0.05
    assert await names(server) == ["mute__reconnect"]
    assert set(psutil.Process().children()) <= before
    server.connect_timeout = 3600

    async def is_trying_again():
        assert (await Agent(ScriptedModel("Hi."), tools=[server]).run("go")).text == "Hi."
        return set(psutil.Process().children()) - before

    await until(is_trying_again)
    await is_trying_again()
    await server.close()
    assert set(psutil.Process().children()) <= before


async def test_why_a_server_is_down_goes_to_the_log_alone_and_once(caplog, monkeypatch):
    monkeypatch.setattr("runcast.plugins.mcp.server.RETRY_SECONDS", 0)
    server = MCPServer("gone", command="no-such-command", env={"KEY": "sesame"})
    for _ in range(20):
        assert "no-such" not in (await step(server, "gone__reconnect"))[1]
    assert caplog.text.count("no-such-command") == 1 and "sesame" not in caplog.text


async def test_names_environment_and_a_changing_list(peer, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sesame")
    async with peer.over_stdio("1 odd.name", env={"GIVEN": "yes"}) as server:
        tools = {tool.name: tool.spec.name for tool in server.listing.values()}
        assert all(map(TOOL_NAME.fullmatch, tools.values()))
        assert len(set(tools.values())) == len(tools)
        assert tools["refresh"] not in await names(server)
        for original in ("files.read", "files_read", "x" * 100 + "2"):
            assert await step(server, tools[original]) == ("ok", original)
        assert await step(server, tools["variable"], name="GIVEN") == ("ok", "yes")
        assert await step(server, tools["variable"], name="OPENAI_API_KEY") == ("ok", "unset")
        await step(server, tools["grow"])
        monkeypatch.setattr("runcast.plugins.mcp.session._LISTING_SECONDS", 0)

        async def has_grown():
            return any("grown" in name for name in await names(server))

        await until(has_grown)


@pytest.mark.parametrize("rule", [True, ["add"], lambda name, arguments: arguments["a"] > 5])
async def test_approval_on_a_host_which_ends_the_child_as_it_closes(peer, rule):
    server = peer.over_stdio(approval=rule, only=["add"], prefix=False)
    model = ScriptedModel(call("add", a=9, b=1), "Done.")
    async with Host(Agent(model), store=":memory:", plugins=[server]) as host:
        (waiting,) = (await host.run("go", thread_id="t")).approvals
        assert not peer.calls and [spec.name for spec in model.requests[0].tools] == ["add"]
        result = await host.run(thread_id="t", decisions={waiting.id: True})
    assert result.steps[0].output == "10" and not peer.alive


SCRIPT = """
import asyncio, pathlib, sys
from runcast import Agent, ScriptedModel
from runcast.models import call
from tests.support.mcp_peer import Peer

peer = Peer(pathlib.Path(sys.argv[1]))
server = peer.over_stdio()
model = ScriptedModel(call("test__add", a=1, b=2), "Done.", repeat=True)
agent = Agent(model, tools=[server])
print(agent.run_sync("go").steps[0].output)
server.args.append("stubborn")
print(asyncio.run(agent.run("go")).steps[0].output)
"""


def test_a_plain_script_leaves_no_child_and_no_warning(peer):
    command = (sys.executable, "-W", "default", "-c", SCRIPT, peer.folder)
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=100)
    assert (done.stdout, done.stderr) == ("3\n3\n", "")
    assert len(peer.pids) == 2 and not peer.alive


def test_a_loop_that_ends_while_a_child_is_being_ended_still_ends_it(tmp_path):
    # The child notes that its input was closed, which is the first step, and then stays.
    closed = tmp_path / "closed"
    stay = "import sys, time; sys.stdin.read(); open(sys.argv[1], 'w'); time.sleep(60)"
    server = MCPServer("mute", command=sys.executable, args=["-c", stay, closed])
    before = set(psutil.Process().children())

    async def script():
        work = [asyncio.create_task(server.list_tools())]
        children = await until(lambda: set(psutil.Process().children()) - before)
        work.append(asyncio.create_task(server.close()))
        await until(lambda: closed.exists() or work[1].done())
        return children

    assert not any(child.is_running() for child in asyncio.run(script()))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"command": "a", "url": "http://127.0.0.1"},
        {"url": "127.0.0.1/mcp"},
        {"command": "a", "args": "--flag"},
        {"command": "a", "approval": "add"},
        {"command": "a", "env": {"PORT": 1}},
        {"command": "a", "timeout": 0},
    ],
)
def test_wrong_options_are_refused_at_once(options):
    with pytest.raises(ConfigError):
        MCPServer("test", **options)
