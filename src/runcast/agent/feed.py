"""A started run as one reader sees it, and the feed of a run that has no host."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from runcast import events as ev
from runcast.agent.run import Run, RunInput, Source
from runcast.messages import new_id

MAX_UNREAD_EVENTS = 256


class Feed(Protocol):
    @property
    def run(self) -> Run | None:
        """None if the run happens in another process."""
        ...

    async def read(self) -> list[ev.Event]:
        """Wait for the next events. The last of all is `RunEnded`."""
        ...

    async def stop(self, reason: str) -> None: ...

    async def close(self) -> None:
        """Let go, once `RunEnded` has been read."""
        ...


class DirectFeed:
    """A run whose only reader sets its pace. Nothing is stored."""

    def __init__(
        self, source: Source, input: RunInput, clock: Callable[[], float] = time.time
    ) -> None:
        started = ev.RunStarted(new_id(), at=int(clock() * 1000))
        self.behind = False
        self._unread: list[ev.Event] = [started]
        self._filled, self._drained = asyncio.Event(), asyncio.Event()
        self.run = Run(input, self, clock)
        self.run.start(source, started)

    def put(self, events: Sequence[ev.Event]) -> None:
        self._unread += events
        self.behind = len(self._unread) >= MAX_UNREAD_EVENTS
        self._filled.set()

    async def flush(self) -> None:
        while self.behind:
            self._drained.clear()
            await self._drained.wait()

    async def read(self) -> list[ev.Event]:
        while not self._unread:
            self._filled.clear()
            await self._filled.wait()
        events, self._unread, self.behind = self._unread, [], False
        self._drained.set()
        return events

    async def stop(self, reason: str) -> None:
        self.run.stop(reason)

    async def close(self) -> None:
        if not self.run.task.done():
            await asyncio.wait([self.run.task])
