"""Drains the host on SIGTERM or Ctrl-C, before the ASGI server hears of the signal.

A server waits for open streams before it ends the lifespan, and a mounted app has no lifespan at
all. The signal is the only notice that comes in time.
"""

import asyncio
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from runcast.host.host import Host

_Handler = Callable[[int, FrameType | None], Any]


def drain_on_signals(host: Host) -> None:
    if threading.current_thread() is not threading.main_thread():
        return
    for number in (signal.SIGINT, signal.SIGTERM):
        # Without a handler, no server is listening for the signal, and it is not ours to delay.
        if callable(previous := signal.getsignal(number)):
            signal.signal(number, _DrainFirst(host, previous))


class _DrainFirst:
    def __init__(self, host: Host, previous: _Handler) -> None:
        self._host = host
        self._previous = previous
        self._loop = asyncio.get_running_loop()
        self._tasks: list[asyncio.Task[None]] = []

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._loop.is_running():
            self._loop.call_soon_threadsafe(self._begin, number)
        else:
            self._previous(number, frame)

    def _begin(self, number: int) -> None:
        # The same signal again cuts the grace period short.
        task = self._loop.create_task(self._host.drain(0 if self._tasks else None))
        if not self._tasks or self._tasks[0].done():
            task.add_done_callback(lambda _: self._previous(number, None))
        self._tasks.append(task)
