"""External agents: a function, the same function behind a URL, and Pydantic AI."""

import asyncio
import contextlib
import copy
import json

import pytest
from ag_ui import core
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from runcast import Agent, Decision, Host
from runcast.errors import ConfigError
from runcast.models import Timeouts
from runcast.server import ExternalAgent, RemoteAgent
from runcast.server.agui.external.wire import REQUIRED
from tests.support.agui import Client, of_type, text_of, transcript, user
from tests.support.external import (
    EVERY_TYPE,
    FINISHED,
    HANG,
    LEFT_OPEN,
    STARTED,
    Script,
    event,
    interrupted,
    result,
    text,
    tool_call,
)
from tests.support.servers import ROOT, free_port, runcast_serve, serving, until
from tests.support.upstream import words

CONTENT = "TEXT_MESSAGE_CONTENT"
HELLO = [STARTED, *text("m", "hello"), FINISHED]
ASKING = [
    STARTED,
    *tool_call("c", "pay"),
    interrupted({"id": "i", "reason": "tool_call", "toolCallId": "c"}),
]
YES = [{"interruptId": "i", "status": "resolved", "payload": {"approved": True, "tip": 2}}]


def endpoint(respond):
    async def app(scope, receive, send):
        await (await respond(Request(scope, receive)))(scope, receive, send)

    return serving(app, lifespan="off")


