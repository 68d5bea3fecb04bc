"""One reader of one run: a cursor, and nothing that grows."""

from collections.abc import Awaitable, Callable

from runcast import events as ev
from runcast.agent.feed import DirectFeed
from runcast.agent.run import Run
from runcast.errors import ReplayUnavailable, RuncastError
from runcast.host.log import Encoder, Log
from runcast.host.records import RunRef, Segment

CONNECTION_FAILURES = ("store_unavailable", "replay_unavailable", "overloaded")
"""The codes of a `RunEnded` that ends only this subscription. It has no place in the log."""


class Subscription:
    """Call `release` when done. That never stops the run."""

    def __init__(
        self,
        log: Log,
        after: int,
        run: Run | None,
        stop: Callable[[RunRef, str], Awaitable[bool]],
        released: Callable[[Log], None],
    ) -> None:
        self.ref = log.run
        self.run = run
        self.position = after
        """The number of the last event read."""
        self.ended = log.ended and after == log.committed
        self._log = log
        self._stop = stop
        self._released: Callable[[Log], None] | None = released
        self._fetched: list[Segment] = []
        log.subscribers += 1

    async def read(self) -> list[ev.Event]:
        """The next committed events, for replay and live reading alike."""
        while self._caught_up():
            await self._log.changed()
        return self._advance(self._log.read_recent(self.position)) or await self._read_older()

    async def frames(self, encode: Encoder) -> bytes:
        """What `read` gives, encoded once for all the subscribers who keep up."""
        log, after = self._log, self.position
        while self._caught_up():  # Not a call to `read`: every token would pay for the coroutine.
            await log.changed()
        events = self._advance(log.read_recent(after)) or await self._read_older()
        if log.subscribers == 1 or self.position == after:
            return encode(self.ref, after, events)
        shared = log.shared_frames.get(encode)
        if shared is None or shared[0] != after or shared[1] != self.position:
            shared = (after, self.position, encode(self.ref, after, events))
            log.shared_frames[encode] = shared
        return shared[2]

    def _caught_up(self) -> bool:
        log = self._log
        return self.position >= log.committed and not log.ended and log.broken is None

    def _advance(self, events: list[ev.Event]) -> list[ev.Event]:
        if events:
            self.position += len(events)
            self.ended = type(events[-1]) is ev.RunEnded
        return events

    async def _read_older(self) -> list[ev.Event]:
        """Events that have left memory, or else an end that says why there are none."""
        log = self._log
        error = log.broken or ReplayUnavailable("The cursor is past the end of the run.")
        if self.position < log.committed:
            try:
                return self._advance(await log.read_older(self.position, self._fetched))
            except RuncastError as failure:
                error = failure
        self.ended = True
        told = ev.Failure(error.code, str(error), error.retryable)
        return [ev.RunEnded(ev.Outcome("failed", error=told))]

    async def stop(self, reason: str) -> None:
        await self._stop(self.ref, reason)

    def release(self) -> None:
        if self._released is not None:
            released, self._released, log = self._released, None, self._log
            log.subscribers -= 1
            released(log)

    async def close(self) -> None:
        self.release()


class UnstoredSubscription:
    """The only reader of a run that is not stored. Releasing it stops the run."""

    def __init__(self, ref: RunRef, feed: DirectFeed) -> None:
        self.ref = ref
        self.run: Run | None = feed.run
        self.position = 0
        self.ended = False
        self._feed = feed

    async def read(self) -> list[ev.Event]:
        events = await self._feed.read()
        self.position += len(events)
        self.ended = type(events[-1]) is ev.RunEnded
        return events

    async def frames(self, encode: Encoder) -> bytes:
        return encode(self.ref, self.position, await self.read())

    async def stop(self, reason: str) -> None:
        self._feed.run.stop(reason)

    def release(self) -> None:
        self._feed.run.stop("orphan")

    async def close(self) -> None:
        await self._feed.close()


AnySubscription = Subscription | UnstoredSubscription
