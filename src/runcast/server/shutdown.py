"""Drains the host on SIGTERM or Ctrl-C, before the ASGI server hears of the signal.

A server waits for open streams before it ends the lifespan, and a mounted app has no lifespan at
all. The signal is the only notice that comes in time.
"""

import asyncio
import signal
import threading
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from runcast.host.host import Host
from runcast.server.sse import hang_up_all

LAST_READ_SECONDS = 1
"""How long clients have to read the ends of their streams."""
RESUME_SECONDS = 10
"""A process that still runs this long after it heard the signal has chosen to go on."""


def drain_on_signals(host: Host) -> None:
    if threading.current_thread() is not threading.main_thread():
        return
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    ours = next((h for h in handlers.values() if isinstance(h, _DrainFirst)), None)
    if ours is None or ours.loop is not asyncio.get_running_loop():
        ours = _DrainFirst()
    ours.hosts.add(host)
    for number, handler in handlers.items():
        # Without a handler, no server is listening for the signal, and it is not ours to delay.
        if callable(handler) and handler is not ours and number not in ours.previous:
            if isinstance(handler, _DrainFirst):  # From a loop that has ended.
                handler = handler.previous[number]
            ours.previous[number] = handler
            signal.signal(number, ours)


class _DrainFirst:
    """One handler for all the apps of a process, so that they share one grace period."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.hosts: weakref.WeakSet[Host] = weakref.WeakSet()
        self.previous: dict[int, Callable[[int, FrameType | None], Any]] = {}
        self._draining: list[asyncio.Future[Any]] = []
        self._passed_on = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.loop.is_running() and not self._passed_on:
            self.loop.call_soon_threadsafe(self._begin, number)
        else:
            self.previous[number](number, frame)

    def _begin(self, number: int) -> None:
        if not self._draining:
            self._drain(None).add_done_callback(lambda _: self._pass_on(number))
        # A second Ctrl-C is impatience. A second SIGTERM is a parent relaying the group's signal.
        elif number == signal.SIGINT:
            self._drain(0).add_done_callback(lambda _: self._pass_on(number))

    def _drain(self, grace: float | None) -> asyncio.Future[Any]:
        drains = (host.drain(grace) for host in self.hosts)
        # The loop can end first and cancel them, which is no error.
        self._draining.append(asyncio.gather(*drains, return_exceptions=True))
        return self._draining[-1]

    def _pass_on(self, number: int) -> None:
        if not self._passed_on:
            self._passed_on = True
            self.loop.call_later(LAST_READ_SECONDS, hang_up_all)
            self.loop.call_later(RESUME_SECONDS, self._resume)
            self.previous[number](number, None)

    def _resume(self) -> None:
        self._draining, self._passed_on = [], False
        for host in self.hosts:
            host.resume()
