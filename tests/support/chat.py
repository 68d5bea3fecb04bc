"""A client of the chat API that checks the rules of its stream as it reads."""

import contextlib
import json
from urllib.parse import quote

OF_THE_CONNECTION = ("connected", "heartbeat")


def data_of(frames, event):
    return [frame["data"] for frame in frames if frame["event"] == event]


def tokens(frames):
    return "".join(token["content"] for token in data_of(frames, "token"))


def of_the_run(frames):
    return [frame for frame in frames if frame["event"] not in OF_THE_CONNECTION]


class Reader:
    """`frames` are the envelopes so far, each with its `id` if it had one."""

    def __init__(self, response):
        self.response = response
        self.frames = []
        self.cursor = None

    async def next(self):
        while block := await self.response.content.readuntil(b"\n\n"):
            fields = dict(line.split(": ", 1) for line in block.decode().split("\n") if line)
            self.cursor = fields.get("id", self.cursor)
            if "data" in fields:
                frame = json.loads(fields["data"])
                assert list(frame) == ["event", "sessionId", "seq", "timestamp", "data"]
                assert frame["event"] == fields["event"]
                assert self.frames or frame["event"] == "connected"
                if "id" in fields:
                    assert frame["event"] not in OF_THE_CONNECTION
                    assert frame["seq"] > self.frames[-1]["seq"]
                    frame["id"] = fields["id"]
                self.frames.append(frame)
                return frame
        return None

    async def until(self, event, count=1):
        while count:
            frame = await self.next()
            assert frame is not None, f"The stream ended before {event}: {self.frames[-1:]}"
            count -= frame["event"] == event
        return frame

    async def rest(self):
        while await self.next():
            pass
        assert self.frames[-1]["event"] in ("done", "error")
        return self.frames


class Chat:
    def __init__(self, http, url):
        self.http = http
        self.url = f"{url}/api/v1/chat"

    @classmethod
    def of(cls, client):
        """From the client that the `serve` fixture gives."""
        chat = cls(client.http, client.url)
        chat.agui, chat.app = client, client.app
        return chat

    def at(self, session, action):
        return f"{self.url}/{quote(session, safe='')}/{action}"

    @contextlib.asynccontextmanager
    async def reading(self, method, url, **request):
        async with self.http.request(method, url, **request) as response:
            assert response.status == 200, (response.status, await response.text())
            assert response.content_type == "text/event-stream"
            try:
                yield Reader(response)
            finally:
                response.close()

    def open(self, message, session="s", **fields):
        body = {"message": message, "sessionId": session, **fields}
        return self.reading("POST", f"{self.url}/stream", json=body)

    def resume(self, cursor=None, session="s", **query):
        headers = {"Last-Event-ID": cursor} if cursor else {}
        return self.reading("GET", self.at(session, "stream"), headers=headers, params=query)

    async def stream(self, message, session="s", **fields):
        async with self.open(message, session, **fields) as reader:
            return await reader.rest()

    async def call(self, method, url, status=200, **request):
        async with self.http.request(method, url, **request) as response:
            assert response.status == status, (response.status, await response.text())
            return None if status == 204 else await response.json()

    async def ask(self, message, session="s", status=200, **fields):
        body = {"message": message, "sessionId": session, **fields}
        return await self.call("POST", self.url, status, json=body)

    async def decide(self, *decisions, session="s", status=200, **fields):
        body = {"decisions": decisions, **fields}
        return await self.call("POST", self.at(session, "approvals"), status, json=body)

    async def stop(self, session="s", **fields):
        return (await self.call("POST", self.at(session, "stop"), json=fields))["stopped"]

    async def history(self, session="s"):
        return await self.call("GET", self.at(session, "messages"))

    async def said(self, session="s"):
        messages = (await self.history(session))["messages"]
        return [message.get("content", message.get("answer")) for message in messages]
