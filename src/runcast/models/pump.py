"""Moves a response's bytes through its decoder to the consumer: the path of every token."""

import asyncio
import contextvars
from collections.abc import Awaitable
from math import inf
from time import monotonic
from typing import Any

import aiohttp

from runcast.models.base import TAKEN, Emit
from runcast.models.dialects.decoder import Decoder
from runcast.models.watchdog import Watchdog

TRAILER_WAIT = 5.0
"""Seconds to wait for usage after the finish reason, or for the body of an error."""
END_OF_BODY_WAIT = 0.1
"""Seconds to wait for the body's end after its terminator, so as to keep the connection."""

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)

_TRICKLE_BYTES = 2048
_NUDGE = b"\0"


class Pump:
    """A plain read loop, with a short cut.

    Buffering a token and waking a task for it costs more than decoding it. So while the loop
    waits on an answer that trickles, each piece is taken in the socket's own callback. The loop
    hears only of the rest: the end, an error, or a consumer that has to be awaited.
    """

    def __init__(
        self, content: aiohttp.StreamReader, decoder: Decoder, emit: Emit, watchdog: Watchdog
    ) -> None:
        self._content = content
        self._decoder = decoder
        self._emit = emit
        self._watchdog = watchdog
        self._read_bytes = 0
        self._nudged = False
        self._pending: Awaitable[None] | None = None
        # A socket's callbacks have the context of whichever run first opened it.
        self._in_context = contextvars.copy_context().run

    async def run(self) -> None:
        content, decoder = self._content, self._decoder
        while not decoder.done:
            try:
                data = await content.readany()
            except RuntimeError as error:  # How aiohttp says that it has closed the socket.
                raise aiohttp.ClientPayloadError from error
            except NETWORK_ERRORS:
                # aiohttp reports a broken connection ahead of the bytes that came before it.
                content.set_exception(None)  # type: ignore[arg-type]
                await self._deliver(content.read_nowait())
                raise
            except BaseException:
                if asyncio.iscoroutine(self._pending):
                    self._pending.close()
                raise
            finally:
                _tapping.pop(content, None)
            if not data:
                return
            await self._deliver(data)
            if decoder.whole:
                if not content.is_eof():
                    self._watchdog.wind_down(END_OF_BODY_WAIT if decoder.done else TRAILER_WAIT)
            elif len(data) < _TRICKLE_BYTES and content.total_bytes == self._read_bytes:
                content.__class__ = _TappedReader
                _tapping[content] = self
        _tapping.pop(content, None)
        while decoder.whole and await content.readany():
            pass

    async def _deliver(self, data: bytes) -> None:
        self._read_bytes += len(data)
        if self._nudged:
            self._nudged, data = False, data.removeprefix(_NUDGE)
            await self._wait_for_consumer()
        if data and not self._take(data):
            await self._wait_for_consumer()

    def _take(self, data: bytes) -> bool:
        """Decode and emit. True if the next piece can follow with nothing else to do."""
        decoder, watchdog = self._decoder, self._watchdog
        watchdog.heard = monotonic()
        if deltas := decoder.feed(data):
            watchdog.advanced = watchdog.heard
            watchdog.heard = inf  # Waiting for the consumer is not the provider's silence.
            if (pending := self._emit(deltas)) is not TAKEN:
                self._pending = pending
                return False
            watchdog.heard = watchdog.advanced
        return not (decoder.whole or decoder.done)

    async def _wait_for_consumer(self) -> None:
        if self._pending is not None:
            pending, self._pending = self._pending, None
            await pending
            self._watchdog.heard = self._watchdog.advanced = monotonic()

    def tap(self, data: bytes) -> bytes:
        """Take a piece in passing. Returns what to buffer: nothing, or a byte to wake the loop."""
        try:
            if self._in_context(self._take, data):
                return b""
        except Exception as error:
            self._pending = _raise(error)
        del _tapping[self._content]
        self._nudged = True
        return _NUDGE


_tapping: dict[aiohttp.StreamReader, Pump] = {}


class _TappedReader(aiohttp.StreamReader):
    """aiohttp makes the reader, so this class is swapped in. If it is bypassed, the loop reads."""

    __slots__ = ()

    def feed_data(self, data: bytes, size: int = 0) -> Any:
        pump = _tapping.get(self)
        if pump is not None and not (data := pump.tap(data)):
            return False
        return super().feed_data(data)


async def _raise(error: Exception) -> None:
    raise error
