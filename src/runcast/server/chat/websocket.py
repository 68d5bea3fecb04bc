"""The chat API over a WebSocket: requests in, envelopes out, several sessions at a time."""

import asyncio
import contextlib
from typing import Any

import msgspec
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from runcast.errors import InvalidRequest, Overloaded
from runcast.host.subscription import AnySubscription
from runcast.server.chat import actions, shapes
from runcast.server.chat.encoder import encode_lines, envelope
from runcast.server.chat.errors import error_body
from runcast.server.guard import TOKEN_SUBPROTOCOL
from runcast.server.http import Call, HttpError, decode
from runcast.server.sse import abort_connection

MAX_STREAMS = 16
_WATCH_SECONDS = 0.5
_BURST_BYTES = 16 << 10
_NOT_READING, _TOO_BIG, _RESTARTING = 1008, 1009, 1012


async def connect(call: Call) -> ASGIApp:
    return _Connection(call)


class _Connection:
    """Requests are handled in order. Each stream then has a task that copies its run."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._loop = asyncio.get_running_loop()
        self._streams: dict[AnySubscription, asyncio.Task[None]] = {}
        self._sending = 0
        self._sent_at = self._loop.time()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        if (await receive())["type"] != "websocket.connect":
            return
        # A browser hangs up unless one of the subprotocols that it offered is chosen.
        offered = (p for p in scope.get("subprotocols", ()) if p.startswith(TOKEN_SUBPROTOCOL))
        await send({"type": "websocket.accept", "subprotocol": next(offered, None)})
        duties = [asyncio.create_task(self._listen(receive)), asyncio.create_task(self._watch())]
        try:
            [first, *_], _ = await asyncio.wait(duties, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (*duties, *self._streams.values()):
                task.cancel()
        if (code := first.result()) == _NOT_READING:
            abort_connection(receive)
        if code is not None:
            with contextlib.suppress(OSError, RuntimeError):
                async with asyncio.timeout(1):
                    await send({"type": "websocket.close", "code": code})

    async def _listen(self, receive: Receive) -> int | None:
        while (message := await receive())["type"] == "websocket.receive":
            if len(body := _body_of(message)) > self._call.options.max_body_bytes:
                return _TOO_BIG
            await self._answer(body)
            del message, body  # The next one may be hours away.
        return None

    async def _answer(self, body: bytes) -> None:
        request = shapes.SocketRequest()
        try:
            request = decode(body, shapes.SocketRequest)
            reply = await self._act(request, body)
        except Exception as error:
            reply = "error", error_body(HttpError.of(error))
        if reply is not None:
            await self._write(_reply(request, request.session_id, 0, *reply))

    async def _act(self, request: shapes.SocketRequest, body: bytes) -> tuple[str, Any] | None:
        """Returns the one reply, unless the request opened a stream."""
        call, session_id = self._call, request.session_id or ""
        if request.type != "chat" and not session_id:
            raise InvalidRequest(f"A request of type {request.type} needs a sessionId.")
        if request.type == "stop":
            return "stopped", await actions.stop(call, session_id, decode(body, shapes.StopRequest))
        if request.type == "messages":
            return "messages", await actions.history(call, session_id)
        if len(self._streams) >= MAX_STREAMS:
            raise Overloaded(f"A connection carries at most {MAX_STREAMS} streams at a time.")
        found: AnySubscription | None
        if request.type == "chat":
            found = await actions.ask(call, decode(body, shapes.ChatRequest))
        elif request.type == "approvals":
            found = await actions.decide(call, session_id, decode(body, shapes.ApprovalsRequest))
        else:
            place = decode(body, shapes.ResumeRequest)
            if place.after and not place.stream_id:
                raise InvalidRequest("after needs the streamId of the run that it counts in.")
            found = await actions.resume(call, session_id, place.stream_id, place.after)
        if found is None:
            return "idle", {}
        self._follow(request, found)
        return None

    def _follow(self, request: shapes.SocketRequest, subscription: AnySubscription) -> None:
        # Envelopes name only their session, so each session has one stream: the newest.
        for other, task in self._streams.items():
            if other.ref.thread == subscription.ref.thread:
                task.cancel()

        def ended(_: object) -> None:
            del self._streams[subscription]
            subscription.release()

        self._streams[subscription] = self._loop.create_task(self._copy(request, subscription))
        self._streams[subscription].add_done_callback(ended)

    async def _copy(self, request: shapes.SocketRequest, subscription: AnySubscription) -> None:
        run = subscription.ref
        connected = shapes.Connected(run.thread.id, run.id)
        await self._write(
            _reply(request, run.thread.id, subscription.position, "connected", connected)
        )
        while not subscription.ended:
            if lines := await subscription.frames(encode_lines):
                await self._write(lines)
                if len(lines) > _BURST_BYTES:
                    await asyncio.sleep(0)  # A long replay must not hold up other connections.

    async def _write(self, lines: bytes) -> None:
        self._sending += 1
        try:
            for line in lines.decode().split("\n"):
                self._sent_at = self._loop.time()
                await self._send({"type": "websocket.send", "text": line})
        except (OSError, RuntimeError):
            pass  # How servers report a closed socket. `_listen` is about to hear of it.
        finally:
            self._sending -= 1

    async def _watch(self) -> int:
        """Sends heartbeats, and returns the code to close with. A token re-arms no timer."""
        options = self._call.options
        every = options.heartbeat
        beats = set[asyncio.Task[None]]()
        try:
            while True:
                await asyncio.sleep(min(_WATCH_SECONDS, options.send_timeout, every or 1))
                silence = self._loop.time() - self._sent_at
                if self._sending:
                    if silence >= options.send_timeout:
                        return _NOT_READING
                elif self._call.host.draining and not self._streams:
                    return _RESTARTING
                elif every and silence >= every:
                    beats = {self._loop.create_task(self._write(self._heartbeats()))}
        finally:
            for beat in beats:
                beat.cancel()

    def _heartbeats(self) -> bytes:
        beats = (envelope("heartbeat", s.ref.thread.id, s.position, {}) for s in self._streams)
        return b"\n".join(beats) or envelope("heartbeat", None, 0, {})


def _body_of(message: Message) -> bytes:
    return bytes(message.get("bytes") or (message.get("text") or "").encode())


def _reply(
    request: shapes.SocketRequest, session_id: str | None, seq: int, name: str, data: Any
) -> bytes:
    if request.request_id is not None:
        data = {**msgspec.to_builtins(data), "requestId": request.request_id}
    return envelope(name, session_id, seq, data)
