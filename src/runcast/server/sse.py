"""Writes a subscription to a client as server-sent events, for every protocol."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Sequence

from starlette.types import Receive, Scope, Send

from runcast.agent.tools import being_cancelled
from runcast.host.log import Encoder
from runcast.host.subscription import AnySubscription
from runcast.server.options import ServerOptions

_SLICE_BYTES = 64 << 10
_HEADERS = (
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
)
_open_streams: set["EventStream"] = set()


def abort_connection(receive: Receive) -> None:
    """Drop a client that does not read.

    ASGI cannot abort a connection, and a plain close waits for the unread bytes for ever.
    uvicorn's `receive` leads to the transport, unless a middleware has wrapped it.
    """
    with contextlib.suppress(AttributeError):
        receive.__self__.transport.abort()  # type: ignore[attr-defined]


def hang_up_all() -> None:
    """For shutdown. Streams on another thread's loop belong to another server."""
    for stream in list(_open_streams):
        if stream._loop is asyncio.get_running_loop():
            stream.hang_up()


class EventStream:
    """A response: the `opening` frames, then the subscription's until its run ends."""

    def __init__(
        self,
        options: ServerOptions,
        subscription: AnySubscription | None,
        encode: Encoder,
        *,
        opening: Iterable[bytes] = (),
        heartbeat: Callable[[], bytes] | None = None,
        headers: Sequence[tuple[bytes, bytes]] = (),
    ) -> None:
        self._options = options
        self._subscription = subscription
        self._encode = encode
        self._opening = opening
        self._heartbeat = heartbeat or options.heartbeat_frame.encode
        self._headers = [*_HEADERS, *headers]
        self._loop = asyncio.get_running_loop()
        self._sending = False
        self._sent_at = self._loop.time()
        self._beat: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send, self._receive = send, receive
        _open_streams.add(self)
        # In the request's own task, each token would resume every middleware above this one.
        self._writing = self._loop.create_task(self._write())
        watching = self._loop.create_task(self._watch(receive))
        self._check_silence()
        try:
            await self._writing
        except OSError:  # How newer servers report a client that has left.
            pass
        except asyncio.CancelledError:
            if being_cancelled():
                raise
        finally:
            _open_streams.discard(self)
            self._timer.cancel()
            watching.cancel()
            if self._beat is not None:
                self._beat.cancel()
            if self._subscription is not None:
                self._subscription.release()

    async def _write(self) -> None:
        send, subscription, encode = self._send, self._subscription, self._encode
        self._sending = True
        await send({"type": "http.response.start", "status": 200, "headers": self._headers})
        for body in self._opening:
            await self._send_in_slices(body)
        body = b""
        while subscription is not None and not subscription.ended:
            self._sending = False
            body = await subscription.frames(encode)
            if body:
                self._sending, self._sent_at = True, self._loop.time()
                if len(body) > _SLICE_BYTES:
                    await self._send_in_slices(body)
                    body = b""
                elif not subscription.ended:
                    await send({"type": "http.response.body", "body": body, "more_body": True})
        self._sending = True
        await send({"type": "http.response.body", "body": body, "more_body": False})

    async def _send_in_slices(self, body: bytes) -> None:
        """So that the server buffers little for a slow client, and other streams get their turn."""
        for start in range(0, len(body), _SLICE_BYTES):
            piece = body[start : start + _SLICE_BYTES]
            await self._send({"type": "http.response.body", "body": piece, "more_body": True})
            self._sent_at = self._loop.time()
            await asyncio.sleep(0)

    async def _watch(self, receive: Receive) -> None:
        """`send` may go on succeeding after the client has left."""
        while (await receive())["type"] != "http.disconnect":
            pass
        self._writing.cancel()

    def hang_up(self) -> None:
        self._writing.cancel()
        abort_connection(self._receive)

    def _check_silence(self) -> None:
        """One lazy timer serves heartbeats and stalled readers, so a token re-arms nothing."""
        every, patience = self._options.heartbeat, self._options.send_timeout
        silence = self._loop.time() - self._sent_at
        if self._sending or not (self._beat is None or self._beat.done()):
            if silence >= patience:
                self.hang_up()
        elif every and silence >= every - 0.001:
            self._sent_at, silence = self._loop.time(), 0
            self._beat = self._loop.create_task(self._send_heartbeat())
        waits = [
            limit - silence if limit > silence else limit for limit in (every, patience) if limit
        ]
        self._timer = self._loop.call_later(min(waits), self._check_silence)

    async def _send_heartbeat(self) -> None:
        with contextlib.suppress(OSError):
            body = self._heartbeat()
            await self._send({"type": "http.response.body", "body": body, "more_body": True})
