"""Signals and crashes, with real processes."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from runcast import Agent, Host, ScriptedModel
from runcast.server import shutdown
from tests.support.agui import Client, of_type, text_of, transcript
from tests.support.servers import ROOT, free_port, process, until
from tests.support.sockets import never_reading
from tests.support.upstream import words

CONTENT = "TEXT_MESSAGE_CONTENT"
COMMANDS = {
    "serve": ("runcast", "serve", "tests.support.served:app"),
    "workers": ("runcast", "serve", "tests.support.served:app", "--workers", 2),
    "uvicorn": ("uvicorn", "tests.support.served:app"),
    "mounted": ("uvicorn", "tests.support.served:mounted"),
}


@pytest.fixture
def start(http, upstream, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(way, **options):
            env = {"UPSTREAM": upstream.base_url, "OPTIONS": json.dumps(options)}
            port = free_port()
            server = stack.enter_context(
                process(
                    *(sys.executable, "-m", *COMMANDS[way], "--port", port),
                    port=port,
                    env={**env, "PYTHONPATH": str(ROOT)},
                    cwd=tmp_path,
                    start_new_session=True,
                    stdout=subprocess.DEVNULL,
                    stderr=stack.enter_context((tmp_path / "log").open("a")),
                )
            )
            return server, Client(http, server.url + ("/under" if way == "mounted" else ""))

        yield start


async def exited(server):
    await until(lambda: server.poll() is not None)


async def outcome_of(tmp_path, thread):
    async with Host(Agent(ScriptedModel()), store=tmp_path / "runcast.db") as host:
        [outcome] = (await host.threads.get(thread)).outcomes.values()
    return outcome.status, outcome.reason


async def draining(client):
    return (await client.request("GET", "/health"))[0] == 503


@pytest.mark.parametrize(
    ("way", "number", "send"),
    [
        ("serve", signal.SIGTERM, os.kill),
        ("serve", signal.SIGINT, os.killpg),
        ("workers", signal.SIGTERM, os.kill),
        ("workers", signal.SIGTERM, os.killpg),
        ("workers", signal.SIGINT, os.killpg),
        ("uvicorn", signal.SIGTERM, os.kill),
        ("uvicorn", signal.SIGINT, os.killpg),
        ("mounted", signal.SIGTERM, os.kill),
        ("mounted", signal.SIGINT, os.killpg),
    ],
    ids=lambda value: getattr(value, "name", None) or getattr(value, "__name__", value),
)
async def test_a_signal_lets_short_runs_finish_and_stops_the_rest(
    start, tmp_path, way, number, send
):
    server, client = start(way, shutdown_grace=3)
    async with client.open("run", "long", "stall after 2") as long:
        await long.until(CONTENT, 2)
        async with (
            client.open("connect", "long") as watcher,
            client.open("run", "short", "tokens 6 every 200") as short,
        ):
            send(server.pid, number)
            assert text_of(await short.rest()) == words(6)
            assert (await watcher.rest())[-1]["type"] in ("RUN_FINISHED", "RUN_ERROR")
        await long.rest()
    await exited(server)
    assert server.returncode in (0, -number)
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert await outcome_of(tmp_path, "short") == ("completed", None)
    assert await outcome_of(tmp_path, "long") == ("stopped", "shutdown")


async def test_all_apps_refuse_new_runs_and_a_second_ctrl_c_ends_the_grace(start, http, tmp_path):
    server, client = start("mounted", shutdown_grace=600)
    second = Client(http, server.url + "/second")
    async with client.open("run", "a", "stall after 1"), second.open("run", "b", "stall after 1"):
        server.send_signal(signal.SIGINT)
        for app in (client, second):
            await until(lambda app=app: draining(app))
            async with app.post("run", app.body("new", "Hi")) as refusal:
                assert (refusal.status, refusal.headers["retry-after"]) == (503, "1")
        server.send_signal(signal.SIGINT)
        await exited(server)
    assert await outcome_of(tmp_path, "b") == ("stopped", "shutdown")


async def test_a_client_that_never_reads_does_not_hold_up_plain_uvicorn(start):
    server, client = start("uvicorn", shutdown_grace=0, send_timeout=600)
    body = client.body("t", "tokens 100000 every 0")
    await client.run("t", *body["messages"], runId=body["runId"])
    with never_reading(client.url, "/agui/agent/default/run", body) as stalled:
        await asyncio.to_thread(stalled.recv, 1)
        server.terminate()
        await exited(server)


async def test_a_process_that_ignores_the_signal_serves_again(monkeypatch, store_path):
    monkeypatch.setattr(shutdown, "RESUME_SECONDS", 0.05)
    heard, interrupt = [], signal.getsignal(signal.SIGINT)
    terminate = signal.signal(signal.SIGTERM, lambda *_: heard.append(host.draining))
    try:
        async with Host(Agent(ScriptedModel("Hi", repeat=True)), store=store_path) as host:
            shutdown.drain_on_signals(host)
            for times in (1, 2):
                signal.raise_signal(signal.SIGTERM)
                await until(lambda times=times: heard == [True] * times and not host.draining)
                assert (await host.run("Hello")).text == "Hi"
    finally:
        signal.signal(signal.SIGTERM, terminate)
        signal.signal(signal.SIGINT, interrupt)


async def test_after_a_kill_all_that_was_seen_is_there_and_no_tool_runs_again(start, tmp_path):
    server, client = start("serve", lease=2)
    async with (
        client.open("run", "text", "tokens 9000 every 2") as reader,
        client.open("run", "tool", "call charge {}"),
    ):
        await reader.until(CONTENT, 150)
        await until((tmp_path / "charges").exists)
        await until((tmp_path / "charges").read_text)
        server.kill()
    _, client = start("serve", lease=2)
    assert transcript(await client.connect("text"))[-1][1].startswith(words(150))
    assert "Outcome unknown" in transcript(await client.connect("tool"))[-1][1]
    assert await outcome_of(tmp_path, "text") == ("lost", None)
    assert of_type(await client.run("tool", "Go on"), "RUN_FINISHED")
    assert (tmp_path / "charges").read_text() == "charged\n"


def test_serving_other_machines_needs_a_choice(upstream, tmp_path):
    command = [sys.executable, "-m", "runcast", "serve", "--host", "0.0.0.0", *upstream.flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0 and "--token" in done.stderr and "--public" in done.stderr
