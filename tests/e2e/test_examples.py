"""Each example as a process, started as its first lines say, with the scripted upstream."""

import asyncio
import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys

import aiohttp
import pytest

from tests.support.agui import Client, of_type, text_of, transcript
from tests.support.servers import ROOT, free_port, process, until
from tests.support.upstream import words

EXAMPLES = ROOT / "examples"
CONTENT = "TEXT_MESSAGE_CONTENT"


@contextlib.contextmanager
def example(upstream, folder, *arguments, port=None):
    port, log = port or free_port(), folder / "output.log"
    env = {
        "PORT": str(port),
        "PYTHONPATH": os.pathsep.join([str(EXAMPLES), os.environ.get("PYTHONPATH", "")]),
        "RUNCAST_MODEL": "openai:mock",
        "OPENAI_BASE_URL": upstream.base_url,
        "OPENAI_API_KEY": "none",
    }
    with log.open("w") as output:
        options = {"cwd": folder, "stdout": output, "stderr": subprocess.STDOUT}
        with process(sys.executable, *arguments, port=port, env=env, **options) as child:
            child.log = log.read_text
            yield child
    assert "Traceback" not in child.log() and "never" not in child.log(), child.log()


@pytest.fixture(scope="module", params=["fastapi", "aiohttp", "django", "tornado"])
def server(request, upstream, tmp_path_factory):
    script = EXAMPLES / f"{request.param}_streaming.py"
    with example(upstream, tmp_path_factory.mktemp(request.param), script) as child:
        yield child


async def sse(http, url, prompt):
    async with http.post(f"{url}/sse", json={"prompt": prompt}) as response:
        assert response.content_type == "text/event-stream"
        while frame := await response.content.readuntil(b"\n\n"):
            yield json.loads(frame.removeprefix(b"data: "))


async def websocket(http, url, prompt):
    async with http.ws_connect(f"{url}/ws", origin=url) as socket:
        await socket.send_str(prompt)
        async for message in socket:
            yield message.json()
            if "text" not in message.json():
                break


transports = pytest.mark.parametrize("ask", [sse, websocket])


@transports
async def test_text_arrives_as_text(server, http, ask):
    prompt = '<b>"é"</b>\n\ndata: {"status": "forged"}\n\n'
    *pieces, last = [item async for item in ask(http, server.url, prompt)]
    assert "".join(piece["text"] for piece in pieces) == f"echo: {prompt}"
    assert last == {"status": "completed"}


@transports
async def test_a_cut_off_answer_ends_in_an_error(server, http, ask):
    *pieces, last = [item async for item in ask(http, server.url, "cut after 3")]
    assert "".join(piece["text"] for piece in pieces) == words(3) and list(last) == ["error"]


@transports
@pytest.mark.parametrize("prompt", ["tokens 100000 every 5", "stall after 3"])
@pytest.mark.parametrize("politely", [True, False])
async def test_a_client_that_leaves_closes_the_upstream(server, upstream, ask, prompt, politely):
    before = upstream.stats()["aborted"]
    async with (
        aiohttp.ClientSession() as http,
        contextlib.aclosing(ask(http, server.url, prompt)) as items,
    ):
        assert [(await anext(items))["text"] for _ in range(3)] == ["w0 ", "w1 ", "w2 "]
        assert upstream.stats()["open"] == 1
        if not politely:
            await http.close()
    await until(lambda: upstream.stats()["aborted"] == before + 1)


async def test_bad_requests_and_other_sites_are_refused(server, http, upstream):
    before = upstream.stats()["requests"]
    for body in ({"json": {}}, {"json": {"prompt": 1}}, {"data": '{"prompt": "as plain text"}'}):
        async with http.post(f"{server.url}/sse", **body) as response:
            assert 400 <= response.status < 500
    with pytest.raises(aiohttp.WSServerHandshakeError):
        await http.ws_connect(f"{server.url}/ws", origin="https://other.example")
    assert upstream.stats()["requests"] == before


async def test_the_mounted_app_keeps_its_users_apart(upstream, http, tmp_path):
    with example(upstream, tmp_path, EXAMPLES / "mounted_in_fastapi.py") as child:
        tokens = dict(line.split(": ") for line in child.log().splitlines() if "Bearer" in line)
        ada, bob, stranger = (
            Client(http, f"{child.url}/assistant", headers={"authorization": token})
            for token in (tokens["ada"], tokens["bob"], "Bearer wrong")
        )
        async with http.get(f"{child.url}/orders", headers=bob.headers) as response:
            assert await response.json() == ["two bicycles"]
        assert text_of(await ada.run("t", "call my_orders {}")) == 'result: ["a teapot"]'
        assert transcript(await bob.connect("t")) == []
        async with stranger.post("run", stranger.body("t", "hi")) as response:
            assert response.status == 401
        async with ada.open("run", "t", "stall after 1") as reader:
            await reader.until(CONTENT)
            assert not await bob.stop("t")
            await shuts_down_cleanly(child, reader)


async def shuts_down_cleanly(child, reader):
    child.terminate()
    async with asyncio.timeout(30):
        await reader.rest()  # It fails unless the stream ends as a whole run.
    await until(lambda: child.poll() is not None)
    assert child.returncode in (0, -signal.SIGTERM)  # uvicorn raises the signal again at its end.


@pytest.mark.parametrize("name", ["uvicorn", "hypercorn", "granian"])
async def test_the_app_under_each_server(name, upstream, http, tmp_path):
    port, lines = free_port(), (EXAMPLES / "any_asgi_server.py").read_text().splitlines()
    [command] = [line.replace("8000", str(port)) for line in lines if line.startswith(name)]
    with example(upstream, tmp_path, "-m", *shlex.split(command), port=port) as child:
        client = Client(http, child.url)
        events = await client.run("sum", 'call calculator {"expression": "6*7"}')
        assert text_of(events) == "result: 42"

        async with client.open("run", "rejoin", "tokens 100 every 5") as reader:
            await reader.until(CONTENT, 10)
        assert transcript(await client.connect("rejoin"))[-1] == ("assistant", words(100))

        async with client.open("run", "stop", "stall after 2") as reader:
            await reader.until(CONTENT, 2)
            assert await client.stop("stop")
            assert of_type(await reader.rest(), "RUN_FINISHED")
        await until(lambda: not upstream.stats()["open"])

        async with client.open("run", "term", "stall after 2") as reader:
            await reader.until(CONTENT, 2)
            await shuts_down_cleanly(child, reader)
    with example(upstream, tmp_path, "-m", *shlex.split(command), port=port):
        assert transcript(await client.connect("term"))[-1] == ("assistant", words(2))
        assert text_of(await client.run("term", "again")) == "echo: again"
