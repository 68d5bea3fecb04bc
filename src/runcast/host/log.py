"""A run's committed events as readers see them. What is in memory is only a cache of the store."""

import asyncio
from bisect import bisect_right, insort
from collections.abc import Callable
from operator import attrgetter

from runcast import events as ev
from runcast.errors import ReplayUnavailable, RuncastError
from runcast.host.records import SEGMENT_EVENTS, RunRef, Segment, decode_events
from runcast.host.store import Store, runs

Encoder = Callable[[RunRef, int, list[ev.Event]], bytes]
"""A protocol: the run, the number of the event before these, and the events, to frames."""

_last = attrgetter("last")


class Log:
    """Fed by the writer if this worker owns the run, and by the poll if another does."""

    def __init__(self, run: RunRef, store: Store, cache_bytes: int, sealed: int = 0) -> None:
        self.run = run
        self.committed = sealed
        self.sealed = sealed
        """Events up to here are in the store's segments."""
        self.journal_read = 0
        self.ended = False
        self.broken: RuncastError | None = None
        self.subscribers = 0
        self.waiters: list[asyncio.Future[None]] = []
        self.shared_frames: dict[Encoder, tuple[int, int, bytes]] = {}
        self.recent: list[ev.Event] = []
        self.before_recent = sealed
        self._store = store
        self._create_future = asyncio.get_running_loop().create_future
        self._segments: list[Segment] = []
        self._cache_room = cache_bytes
        self._replayed = False

    def extend(self, after: int, events: list[ev.Event]) -> None:
        """Add committed events, some of which may be known already."""
        if after < self.committed:
            events = events[self.committed - after :]
        if events:
            self.recent += events
            self.committed += len(events)
            self.ended = type(events[-1]) is ev.RunEnded
            self.wake()

    def seal(self, segment: Segment) -> None:
        """Note a stored segment. Most runs are never replayed, and so cache none."""
        self.sealed = segment.last
        if self._replayed:
            self._cache(segment)

    def _cache(self, segment: Segment) -> None:
        if _segment_after(self._segments, segment.first - 1) is not None:
            return
        insort(self._segments, segment, key=_last)
        self._cache_room -= len(segment.data)
        while self._cache_room < 0:
            self._cache_room += len(self._segments.pop(0).data)

    def forget_sealed(self) -> None:
        """Call before `extend`, so that readers who keep up never need the segments."""
        count = min(self.sealed, self.committed) - self.before_recent
        del self.recent[:count]
        self.before_recent += count

    def break_off(self, error: RuncastError) -> None:
        """Tell readers that no more will come through this worker."""
        self.broken = error
        self.wake()

    def wake(self) -> None:
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(None)
        self.waiters.clear()

    def changed(self) -> asyncio.Future[None]:
        """A future of the caller's own: cancelling a shared one would cancel all who wait on it."""
        if self.waiters and self.waiters[-1].done():  # Given up: these would pile up.
            self.waiters = [waiter for waiter in self.waiters if not waiter.done()]
        waiter: asyncio.Future[None] = self._create_future()
        self.waiters.append(waiter)
        return waiter

    async def read_older(self, after: int, fetched: list[Segment]) -> list[ev.Event]:
        """Events before `recent`. `fetched` is the reader's own few segments from the store."""
        await asyncio.sleep(0)  # A long replay from memory must not hold up other streams.
        segment = _segment_after(self._segments, after) or _segment_after(fetched, after)
        if segment is None:
            fetched[:] = await self._store.read(runs.segments_after, self.run.key, after)
            segment, self._replayed = _segment_after(fetched, after), True
            for stored in fetched:
                self._cache(stored)
        if segment is None:
            raise ReplayUnavailable("These events are no longer kept. Load the thread again.")
        return decode_events(segment.data)[after + 1 - segment.first :]

    def read_recent(self, after: int) -> list[ev.Event]:
        start = after - self.before_recent
        return self.recent[start : start + SEGMENT_EVENTS] if start >= 0 else []


def _segment_after(segments: list[Segment], after: int) -> Segment | None:
    index = bisect_right(segments, after, key=_last)
    return segments[index] if index < len(segments) and segments[index].first <= after + 1 else None
