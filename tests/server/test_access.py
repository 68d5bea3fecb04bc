"""Who gets in, on every route, and what is refused as too much."""

import asyncio
import json

import psutil
import pytest

from runcast import Agent, ScriptedModel, tool
from runcast.agent import run
from runcast.models import call
from runcast.server import PUBLIC, create_app
from runcast.server.routing import Protocol, Route
from tests.support.agui import of_type, transcript, user
from tests.support.malformed import bombard
from tests.support.probes import Probe, by_header, probes, send, uncovered, walk
from tests.support.servers import serving, until
from tests.support.sockets import never_reading

RUN = "/agui/agent/default/run"


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def agent(upstream, refunds):
    @tool(approval=True)
    async def refund(order: str) -> None:
        refunds.append(order)

    return Agent(upstream.model(), tools=[refund])


async def statuses(client, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return {(await send(client.http, client.url, probe, headers))[0] for probe in probes()}


def test_the_probes_cover_every_route_and_notice_a_new_one(agent):
    app = create_app(agent, debug=True)
    assert uncovered(app) == []
    routes = [route for protocol in app.protocols.values() for route in protocol.routes]
    assert [route.path for route in routes if route.access == "anyone"] == ["/health"]
    assert all(r.method == "GET" and "{" not in r.path for r in routes if r.access == "page")
    app.protocols["new"] = Protocol("/new", [Route("GET", "/{thread}", None)], None)
    assert uncovered(app) == ["GET /new/{thread}"]


async def test_no_route_lets_one_user_reach_anothers_thread(serve, agent, refunds):
    client = await serve(agent, auth=by_header, debug=True)
    assert await walk(client.http, client.url) == 2 * len(probes())
    assert refunds == []


async def test_the_walk_notices_a_route_that_forgets_the_user(serve, agent, monkeypatch):
    client = await serve(agent, auth=by_header, debug=True)
    stop = client.app.host.stop
    monkeypatch.setattr(client.app.host, "stop", lambda id, user, run_id: stop(id, user="ann"))
    with pytest.raises(AssertionError, match="stop/flight-x"):
        await walk(client.http, client.url)


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "example.com"},
        {"host": "127.0.0.1.example.com"},
        {"x_forwarded_for": "127.0.0.1"},
        {"forwarded": "for=192.0.2.1"},
        {"origin": "https://example.com"},
        {"origin": "http://localhost:1"},
        {"origin": "null"},
        {"referer": "https://example.com/page"},
        {"sec_fetch_site": "cross-site"},
    ],
    ids=str,
)
async def test_by_default_proxies_and_other_sites_are_refused(serve, agent, headers):
    assert await statuses(await serve(agent, debug=True), **headers) == {403}


async def test_by_default_another_machine_is_told_what_to_set(agent, http):
    app = create_app(agent, store=":memory:")

    async def from_afar(scope, receive, send):
        await app({**scope, "client": ("192.0.2.1", 1)}, receive, send)

    async with serving(from_afar) as url:
        for probe in (*probes(), Probe("GET", "/")):
            status, text = await send(http, url, probe)
            assert status == 403 and ("--token" in text or probe.method == "WEBSOCKET")
        assert (await send(http, url, Probe("GET", "/health")))[0] == 200


async def test_a_token_lets_in_only_its_holders(serve, agent):
    client = await serve(agent, auth="sesame", debug=True)
    for offered in ("", "Bearer", "Bearer sesam", "Basic sesame", "Bearer é"):
        assert await statuses(client, authorization=offered) == {401}
    admitted = await statuses(client, authorization="Bearer sesame", host="example.com")
    assert 200 in admitted and not admitted & {401, 403, 500}


@pytest.mark.parametrize(("answer", "status"), [(None, 401), ("", 401), (True, 500)])
async def test_a_function_that_names_nobody_lets_nobody_in(serve, agent, answer, status):
    assert await statuses(await serve(agent, auth=lambda request: answer)) == {status}


async def test_a_public_server_neither_lists_nor_clears(serve, agent):
    client = await serve(agent, auth=PUBLIC, debug=True)
    for probe in probes():
        status, _ = await send(client.http, client.url, probe, {"host": "example.com"})
        assert (status == 403) == ("/threads?" in str(probe) or "/clear" in str(probe)), probe