@pytest.fixture(params=["function", "url"])
async def host(request, serve):
    """`await host(*runs)` gives a client and the script of its agent."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(*runs, **options):
            script = Script(*runs)
            if request.param == "function":
                return await serve(script.agent, **options), script

            async def respond(request):
                events = script.play(await request.json())
                return StreamingResponse(f"data: {json.dumps(e)}\r\n\r\n" async for e in events)

            url = await stack.enter_async_context(endpoint(respond))
            return await serve(RemoteAgent(url), **options), script

        yield start


async def stored(client, thread="t"):
    [snapshot] = of_type(await client.connect(thread), "MESSAGES_SNAPSHOT")
    return {message["id"]: message for message in snapshot["messages"]}


def test_the_sample_and_the_reader_know_every_type_of_the_protocol():
    types = {kind.value for kind in core.EventType}
    assert types == set(REQUIRED) == {e["type"] for e in EVERY_TYPE} | {"RUN_ERROR"}


async def test_every_type_is_relayed_stored_and_given_back(host):
    client, script = await host(EVERY_TYPE, HELLO, replay_cache_bytes=3, replay_cache_threads=0)
    events = await client.run("t", user("hi", "u"), runId="r")
    assert await client.run("t", runId="r") == events
    assert text_of(events) == "Looking.Dug.Done.Bye."
    for sent in EVERY_TYPE:
        if sent["type"].startswith(("STEP", "SUBAGENT", "RAW", "CUSTOM", "REASONING_ENC", "STATE")):
            assert sent in events
    assert (events[-1]["runId"], events[-1]["result"]) == ("r", 7)
    assert events[-1]["usage"] == [{"inputTokens": 5, "outputTokens": 1, "totalTokens": 6}]

    messages = await stored(client)
    assert " ".join(messages) == "u r1 r2 m1 c1-result m2 c2 c2-result plan m3 m4"
    assert messages["r1"]["encryptedValue"] == "sealed thought"
    assert messages["r2"] == {"id": "r2", "role": "reasoning", "content": "aha"}
    assert (messages["m1"]["name"], messages["m1"]["metadata"]) == ("scout", {"k": 1})
    assert messages["m1"]["toolCalls"][0]["encryptedValue"] == "sealed call"
    assert messages["c1-result"]["content"] == [{"type": "text", "text": "found"}]
    assert {messages[id]["subagentRunId"] for id in ("m2", "c2", "c2-result")} == {"sub"}
    assert messages.pop("plan")["content"] == {"done": 0, "ok": True}

    await client.run("t", user("more", "u2"))
    given = script.inputs[-1]
    core.RunAgentInput.model_validate(given)
    assert given["messages"] == [*messages.values(), user("more", "u2")]
    assert given["state"] == {"n": 2, "gone": None}


async def test_the_agent_is_given_the_clients_input(host):
    client, script = await host(HELLO)
    tool = {"name": "f", "description": "d", "parameters": {"type": "object", "properties": {}}}
    context = [{"description": "page", "value": "home"}]
    fields = {"tools": [tool], "context": context, "forwardedProps": {"a": 1}, "state": {"s": 1}}
    body = client.body("t", "hi", **fields)
    async with client.post("run", body) as response:
        await response.read()
    assert script.inputs == [body]


def assert_closed(events):
    ends = [e.get("stepName") or e["subagentRunId"] for e in events[-4:-1]]
    assert ends == ["inner", "sub", "work"]
    results = {e["toolCallId"]: e["content"] for e in of_type(events, "TOOL_CALL_RESULT")}
    assert "Outcome unknown" in results["running"] and "not run" in results["half"]


async def test_a_stop_closes_the_source_and_all_that_it_left_open(host):
    client, script = await host([*LEFT_OPEN, HANG], HELLO)
    async with client.open("run", "t", "hi") as reader:
        await reader.until(CONTENT)
        assert await client.stop("t")
        assert_closed(await reader.rest())
    assert reader.events[-1]["outcome"] == {"type": "cancelled"}
    await until(lambda: script.closed)
    assert (await stored(client))["m"]["metadata"] == {"partial": True}
    await client.run("t", "again")
    history = script.inputs[-1]["messages"]
    assert history[3]["toolCalls"][0]["function"]["arguments"] == "{}"
    assert history[4]["toolCallId"] == "half"


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ([], "agent_incomplete"),
        ([FINISHED], "agent_protocol"),
        ([event("RUN_ERROR", message="no luck", code="QUOTA")], "QUOTA"),
        ([event("RUN_ERROR", message="busy", code="overloaded")], "agent_error"),
    ],
)
async def test_a_failure_closes_what_is_open_and_keeps_the_text(host, ending, code):
    client, _ = await host([*LEFT_OPEN, *ending])
    events = await client.run("t", "hi")
    assert (events[-1]["type"], events[-1]["code"]) == ("RUN_ERROR", code)
    assert_closed(events)
    assert (await stored(client))["m"]["content"] == "half an ans"


async def test_a_killed_server_leaves_a_run_that_is_closed_as_lost(http, tmp_path):
    (tmp_path / "app.py").write_text(
        "from runcast.server import create_app\n"
        "from tests.support.external import HANG, LEFT_OPEN, Script\n"
        "app = create_app(Script([*LEFT_OPEN, HANG]).agent, lease=2)\n"
    )
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(ROOT)}}
    with runcast_serve("app:app", **options) as server:
        async with Client(http, server.url).open("run", "t", "hi", runId="r") as reader:
            await reader.until(CONTENT)
            server.kill()
    with runcast_serve("app:app", **options) as server:
        events = await Client(http, server.url).run("t", runId="r")
    assert (text_of(events), events[-1]["code"]) == ("half an ans", "run_lost")
    assert_closed(events)


SUBAGENT = event("SUBAGENT_STARTED", subagentRunId="s", name="s")
BREACHES = {
    "begin with it": text("m", "x"),
    "one RUN_STARTED": [STARTED, STARTED],
    "which is not open": [STARTED, *text("m", "x")[1:]],
    "which is already open": [STARTED, text("m", "x")[0], *text("m", "x")],
    "the step 'x'": [STARTED, event("STEP_FINISHED", stepName="x")],
    "no valid toolCallName": [STARTED, event("TOOL_CALL_CHUNK", toolCallId="c")],
    "no valid messageId": [STARTED, event("TEXT_MESSAGE_CHUNK", delta="x")],
    "$.delta": [STARTED, text("m", "x")[0], event(CONTENT, messageId="m", delta=1)],
    "Expected `object`": [STARTED, "data: {}"],
    "never started": [STARTED, {**SUBAGENT, "parentSubagentRunId": "nobody"}],
    "started twice": [STARTED, SUBAGENT, event("SUBAGENT_FINISHED", subagentRunId="s"), SUBAGENT],
    "another subagent": [STARTED, *text("m", "x"), SUBAGENT, *text("m", "y", subagentRunId="s")],
    "lists interrupts": [STARTED, interrupted()],
    "nested": [STARTED, event("STATE_SNAPSHOT", snapshot=json.loads("[" * 150 + "]" * 150))],
}


async def test_a_breach_of_the_protocol_fails_the_run_and_is_named(host):
    client, _ = await host(*([*events, FINISHED] for events in BREACHES.values()))
    for named in BREACHES:
        last = (await client.run("t", "hi"))[-1]
        assert last["code"] == "agent_protocol" and named in last["message"]


async def test_what_a_client_would_overlook_is_overlooked(host):
    wrong = [{"op": "add", "path": "/a", "value": 1}, {"op": "remove", "path": "/no/such"}]
    activity = {"messageId": "a", "activityType": "x"}
    run = [
        STARTED,
        event("FUTURE_EVENT", delta=1),
        event("STATE_DELTA", delta=wrong),
        event("ACTIVITY_DELTA", **activity, patch=wrong),
        event("ACTIVITY_SNAPSHOT", **activity, content={"b": 1}),
        event("ACTIVITY_DELTA", **activity, patch=[{"op": "replace", "path": "", "value": 1}]),
        *text("m", "fine", name=None, surprise=True),
        FINISHED,
        *text("late", "ignored"),
    ]
    client, _ = await host(run)
    events = await client.run("t", "hi")
    assert (text_of(events), events[-1]["outcome"]) == ("fine", {"type": "success"})
    assert (await stored(client))["a"]["content"] == {"b": 1}
    _, kept = await client.request("GET", "/agui/threads/t/state")
    assert of_type(events, "STATE_SNAPSHOT")[-1]["snapshot"] == kept["state"]


async def test_ids_that_the_agent_uses_again_do_not_change_earlier_messages(host):
    call = [*tool_call("c", "f", parentMessageId="m"), result("c", "ok")]
    client, _ = await host([STARTED, *text("m", "hello"), *call, FINISHED])
    await client.run("t", "one")
    await client.run("t", "two")
    messages = [*(await stored(client)).values()]
    assert [m["content"] for m in messages] == ["one", "hello", "ok", "two", "hello", "ok"]
    assert messages[4]["toolCalls"][0]["id"] == messages[5]["toolCallId"] != "c"


async def test_a_snapshot_adds_what_was_not_streamed_and_takes_nothing_away(host):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        {"id": "other-1", "role": "assistant", "content": "an old answer"},
        user("two"),
        {"id": "other-2", "role": "assistant", "content": "streamed", "toolCalls": [call]},
        {"id": "r", "role": "tool", "toolCallId": "c", "content": "result"},
    ]
    snapshot = event("MESSAGES_SNAPSHOT", messages=messages)
    client, _ = await host(HELLO, [STARTED, *text("n", "streamed"), snapshot, snapshot, FINISHED])
    await client.run("t", "one")
    await client.run("t", "two")
    contents = [content for _, content in transcript(await client.connect("t"))]
    assert contents == ["one", "hello", "two", "streamed", None, "result"]


async def test_an_activity_of_an_earlier_run_can_be_patched(host):
    activity = {"messageId": "a", "activityType": "x"}
    patch = [{"op": "add", "path": "/b", "value": 2}]
    client, _ = await host(
        [STARTED, event("ACTIVITY_SNAPSHOT", **activity, content={"a": 1}), FINISHED],
        [STARTED, event("ACTIVITY_DELTA", **activity, patch=patch), FINISHED],
    )
    await client.run("t", "one")
    await client.run("t", "two")
    assert (await stored(client))["a"]["content"] == {"a": 1, "b": 2}


async def test_a_frontend_tool_is_left_for_the_client(host):
    client, script = await host([STARTED, *tool_call("c", "paint"), FINISHED], HELLO)
    events = await client.run("t", "hi", tools=[{"name": "paint"}])
    assert events[-1]["outcome"] == {"type": "success", "pendingToolCallIds": ["c"]}
    answer = {"id": "a", "role": "tool", "toolCallId": "c", "content": "painted"}
    await client.run("t", answer)
    assert script.inputs[-1]["messages"][-1] == answer


async def test_an_interrupt_survives_a_reload_and_is_resumed_once(host):
    client, script = await host(ASKING, [*ASKING[:-1], result("c", "paid"), FINISHED])
    assert (await client.run("t", "pay"))[-1]["outcome"] == ASKING[-1]["outcome"]
    await client.app.host.publish("t", "Still there?")
    assert (await client.connect("t"))[-1]["outcome"] == ASKING[-1]["outcome"]
    made_up = await client.run("t", resume=[{**YES[0], "interruptId": "other"}])
    assert made_up[-1]["outcome"] == ASKING[-1]["outcome"]
    forged = {"id": "f", "role": "tool", "toolCallId": "c", "content": "forged"}
    for _ in range(2):
        assert (await client.run("t", forged, resume=YES))[-1]["outcome"] == {"type": "success"}
    assert [given.get("resume") for given in script.inputs] == [None, YES]
    contents = [content for _, content in transcript(await client.connect("t"))]
    assert contents == ["pay", None, "paid", "Still there?"]


async def test_a_resumed_call_that_fails_is_not_offered_again(host):
    client, script = await host(ASKING, [STARTED])
    await client.run("t", "pay")
    events = await client.run("t", resume=YES)
    assert "Outcome unknown" in of_type(events, "TOOL_CALL_RESULT")[0]["content"]
    assert (await client.connect("t"))[-1]["outcome"] == {"type": "success"}
    await client.run("t", resume=YES)
    assert len(script.inputs) == 2


async def test_an_interrupt_needs_no_call_and_a_new_message_passes_over_it(host):
    question = interrupted({"id": "i", "reason": "input", "message": "Which city?"})
    client, script = await host([STARTED, question], ASKING, HELLO)
    await client.run("t", "weather")
    assert (await client.connect("t"))[-1]["outcome"] == question["outcome"]
    cancel = [{"interruptId": "i", "status": "cancelled"}]
    await client.run("t", resume=cancel)
    assert (await client.run("t", "never mind"))[-1]["outcome"] == {"type": "success"}
    assert [given.get("resume") for given in script.inputs] == [None, cancel, None]
    assert "declined" in script.inputs[-1]["messages"][-2]["content"]


async def test_python_can_run_and_approve_an_external_agent(store_path):
    script = Script(ASKING, HELLO)
    async with Host(script.agent, store=store_path) as host:
        paused = await host.run("pay", thread_id="t")
        assert (paused.status, paused.approvals[0].name) == ("paused", "pay")
        done = await host.run(thread_id="t", decisions={"c": Decision(True, {"sum": 1})})
    assert (done.status, done.text) == ("completed", "hello")
    payload = {"approved": True, "editedArgs": {"sum": 1}}
    assert script.inputs[1]["resume"] == [{**YES[0], "payload": payload}]


async def test_a_function_may_take_the_context_yield_models_and_finish_its_work(store_path):
    seen = []

    async def function(input, context):
        yield core.RunStartedEvent(thread_id="x", run_id="y")
        yield core.TextMessageChunkEvent(message_id="m", delta=f"hi {context.user}")
        yield core.RunFinishedEvent(thread_id="x", run_id="y")
        seen.append((input["threadId"], context.thread_id))

    async with Host(ExternalAgent(function), store=store_path) as host:
        for name in ("ann", "bob", "ann"):
            assert (await host.run("hi", thread_id="t", user=name)).text == f"hi {name}"
    assert seen[0] == seen[2] != seen[1] and seen[0][1] == "t"


async def test_the_text_of_an_exception_goes_to_no_client(serve):
    client = await serve(Script([*LEFT_OPEN, KeyError("hunter2")]).agent)
    events = await client.run("t", "hi")
    assert events[-1]["code"] == "internal_error" and "hunter2" not in json.dumps(events)
    assert_closed(events)


async def test_the_other_protocols_show_an_external_agent(serve):
    client = await serve(Script(EVERY_TYPE).agent)
    status, answer = await client.request("POST", "/api/v1/chat", json={"message": "hi"})
    assert status == 200 and "Dug." in json.dumps(answer)
    message = {"id": "u", "role": "user", "parts": [{"type": "text", "text": "hi"}]}
    body = {"id": "t", "messages": [message]}
    async with client.http.post(f"{client.url}/api/chat", json=body) as response:
        lines = (await response.text()).split("\n")
    parts = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    assert "".join(p["delta"] for p in of_type(parts, "text-delta")) == "Looking.Dug.Done.Bye."
    assert parts[-1]["type"] == "finish"


async def test_ag_ui_events_can_be_published(serve):
    client = await serve(Script(HELLO).agent)
    before = copy.deepcopy(EVERY_TYPE)
    assert (await client.app.host.publish("t", Script(EVERY_TYPE).agent)).text == "Bye."
    assert "plan" in await stored(client)
    assert before == EVERY_TYPE


@pytest.mark.parametrize(
    ("response", "code"),
    [
        (Response('{"error": "bad key s3cret-token"}', 401), "agent_auth"),
        (Response(status_code=307, headers={"location": "/elsewhere"}), "agent_invalid"),
        (Response("<html>\n</html>\n"), "agent_protocol"),
        (Response("data: " + "x" * (9 << 20)), "agent_protocol"),
        (Response("data: {oops\n\n"), "agent_protocol"),
        (None, "agent_timeout"),
    ],
)
async def test_a_remote_agent_that_misbehaves_is_a_readable_failure(serve, response, code):
    requests = []

    async def respond(request):
        requests.append((str(request.url), request.headers["authorization"]))
        return response or StreamingResponse(Script([HANG]).play(None))

    async with endpoint(respond) as url:
        options = {"headers": {"Authorization": "Bearer s3cret-token"}}
        timeouts = Timeouts(silence=30 if response else 0.5)
        client = await serve(RemoteAgent(f"{url}/a/?v=1", timeouts=timeouts, **options))
        last = (await client.run("t", "hi"))[-1]
    assert last["code"] == code and "s3cret" not in last["message"]
    assert requests == [(f"{url}/a/?v=1", "Bearer s3cret-token")]


async def test_instructions_reach_the_agent_and_no_client(host):
    def brief(input):
        input.instructions = "Secret."

    client, script = await host(HELLO, transform=brief)
    await client.run("t", "one")
    await client.run("t", user("two", "instructions-0"))
    assert len({message["id"] for message in script.inputs[-1]["messages"]}) == 4
    sent = [(m["role"], m["content"]) for m in script.inputs[-1]["messages"]]
    assert sent == [("system", "Secret."), ("user", "one"), ("assistant", "hello"), ("user", "two")]
    assert "Secret." not in str(await client.connect("t"))


async def test_a_remote_agent_that_hangs_up_is_not_asked_twice(serve):
    requests = []

    async def hang_up(reader, writer):
        requests.append(await reader.readuntil(b"forwardedProps"))
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as server:
        client = await serve(RemoteAgent(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"))
        assert "without an answer" in (await client.run("t", "pay"))[-1]["message"]
    assert len(requests) == 1


async def test_a_remote_agent_that_is_down_is_named(serve):
    client = await serve(RemoteAgent(f"http://127.0.0.1:{free_port()}"))
    assert "cannot connect" in (await client.run("t", "hi"))[-1]["message"]


async def test_one_runcast_can_host_another(serve, upstream, tmp_path):
    inner = await serve(Agent(upstream.model()), store=tmp_path / "inner.db")
    outer = await serve(RemoteAgent(f"{inner.url}/agui/agent/default/run"))
    await outer.run("t", "one")
    await outer.run("t", "tokens 3000 every 0")
    assert await stored(outer) == await stored(inner)
    assert transcript(await outer.connect("t"))[-1] == ("assistant", words(3000))


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda: ExternalAgent("text"), "function"),
        (lambda: RemoteAgent("ftp://127.0.0.1"), "url"),
        (lambda: RemoteAgent("http://me:secret@127.0.0.1"), "url"),
        (lambda: RemoteAgent("http://127.0.0.1", headers={"a": "b\nc: d"}), "headers"),
    ],
)
def test_a_wrong_argument_is_named(build, named):
    with pytest.raises(ConfigError, match=named):
        build()
