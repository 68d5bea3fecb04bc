"""Metrics, `/health` and the log line."""

import asyncio
import contextlib
import logging

import aiohttp
import psutil
from prometheus_client.parser import text_string_to_metric_families

from runcast import Agent, calculator
from runcast.errors import RunError
from runcast.models import ScriptedModel, call
from tests.support.chat import Chat
from tests.support.servers import runcast_serve, until

ACTIVE, RUNS = "ai_chat_stream_active", "ai_chat_stream_duration_seconds_count"


async def scrape(http, url):
    """Samples by `name label label`."""
    async with http.get(f"{url}/metrics") as response:
        assert response.status == 200 and response.content_type == "text/plain"
        families = text_string_to_metric_families(await response.text())
    samples = (sample for family in families for sample in family.samples)
    return {" ".join([s.name, *sorted(s.labels.values())]): s.value for s in samples}


async def test_runs_of_every_protocol_count(serve, upstream, http):
    client = await serve(Agent(upstream.model(retries=0), tools=[calculator]))
    chat = Chat.of(client)
    done = await chat.ask('call calculator {"expression": "1+1"}', "a")
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "status 500"}]}
    async with http.post(f"{client.url}/api/chat", json={"id": "b", "messages": [message]}) as sent:
        await sent.read()
    async with client.open("run", "c", "stall after 1") as reader:
        await reader.until("TEXT_MESSAGE_CONTENT")
        assert (await scrape(http, client.url))[ACTIVE] == 1
        await client.stop("c")
    samples = await scrape(http, client.url)
    expected = {
        ACTIVE: 0,
        RUNS: 3,
        "ai_chat_first_token_seconds_count": 2,
        "ai_chat_stream_errors_total LLM_PROVIDER_ERROR": 1,
        "ai_tool_calls_total calculator ok": 1,
        "ai_tool_duration_seconds_count calculator": 1,
        "ai_tokens_total input": done["usage"]["inputTokens"],
        "ai_tokens_total output": done["usage"]["outputTokens"],
    }
    assert {name: samples.get(name) for name in expected} == expected
    other = await serve(Agent(ScriptedModel()))
    assert (await scrape(http, other.url))[RUNS] == 0


async def test_no_label_comes_from_a_client_or_a_model(serve, http):
    client = await serve(Agent(ScriptedModel(call("chosen"), RunError("No.", "chosen"))))
    await Chat.of(client).ask("chosen", "chosen", status=500)
    samples = await scrape(http, client.url)
    assert samples["ai_tool_calls_total (unknown) error"] == 1
    assert samples["ai_chat_stream_errors_total INTERNAL_ERROR"] == 1
    assert not [name for name in samples if "chosen" in name or name.startswith("ai_tokens")]


async def test_metrics_need_access_and_health_does_not(serve):
    client = await serve(Agent(ScriptedModel()), auth="sesame")
    chat = Chat.of(client)
    await chat.call("GET", f"{client.url}/metrics", 401)
    async with aiohttp.ClientSession(headers={"Authorization": "Bearer sesame"}) as holder:
        assert (await scrape(holder, client.url))[ACTIVE] == 0
    assert await chat.call("GET", f"{client.url}/health") == {"status": "ok"}
    await client.app.host.drain()
    assert await chat.call("GET", f"{client.url}/health", 503) == {"status": "draining"}


async def test_one_log_line_a_run_with_ids_and_no_text(serve, caplog):
    model = ScriptedModel(call("calculator", expression="private"), "private")
    chat = Chat.of(await serve(Agent(model, tools=[calculator])))
    with caplog.at_level(logging.INFO, "runcast"):
        await chat.ask("private", "the\u2028thread", streamId="the-run")
    [line] = "\n".join(r.getMessage() for r in caplog.records if r.name == "runcast").splitlines()
    assert "the-run" in line and r"the\u2028thread" in line and "status=completed" in line
    assert "private" not in line


async def start_runs(chat, session, server):
    """Finish one run and leave another in flight. Returns the worker that has that one."""
    await chat.ask("hi", session)
    async with chat.open("stall after 1", session, onDisconnect="continue") as reader:
        address = reader.response.connection.transport.get_extra_info("sockname")
        workers = psutil.Process(server.pid).children()
        return next(w for w in workers if address in [c.raddr for c in w.net_connections()])


async def test_workers_add_up_and_a_killed_one_is_not_active(upstream, tmp_path):
    async def reads(name, value):
        with contextlib.suppress(aiohttp.ClientConnectionError):  # The one that was just killed.
            return (await scrape(http, server.url))[name] == value

    with runcast_serve(*upstream.flags, "--workers", 2, cwd=tmp_path) as server:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as http:
            chat, owners = Chat(http, server.url), []

            async def both_have_runs():
                assert len(owners) < 300
                owners.append(await start_runs(chat, str(len(owners)), server))
                return len(set(owners)) == 2 or await asyncio.sleep(0.05)

            await until(both_have_runs, 60)
            await until(lambda: reads(ACTIVE, len(owners)))
            assert await reads(RUNS, len(owners))
            owners[0].kill()
            await until(lambda: reads(ACTIVE, 1))
            await chat.stop(str(len(owners) - 1))
            await until(lambda: reads(ACTIVE, 0))
