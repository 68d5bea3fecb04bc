"""Each error code of the chat API, from its real cause."""

import asyncio

import pytest

from runcast import Agent, Model, calculator
from runcast.models import ScriptedModel, call
from tests.support.chat import Chat, tokens
from tests.support.servers import runcast_serve
from tests.support.upstream import words


@pytest.fixture
async def chat(serve, upstream, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    sums = ScriptedModel(call("calculator", expression="1"), repeat=True)
    agents = {
        "default": Agent(upstream.model(retries=0)),
        "refused": Agent(Model("openai:mock", base_url=upstream.base_url, retries=0)),
        "hasty": Agent(upstream.model(), timeout=0.05),
        "restless": Agent(sums, tools=[calculator], max_steps=2),
        "broken": Agent(ScriptedModel(KeyError("secret"), repeat=True)),
    }
    return Chat.of(await serve(agents, max_body_bytes=1000, max_runs=1))


@pytest.mark.parametrize(
    ("agent", "message", "code", "status", "retryable"),
    [
        ("refused", "status 401", "AI_NOT_CONFIGURED", 503, False),
        ("default", "status 500", "LLM_PROVIDER_ERROR", 502, True),
        ("default", "status 400", "LLM_PROVIDER_ERROR", 502, False),
        ("default", "cut after 2", "LLM_PROVIDER_ERROR", 502, True),
        ("hasty", "stall after 1", "TIMEOUT", 504, True),
        ("restless", "go", "MAX_STEPS_EXCEEDED", 422, False),
        ("broken", "go", "INTERNAL_ERROR", 500, False),
    ],
)
async def test_a_failed_run_is_an_event_or_a_status(chat, agent, message, code, status, retryable):
    frames = await chat.stream(message, "streamed", agentId=agent)
    error = await chat.ask(message, status=status, agentId=agent)
    assert (frames[-1]["event"], frames[-1]["data"]) == ("error", error)
    assert error == {"code": code, "message": error["message"], "retryable": retryable}
    assert "secret" not in error["message"]
    assert ("api_key" in error["message"]) == (agent == "refused")
    stored = (await chat.history("streamed"))["messages"][-1]
    assert (stored["status"], stored["error"], stored["answer"]) == (
        "failed",
        error,
        tokens(frames),
    )


@pytest.mark.parametrize("route", ["", "/stream"])
@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("{}", "message"),
        ('{"message": " \\n"}', "message"),
        ('{"message": 5}', "message"),
        ('{"message": "hi", "sessionId": 5}', "sessionId"),
        ('{"message": "hi", "sessionId": ""}', "sessionId"),
        ('{"message": "hi", "agentId": "nobody"}', "agentId"),
        ('{"message": "hi", "onDisconnect": "maybe"}', "onDisconnect"),
        ('{"message": "hi", "streamId": "r"}', "sessionId"),
        ('{"message": hi}', "JSON"),
        ("[]", "object"),
    ],
)
async def test_a_bad_request_names_its_field(chat, route, body, named):
    headers = {"Content-Type": "application/json"}
    error = await chat.call("POST", chat.url + route, 400, data=body, headers=headers)
    assert (error["code"], error["retryable"]) == ("INVALID_REQUEST", False)
    assert named in error["message"]


async def test_limits(chat):
    assert (await chat.ask("x" * 1000, status=413))["code"] == "REQUEST_TOO_LARGE"
    async with chat.open("stall after 1"), chat.http.post(chat.url, json={"message": "hi"}) as full:
        assert (full.status, (await full.json())["code"]) == (503, "OVERLOADED")
        assert "Retry-After" in full.headers


async def test_a_run_whose_worker_died_is_lost(serve, http, upstream, store_path, tmp_path):
    survivor = Chat.of(await serve(Agent(upstream.model()), lease=1))
    (tmp_path / "doomed.py").write_text(
        "from runcast import Agent, Model\n"
        "from runcast.server import create_app\n"
        f"model = Model('openai-compatible:mock', base_url={upstream.base_url!r})\n"
        f"app = create_app(Agent(model), store={str(store_path)!r}, lease=2)\n"
    )
    with runcast_serve("doomed:app", cwd=tmp_path) as server:
        async with Chat(http, server.url).open("stall after 2", streamId="r") as reader:
            await reader.until("token", 2)
            waiting = asyncio.create_task(survivor.ask("again", status=503, streamId="r"))
            server.kill()
    async with survivor.resume(reader.cursor) as reader:
        error = (await reader.rest())[-1]["data"]
    assert (error["code"], error["retryable"]) == ("RUN_LOST", True)
    assert await waiting == error
    stored = (await survivor.history())["messages"][-1]
    assert (stored["status"], stored["answer"]) == ("lost", words(2))
