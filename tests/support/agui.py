"""An AG-UI client that checks every event against the protocol's package, and every run's order."""

import contextlib
import json
import uuid
from urllib.parse import quote

from ag_ui.core import Event
from pydantic import TypeAdapter

_EVENT = TypeAdapter(Event)

# Event type: the kind of part, the field that names it, and what the event does to it.
_GRAMMAR = {
    "TEXT_MESSAGE_START": ("text", "messageId", "opens"),
    "TEXT_MESSAGE_CONTENT": ("text", "messageId", "needs"),
    "TEXT_MESSAGE_END": ("text", "messageId", "closes"),
    "REASONING_START": ("span", "messageId", "opens"),
    "REASONING_END": ("span", "messageId", "closes"),
    "REASONING_MESSAGE_START": ("reasoning", "messageId", "opens"),
    "REASONING_MESSAGE_CONTENT": ("reasoning", "messageId", "needs"),
    "REASONING_MESSAGE_END": ("reasoning", "messageId", "closes"),
    "TOOL_CALL_START": ("call", "toolCallId", "opens"),
    "TOOL_CALL_ARGS": ("call", "toolCallId", "needs"),
    "TOOL_CALL_END": ("call", "toolCallId", "closes"),
    "STEP_STARTED": ("step", "stepName", "opens"),
    "STEP_FINISHED": ("step", "stepName", "closes"),
    "SUBAGENT_STARTED": ("subagent", "subagentRunId", "opens"),
    "SUBAGENT_FINISHED": ("subagent", "subagentRunId", "closes"),
    "SUBAGENT_ERROR": ("subagent", "subagentRunId", "closes"),
}


class Grammar:
    """Feed it a stream's events. A stream is any number of whole runs."""

    def __init__(self):
        self.running = False
        self.open = set()

    def feed(self, event):
        parsed = _EVENT.validate_python(event)
        assert not parsed.model_extra, f"unknown fields in {event}"
        assert not [k for k, v in event.items() if v is None and k not in ("value", "snapshot")]
        kind = event["type"]
        assert self.running != (kind == "RUN_STARTED"), f"{kind} out of place"
        self.running = kind not in ("RUN_FINISHED", "RUN_ERROR")
        assert kind != "RUN_FINISHED" or not self.open, f"left open: {self.open}"
        if kind == "RUN_ERROR":
            self.open.clear()
        if kind in _GRAMMAR:
            part, field, action = _GRAMMAR[kind]
            name = (part, event[field])
            assert (name in self.open) != (action == "opens"), f"{kind} for {name}"
            self.open = self.open - {name} if action == "closes" else self.open | {name}


def user(content, id=None):
    return {"id": id or uuid.uuid4().hex, "role": "user", "content": content}


def text_of(events):
    return "".join(e["delta"] for e in events if e["type"] == "TEXT_MESSAGE_CONTENT")


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


def transcript(events):
    """The (role, content) pairs that a client holds after these events."""
    messages = {}
    for event in events:
        if event["type"] == "MESSAGES_SNAPSHOT":
            messages = {m["id"]: [m["role"], m.get("content")] for m in event["messages"]}
        for message in event.get("input", {}).get("messages", ()):
            messages.setdefault(message["id"], [message["role"], message.get("content")])
        if event["type"] == "TEXT_MESSAGE_CONTENT":
            messages.setdefault(event["messageId"], ["assistant", ""])[1] += event["delta"]
        if event["type"] == "TOOL_CALL_RESULT":
            messages[event["messageId"]] = ["tool", event["content"]]
    return [tuple(message) for message in messages.values()]


class Reader:
    """An open stream. `events` holds all that has been read."""

    def __init__(self, response):
        self.response = response
        self.events = []
        self.comments = 0
        self._grammar = Grammar()

    async def next(self):
        """The next event, or None at the end."""
        while frame := await self.response.content.readuntil(b"\n\n", max_size=10 << 20):
            if frame.startswith(b":"):
                self.comments += 1
                continue
            event = json.loads(frame.removeprefix(b"data: "))
            self._grammar.feed(event)
            self.events.append(event)
            return event
        assert not self._grammar.running, "the stream ended inside a run"
        return None

    async def until(self, kind, count=1):
        while count:
            event = await self.next()
            assert event is not None, f"no {kind} in {self.events}"
            count -= event["type"] == kind
        return event

    async def rest(self):
        while await self.next():
            pass
        return self.events


class Client:
    def __init__(self, http, url, agent="default", headers=None):
        self.http, self.url, self.agent, self.headers = http, url, agent, headers or {}

    def body(self, thread, *messages, **fields):
        messages = [user(m) if isinstance(m, str) else m for m in messages]
        ids = {"threadId": thread, "runId": uuid.uuid4().hex, "protocolVersion": "1.0"}
        return {**ids, "messages": messages, **fields}

    def post(self, action, body):
        url = f"{self.url}/agui/agent/{self.agent}/{action}"
        return self.http.post(url, json=body, headers=self.headers)

    @contextlib.asynccontextmanager
    async def open(self, action, thread, *messages, **fields):
        """Leaving this early drops the connection."""
        async with self.post(action, self.body(thread, *messages, **fields)) as response:
            assert response.status == 200, await response.text()
            try:
                yield Reader(response)
            finally:
                response.close()

    async def run(self, thread, *messages, **fields):
        async with self.open("run", thread, *messages, **fields) as reader:
            return await reader.rest()

    async def connect(self, thread, *messages, **fields):
        async with self.open("connect", thread, *messages, **fields) as reader:
            return await reader.rest()

    async def stop(self, thread, **body):
        async with self.post(f"stop/{quote(thread, safe='')}", body) as response:
            return (await response.json())["stopped"]

    async def request(self, method, path, **options):
        """The status and the JSON of any route."""
        options["headers"] = {**self.headers, **options.get("headers", {})}
        async with self.http.request(method, self.url + path, **options) as response:
            return response.status, await response.json(content_type=None)
