"""Streams through a real nginx, with the manual's configuration and with a bare `proxy_pass`."""

import asyncio
import contextlib
import os
import re
import shutil

import aiohttp
import pytest

from runcast import Agent
from runcast.models.base import Reply
from tests.support.chat import Chat, tokens
from tests.support.servers import ROOT, free_port, process, until

READ_TIMEOUT, HEARTBEAT = 2, 0.2
BARE = (
    "server { listen 80; location / { proxy_pass http://127.0.0.1:8000; proxy_read_timeout 1m; } }"
)
QUESTION = {"id": "m", "role": "user", "content": "go", "parts": [{"type": "text", "text": "go"}]}
STREAMS = {
    "/api/v1/chat/stream": {"message": "go"},
    "/api/chat": {"id": "ai-sdk", "messages": [QUESTION]},
    "/agui/agent/default/run": {"threadId": "ag-ui", "runId": "r", "messages": [QUESTION]},
}


def manual():
    [block] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/proxy.md").read_text("utf-8"), re.S)
    return block


class Puppet:
    """A model that says nothing until the test hands it a token. None ends the answer."""

    name = "puppet"

    def __init__(self):
        self.listeners = []

    def say(self, token):
        for queue in self.listeners:
            queue.put_nowait(token)

    async def generate(self, request, emit):
        self.listeners.append(queue := asyncio.Queue())
        while (token := await queue.get()) is not None:
            await emit([token])
        return Reply()


def replaced(text, pattern, new):
    text, count = re.subn(pattern, new, text)
    assert count == 1, pattern
    return text


@pytest.fixture
async def behind(serve, tmp_path):
    """Only the ports and the read timeout differ from the given configuration."""
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    assert nginx, "Install nginx."
    async with contextlib.AsyncExitStack() as stack:

        async def start(site, heartbeat=HEARTBEAT, auth="sesame"):
            model, port = Puppet(), free_port()
            server = await serve(Agent(model), auth=auth, heartbeat=heartbeat)
            site = replaced(site, "listen 80;", f"listen 127.0.0.1:{port};")
            site = replaced(site, r"127\.0\.0\.1:8000", server.url.removeprefix("http://"))
            site = replaced(site, r"read_timeout \w+", f"read_timeout {READ_TIMEOUT}s")
            kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
            folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
            (tmp_path / "nginx.conf").write_text(
                "daemon off; master_process off; pid nginx.pid; events {}"
                f"http {{ access_log off; {folders} {site} }}"
            )
            command = (nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr")
            proxy = stack.enter_context(process(*command, port=port))
            http = aiohttp.ClientSession(proxy.url, headers={"Authorization": "Bearer sesame"})
            chat = Chat(await stack.enter_async_context(http), "")
            chat.app, chat.origin = server.app, proxy.url
            return chat, model

        yield start


async def read_past(response, marker, count=1):
    async with asyncio.timeout(60):
        while count:
            line = await response.content.readline()
            assert line, "The stream ended."
            count -= marker in line.decode()


@pytest.mark.parametrize("site", [manual(), BARE], ids=["manual", "bare"])
async def test_tokens_arrive_one_by_one_and_heartbeats_outlast_the_read_timeout(behind, site):
    chat, model = await behind(site)
    responses = [await chat.http.post(path, json=body) for path, body in STREAMS.items()]
    assert [response.headers["Server"][:5] for response in responses] == ["nginx"] * 3
    await until(lambda: len(model.listeners) == len(STREAMS))
    for index in range(5):
        model.say(f"<{index}>")
        for response in responses:
            await read_past(response, f"<{index}>")
    beats = int(2 * READ_TIMEOUT / HEARTBEAT)
    await asyncio.gather(*(read_past(response, ": heartbeat", beats) for response in responses))
    model.say("<last>")
    model.say(None)
    for response in responses:
        assert "<last>" in await response.text()


async def test_without_heartbeats_the_same_silence_cuts_the_stream(behind):
    chat, _ = await behind(BARE, heartbeat=0)
    with pytest.raises(aiohttp.ClientPayloadError):
        await chat.stream("go")


async def test_the_manuals_configuration_carries_the_websocket(behind):
    chat, model = await behind(manual())
    async with chat.http.ws_connect(f"{chat.url}/ws", origin=chat.origin) as socket:
        await socket.send_json({"message": "go"})
        for _ in range(int(2 * READ_TIMEOUT / HEARTBEAT)):
            assert (await socket.receive_json())["event"] in ("connected", "heartbeat")
        await until(lambda: model.listeners)
        model.say("Here.")
        while not (text := tokens([await socket.receive_json()])):
            pass
        assert text == "Here."


async def test_large_bodies_slashes_in_ids_and_disconnects_pass_through(behind):
    chat, _ = await behind(manual())
    async with chat.open("x" * (2 << 20), "a/b") as reader:
        await reader.until("connected")
        assert (await chat.history("a/b"))["running"]
    await until(lambda: not chat.app.host.runs())
    assert (await chat.history("a/b"))["messages"][-1]["reason"] == "orphan"


async def test_a_server_with_no_access_rule_refuses_the_proxy(behind):
    chat, _ = await behind(manual(), auth=None)
    assert "--token" in (await chat.ask("go", status=403))["message"]
