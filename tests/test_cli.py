"""The `runcast` command, as real processes."""

import contextlib
import json
import os
import re
import select
import socket
import subprocess
import sys
import time

import click
import psutil
import pytest

from runcast.cli import main
from tests.support.agui import Client, of_type, text_of
from tests.support.mcp_peer import Peer
from tests.support.servers import free_port, process, runcast_serve, until

RUNCAST = (sys.executable, "-m", "runcast")
APP = """
from runcast import Agent, Host, Model, ScriptedModel, tool
from runcast.server import create_app
import os

@tool(approval=True)
def refund(order: str) -> str:
    return f"refunded {order}"

agent = Agent(Model("openai-compatible:mock", base_url=os.environ["UPSTREAM"]), tools=[refund])
agents = {"default": agent, "other": Agent(ScriptedModel("the other one", RuntimeError("secret")))}
host = Host(agent)
app = create_app(agent)
number = 7
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, upstream):
    for name in [name for name in os.environ if name.startswith("RUNCAST_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UPSTREAM", upstream.base_url)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").write_text(APP)
    return tmp_path


def refusal(*arguments, without=()):
    """The one line that the command fails with. `without` names packages to hide."""
    hide = f"import sys; sys.modules.update(dict.fromkeys({without!r}))"
    command = (sys.executable, "-c", f"{hide}; from runcast.cli import main; main()", *arguments)
    done = subprocess.run(command, capture_output=True, text=True, input="", timeout=100)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("package", "arguments", "extra"),
    [
        ("uvicorn", "app:agent", "server"),
        ("starlette", "app:agent", "server"),
        ("asyncpg", "app:agent --store postgresql://127.0.0.1/none", "postgres"),
        ("mcp", "app:agent --mcp mcp.json", "mcp"),
        ("xllamacpp huggingface_hub gguf", "", "local"),
    ],
)
def test_a_missing_extra_is_named(folder, package, arguments, extra):
    (folder / "mcp.json").write_text('{"mcpServers": {"a": {"command": "a"}}}')
    line = refusal("serve", "--port", "0", *arguments.split(), without=package.split())
    assert f'pip install ".[{extra}]"' in line


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("serve app", "MODULE:ATTRIBUTE, like app:agent"),
        ("serve app.py:agent", "without .py: app:agent"),
        ("serve nowhere:agent", "no module nowhere. Run this in its folder"),
        ("serve app:nothing", "no 'nothing'. Name one of its agents"),
        ("serve app:number", "must be an Agent"),
        ("serve --model opnai:gpt-5", "opnai.*openai"),
        ("serve app:agent --model openai:gpt-5", "--model does not apply.*Leave it"),
        ("serve app:host --a2ui", "--a2ui does not apply.*Leave it"),
        ("serve app:agent --store app.py/runcast.db", "Cannot use the store.*--store"),
        ("serve app:agent --store app.py", "Cannot use the store.*--store"),
        ("serve app:agent --store :memory: --workers 2", "Give --store a file"),
        ("serve app:agent --host 0.0.0.0", "add --token SECRET, or --public"),
        ("serve app:app --host 0.0.0.0", "set auth= in app:app"),
        ("serve app:agent --token a --public", "Choose one"),
        ("serve app:agent --mcp none.json", "Cannot read none.json.*Name an MCP file"),
        ("chat app:agent --store app.py/runcast.db", "Cannot use the store.*--store"),
        ("chat app:agents --agent third", "Choose --agent from: default, other"),
    ],
)
def test_a_mistake_gets_one_line_of_advice(arguments, advice):
    port = ["--port", "0"] if arguments.startswith("serve") else []
    assert re.search(advice, refusal(*arguments.split(), *port))


def test_a_taken_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = refusal("serve", "app:agent", "--port", str(port))
    assert re.search(f"127.0.0.1:{port}: .*in use. Choose another --host or --port", line)


def test_an_unreachable_postgres():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/db"
        line = refusal("serve", "app:agent", "--port", "0", "--store", url)
    assert re.search("PostgreSQL.*Check", line) and "hunter2" not in line


@pytest.mark.parametrize("command", main.commands.values(), ids=main.commands)
def test_every_flag_reads_its_variable(command, monkeypatch):
    expected = {"target": "a:b"}
    monkeypatch.setenv("RUNCAST_APP", "a:b")
    for option in (param for param in command.params if isinstance(param, click.Option)):
        text = "true" if option.is_flag else "7"
        monkeypatch.setenv("RUNCAST_" + option.opts[0][2:].upper().replace("-", "_"), text)
        value = 7 if isinstance(option.type, click.IntRange) else option.is_flag or "7"
        expected[option.name] = (value,) if option.multiple else value
    parsed = command.make_context(command.name, []).params
    assert {name: parsed[name] for name in expected} == expected


async def test_variables_alone_set_up_a_server(folder, http, upstream):
    port, peer = free_port(), Peer(folder)
    peer.entry["args"].append("stubborn")
    entry = {**peer.entry, "connectTimeoutSeconds": 100}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"sums": entry}}))
    settings = {
        "MODEL": "openai-compatible:mock",
        "BASE_URL": upstream.base_url,
        "PORT": str(port),
        "STORE": "kept.db",
        "TOKEN": "sesame",
        "ALLOW_ORIGIN": "https://a.example https://b.example",
        "MCP": "mcp.json",
        "A2UI": "1",
        "OPEN_GENERATIVE_UI": "1",
    }
    env = {f"RUNCAST_{name}": value for name, value in settings.items()}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with process(*RUNCAST, "serve", port=port, env=env, **pipes) as server:
        assert (await Client(http, server.url).request("GET", "/agui/info"))[0] == 401
        headers = {"Authorization": "Bearer sesame", "Origin": "https://b.example"}
        client = Client(http, server.url, headers=headers)
        _, info = await client.request("GET", "/agui/info")
        assert info["a2uiEnabled"] and info["openGenerativeUIEnabled"]
        assert text_of(await client.run("t", 'call sums__add {"a": 2, "b": 3}')) == "result: 5"
        events = await client.run("t", 'call sums__show {"city": "Oslo"}')
        assert [e["activityType"] for e in of_type(events, "ACTIVITY_SNAPSHOT")] == ["mcp-apps"]
        server.terminate()
        output = server.communicate(timeout=60)[0]
    assert server.returncode == 0 and peer.pids and not peer.alive
    assert f"Runcast is at {server.url}" in output and "'sums' has" in output
    assert f"stored in {folder / 'kept.db'}" in output
    assert "sesame" not in output and "Traceback" not in output


@pytest.mark.parametrize("target", ["app:app", "app:host", "app:agents --workers 2"])
async def test_it_serves_the_users_object_and_says_where_threads_are(folder, http, target):
    log = folder / "log"
    with log.open("w") as file, runcast_serve(*target.split(), stderr=file) as server:
        client = Client(http, server.url)
        assert text_of(await client.run("t", "hi")) == "echo: hi"
        _, info = await client.request("GET", "/agui/info")
        assert not {"a2ui", "a2uiEnabled", "openGenerativeUIEnabled"} & info.keys()
    assert f"stored in {folder / 'runcast.db'}" in log.read_text()
    assert server.returncode == 0


def test_the_plug_ins_are_loaded_only_when_asked_for():
    check = (
        "import sys, runcast.cli, runcast.server; assert 'runcast.plugins' not in sys.modules;"
        "import runcast.plugins; assert 'mcp' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


class Terminal:
    def __init__(self, fd, child):
        self.fd, self.child, self._unread = fd, child, b""

    def type(self, keys):
        # Python's `input` misses a Ctrl-C that comes after its prompt but before it waits.
        while psutil.Process(self.child.pid).status() == psutil.STATUS_RUNNING:
            time.sleep(0.001)
        os.write(self.fd, keys.encode())

    def shows(self, text):
        """What came before the text."""
        deadline = time.monotonic() + 90
        while text.encode() not in self._unread:
            ready = select.select([self.fd], [], [], max(deadline - time.monotonic(), 0))[0]
            assert ready, f"no {text!r} in {self._unread!r}"
            self._unread += os.read(self.fd, 4096)
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode()

    def ask(self, line):
        self.shows("> ")
        self.type(f"{line}\n")


@contextlib.contextmanager
def chat(*arguments):
    ours, theirs = pytest.importorskip("pty").openpty()
    start = "import os; os.login_tty(os.dup(0)); from runcast.cli import main; main()"
    command = (sys.executable, "-c", start, "chat", *arguments)
    with subprocess.Popen(command, stdin=theirs, env={**os.environ, "TERM": "dumb"}) as child:
        try:
            yield (terminal := Terminal(ours, child))
            terminal.shows("> ")
            terminal.type("\x04")
            assert child.wait(60) == 0
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)


async def test_chat_streams_and_ctrl_c_stops_only_the_answer(upstream):
    aborted = upstream.stats()["aborted"]
    with chat(*upstream.flags) as terminal:
        terminal.ask("stall after 3")
        terminal.shows("w0 w1 w2")
        terminal.type("\x03")
        terminal.shows("[stopped]")
        await until(lambda: upstream.stats()["aborted"] > aborted)
        terminal.ask("status 400")
        terminal.shows("\x1b[31m")
        terminal.ask('call calculator {"expression": "6 * 7"}')
        terminal.shows('[calculator({"expression": "6 * 7"}) = 42]')
        terminal.shows("result: 42")
    said = [
        message.get("content") or "" for message in upstream.stats()["last_request"]["messages"]
    ]
    assert any(text.startswith("w0 w1 w2") for text in said)


def test_chat_asks_for_approval():
    with chat("app:agent") as terminal:
        for keys, outcome in (("y\n", "refunded 7"), ("\n", "declined"), ("\x03", "[stopped]")):
            terminal.ask('call refund {"order": "7"}')
            terminal.shows('Allow refund({"order": "7"})? [y/N] ')
            terminal.type(keys)
            assert "refunded" not in terminal.shows(outcome)
        terminal.ask("hello")
        assert "refunded" not in terminal.shows("echo: hello")


def piped(lines, *arguments):
    done = subprocess.run((*RUNCAST, "chat", *arguments), input=lines.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def test_chat_carries_a_thread_on_and_keeps_the_terminal_from_the_model(upstream):
    first = piped("a\x1b]0;title\x07b\n", "app:agent", "--store", "chat.db")
    assert "echo: a]0;titleb" in first
    thread = re.search(r"--thread (\w+)", first)[1]
    second = piped(
        'call refund {"order": "\u202e7"}\n', "app:agent", "--store", "chat.db", "--thread", thread
    )
    assert r'Allow refund({"order": "\u202e7"})' in second
    assert len(upstream.stats()["last_request"]["messages"]) == 3


def test_chat_picks_an_agent_and_outlives_its_crash():
    output = piped("one\ntwo\n", "app:agents", "--agent", "other")
    assert "the other one" in output and "failed unexpectedly" in output