async def test_only_allowed_origins_get_in(serve, agent):
    allowed = "https://app.example"
    client = await serve(agent, auth=by_header, allow_origins=[allowed], debug=True)
    assert await statuses(client, x_user="a", origin=allowed + ".com") == {403}
    for origin in (allowed, client.url):
        assert not await statuses(client, x_user="a", origin=origin) & {401, 403, 500}
    async with client.http.options(client.url + RUN, headers={"origin": allowed}) as preflight:
        assert preflight.headers["access-control-allow-origin"] == allowed


async def test_bodies_past_a_limit_are_refused_by_name(serve, agent):
    client = await serve(agent, max_body_bytes=2000, max_messages=2, body_timeout=2)

    async def pieces(size, stall=False):
        yield b" " * size
        if stall:
            await asyncio.Event().wait()

    deep = json.loads("[" * 102 + "]" * 102)
    for status, words, data in [
        (413, "2000 bytes", b" " * 2001),
        (413, "2000 bytes", pieces(2001)),
        (408, "2 s", pieces(1, stall=True)),
        (400, "100 levels", json.dumps(client.body("t", "Hi", state=deep))),
        (400, "256 characters", json.dumps(client.body("t" * 257, "Hi"))),
        (400, "256 characters", json.dumps(client.body("t", "Hi", runId="r" * 257))),
        (400, "256 characters", json.dumps(client.body("t", user("Hi", "m" * 257)))),
        (400, "2 messages", json.dumps(client.body("t", "a", "b", "c"))),
        (400, "control characters", json.dumps(client.body("a\0b", "Hi"))),
        (400, "Invalid request", json.dumps(client.body("t", "\ud800"))),
    ]:
        labelled = {"content-type": "application/json"}
        found, reply = await client.request("POST", RUN, data=data, headers=labelled)
        assert found == status and words in reply["message"], reply
    assert (await client.request("POST", RUN, data=json.dumps(client.body("t", "Hi"))))[0] == 415
    assert await client.connect("t") == []


async def test_runs_and_subscribers_past_their_limits_are_refused(serve, agent):
    client = await serve(agent, max_runs=1, max_subscribers=1)
    async with client.open("run", "t", "stall after 1"):
        for action, thread, words in (("run", "u", "1 runs"), ("connect", "t", "1 subscribers")):
            async with client.post(action, client.body(thread, "Hi")) as refusal:
                assert refusal.status == 503 and words in await refusal.text()
        await client.stop("t")
    assert of_type(await client.run("u", "Hi"), "RUN_FINISHED")


async def test_output_and_results_past_their_limits_are_errors(serve, monkeypatch):
    async def dump() -> str:
        return "x" * ((1 << 20) + 1)

    monkeypatch.setattr(run, "MAX_OUTPUT_BYTES", 1 << 20)
    client = await serve(Agent(ScriptedModel(call("dump"), ["y" * 50_000] * 30), tools=[dump]))
    events = await client.run("t", "Hi")
    assert "past the limit" in of_type(events, "TOOL_CALL_RESULT")[0]["content"]
    assert events[-1]["code"] == "output_too_large"


async def test_a_subscriber_that_never_reads_loses_its_socket_and_not_the_run(serve):
    client = await serve(Agent(ScriptedModel(["y" * 50_000] * 200)), send_timeout=0.3)
    with never_reading(client.url, RUN, client.body("t", "Hi")) as stalled:
        await asyncio.to_thread(stalled.recv, 1)
        process, address = psutil.Process(), stalled.getsockname()
        await until(lambda: all(c.raddr != address for c in process.net_connections()))
    await until(lambda: not client.app.host.runs())
    assert len((await client.app.host.threads.get("t")).messages[-1].text) == 10_000_000


@pytest.mark.parametrize("thread", ["a/b", "/", "a/", "%2F", "a?b#c", "😀" * 256])
async def test_awkward_ids_and_text_come_back_intact(serve, agent, thread):
    client, text = await serve(agent), "a\0b\r\n\u2028/"
    async with client.open("run", thread, f"stall after 1 {text}") as reader:
        await reader.until("TEXT_MESSAGE_CONTENT")
        assert await client.stop(thread)
    assert transcript(await client.connect(thread))[0] == ("user", f"stall after 1 {text}")


async def test_malformed_requests_give_no_500_and_no_hang(serve, agent):
    client = await serve(agent, debug=True)
    assert await bombard(client.http, client.url, 15) == (15 * len(probes()), [])
