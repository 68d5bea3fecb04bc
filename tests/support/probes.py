"""A valid request for every way into the app, and the walk of them all as another user."""

import json
import re
import typing
import uuid
from typing import Any, NamedTuple

import aiohttp
import yarl

from runcast.server.agui.routes import _Envelope
from runcast.server.chat.shapes import SocketRequest
from tests.support.agui import Client, user

SECRET = "hush-hush"


class Probe(NamedTuple):
    method: str
    path: str
    body: Any = None
    headers: dict[str, str] | None = None


def by_header(request):
    return request.headers.get("x-user")


def probes(thread="t", call="c"):
    """Each names the thread, its run `r`, its message `m` and its waiting call, where it can."""
    yes = {"interruptId": call, "status": "resolved", "payload": True}
    run = {"threadId": thread, "runId": "r", "messages": [user("Hi", "m")], "state": {"a": 1}}
    run |= {"resume": [yes], "tools": [{"name": "show", "parameters": {}}], "forwardedProps": {}}
    actions = {"run": run, "connect": run, "suggest": run, f"stop/{thread}": {"runId": "r"}}
    resources = [
        Probe("GET", "/threads?limit=5&includeArchived=true"),
        Probe("POST", "/threads/clear"),
        *(Probe("GET", f"/threads/{thread}/{part}") for part in ("messages", "events", "state")),
        Probe("POST", f"/threads/{thread}/archive"),
        Probe("PATCH", f"/threads/{thread}", {"name": "Mine"}),
        Probe("DELETE", f"/threads/{thread}"),
    ]
    ids = {"agentId": "default", "threadId": thread}
    envelopes = [
        *({"method": method} for method in ("info", "transcribe")),
        *(
            {"method": f"agent/{action.split('/')[0]}", "params": ids, "body": body}
            for action, body in actions.items()
        ),
        *(
            {"method": "resource/request", "params": {"path": p, "httpMethod": m}, "body": body}
            for m, p, body, _ in resources
        ),
    ]
    ask = {"sessionId": thread, "streamId": "r", "messageId": "m", "message": "Hi"}
    decide = {"decisions": [{"id": call, "approved": True, "arguments": {"order": "x"}}]}
    frames = {"chat": ask, "approvals": decide, "resume": {"streamId": "r", "after": 1}}
    question = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}
    approval = {"type": "tool-refund", "toolCallId": call, "state": "approval-responded"}
    approval["approval"] = {"id": call, "approved": True}
    answer = {"id": "a", "role": "assistant", "parts": [approval]}
    chat = f"/api/v1/chat/{thread}"
    return [
        *(Probe("POST", f"/agui/agent/default/{action}", body) for action, body in actions.items()),
        *(probe._replace(path="/agui" + probe.path) for probe in resources),
        *(Probe("POST", "/agui", envelope) for envelope in envelopes),
        Probe("GET", "/agui/info"),
        Probe("POST", "/agui/transcribe"),
        Probe("POST", "/api/v1/chat", ask),
        Probe("POST", "/api/v1/chat/stream", ask),
        Probe("POST", "/api/v1/chat/stream", ask, {"last-event-id": "r:1"}),
        Probe("GET", f"/api/v1/chat/stream?sessionId={thread}&streamId=r&message=Hi"),
        Probe("GET", f"{chat}/stream?streamId=r"),
        Probe("POST", f"{chat}/stop", {"streamId": "r"}),
        Probe("POST", f"{chat}/approvals", decide),
        Probe("GET", f"{chat}/messages"),
        Probe("GET", "/api/v1/chat/openapi.json"),
        *(
            Probe("WEBSOCKET", "/api/v1/chat/ws", {"type": kind, "sessionId": thread, **fields})
            for kind, fields in {**frames, "stop": {}, "messages": {}}.items()
        ),
        Probe("POST", "/api/chat", {"id": thread, "messages": [question]}),
        Probe("POST", "/api/chat", {"id": thread, "messages": [question, answer]}),
        Probe("GET", f"/api/chat/{thread}/stream?replay=true"),
        Probe("POST", f"/api/chat/{thread}/stop", {"runId": "r"}),
        Probe("GET", f"/api/chat/{thread}/messages"),
        Probe("GET", "/metrics"),
    ]


def uncovered(app):
    """The routes with data, envelope methods and WebSocket requests that no probe reaches."""
    missing = []
    for protocol in app.protocols.values():
        for route in protocol.routes:
            path = (protocol.prefix + route.path).rstrip("/")
            pattern = re.sub(r"\{\w+\}", "[^/]+", path) + r"(\?.*)?"
            if route.access == "user" and not any(
                p.method == route.method and re.fullmatch(pattern, p.path) for p in probes()
            ):
                missing.append(f"{route.method} {path}")
    for shape, field in ((_Envelope, "method"), (SocketRequest, "type")):
        sent = {probe.body.get(field) for probe in probes() if probe.body}
        missing += set(typing.get_args(typing.get_type_hints(shape)[field])) - sent
    return missing


async def send(http, url, probe, headers=None):
    """The status and the whole answer. A body in bytes goes as it is."""
    headers, body = {**(headers or {}), **(probe.headers or {})}, probe.body
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    address = yarl.URL(url + probe.path, encoded=True)
    if probe.method != "WEBSOCKET":
        headers = {"content-type": "application/json", **headers}
        async with http.request(probe.method, address, data=data, headers=headers) as response:
            return response.status, await response.text()
    try:
        async with http.ws_connect(address, headers=headers) as socket:
            await socket.send_bytes(data or b"")
            frames = []
            async for frame in socket:
                frames.append(frame.data)
                if re.search('"(done|error|idle|stopped|messages)"', frame.data[:200]):
                    break
            return 200, "\n".join(frames)
    except aiohttp.WSServerHandshakeError as refusal:
        return refusal.status, ""


async def walk(http, url):
    """Needs `auth=by_header`, `debug`, the scripted upstream and a `refund` that needs approval.

    Returns the number of requests that strangers aimed at the owner's threads.
    """
    owner, count = Client(http, url, headers={"x-user": "ann"}), 0
    asked = user(f'call refund {{"order": "{SECRET}"}}', "m")
    paused = await owner.run("paused-x", asked, runId="r", state={"of": SECRET})
    call = paused[-1]["outcome"]["interrupts"][0]["id"]
    threads = ("paused-x", "flight-x")

    async def owners_view():
        paths = [f"/api/v1/chat/{thread}/messages" for thread in threads]
        paths += [f"/agui/threads/{thread}/state" for thread in threads]
        return [await owner.request("GET", path) for path in (*paths, "/agui/threads")]

    async def as_stranger(probe, thread):
        status, text = await send(http, url, probe, {"x-user": uuid.uuid4().hex})
        assert status != 500 and SECRET not in text, f"{probe} gave {status} {text}"
        if thread not in str(probe):
            assert thread not in text, f"{probe} names the thread"
            return status
        return status, re.sub(r"[0-9a-f-]{12,}|[0-9.]+", "0", text.replace(thread, "T"))

    async with owner.open("run", "flight-x", user(f"stall after 1 {SECRET}", "m"), runId="r"):
        before = await owners_view()
        assert SECRET in str(before[0]) and before[1][1]["running"]
        for thread in threads:
            for aimed, idle in zip(probes(thread, call), probes("unused-x", call), strict=True):
                found, wanted = (
                    await as_stranger(aimed, thread),
                    await as_stranger(idle, "unused-x"),
                )
                assert found == wanted, f"{aimed} gave {found}, and for no thread {wanted}"
                count += 1
        assert await owners_view() == before
        assert await owner.stop("flight-x")
    return count
