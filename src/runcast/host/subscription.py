"""One reader of one run: a cursor, and nothing that grows."""

import asyncio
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
        log = self._log
        try:
            while self.position >= log.committed:
                if log.broken is not None:
                    raise log.broken.with_traceback(None)
                if log.ended:
                    raise ReplayUnavailable("The cursor is past the end of the run.")
                await log.changed()
            if self.position >= log.before_recent:
                events = log.read_recent(self.position)
            else:
                events = await log.read_older(self.position, self._fetched)
        except asyncio.CancelledError:
            log.forget_cancelled()
            raise
        except RuncastError as error:
            self.ended = True
            failure = ev.Failure(error.code, str(error), error.retryable)
            return [ev.RunEnded(ev.Outcome("failed", error=failure))]
        self.position += len(events)
        self.ended = type(events[-1]) is ev.RunEnded
        return events

    async def frames(self, encode: Encoder) -> bytes:
        """The next events, encoded once for all the subscribers who keep up."""
        log, after = self._log, self.position
        events = await self.read()
        if log.subscribers == 1 or self.position == after:
            return encode(self.ref, after, events)
        shared = log.shared_frames.get(encode)
        if shared is None or shared[0] != after or shared[1] != self.position:
            shared = (after, self.position, encode(self.ref, after, events))
            log.shared_frames[encode] = shared
        return shared[2]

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
