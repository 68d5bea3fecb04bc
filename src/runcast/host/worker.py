"""A host while it is open on one event loop: its runs, their logs and their subscribers."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterable

import msgspec

from runcast import events as ev
from runcast.agent.feed import DirectFeed
from runcast.agent.run import Run, RunInput, Source
from runcast.errors import InvalidRequest, Overloaded, ReplayUnavailable, StoreError
from runcast.host.log import Log
from runcast.host.options import HostOptions
from runcast.host.records import RunRef, ThreadKey
from runcast.host.store import Store, runs, threads
from runcast.host.subscription import Subscription, UnstoredSubscription
from runcast.host.writer import OwnedRun, Writer
from runcast.messages import Message, new_id

STOP_WAIT_SECONDS = 5
SHUTTING_DOWN = "The server is shutting down. Try again."


class Worker:
    def __init__(
        self,
        store: Store,
        options: HostOptions,
        began: Callable[[RunRef], None],
        finished: Callable[[RunRef, ev.RunEnded, Run | None], None],
    ) -> None:
        self.store = store
        self.options = options
        self.finished = finished
        self.loop = asyncio.get_running_loop()
        self.writer = Writer(store, options.lease, self._committed_end, self._abandon, self.disown)
        self.owned: dict[int, OwnedRun] = {}
        self.unstored: dict[Run, RunRef] = {}
        self.followed: dict[int, Log] = {}
        """Live runs of other workers that have subscribers here."""
        self.following = asyncio.Event()
        self.cached: dict[ThreadKey, tuple[Log, float]] = {}
        """Each recent thread's last run, and when it ended. The oldest comes first."""
        self.starting: Counter[tuple[ThreadKey, str]] = Counter()
        self.draining = False
        self.drained = False
        self._began = began
        self._admitting = 0

    @property
    def load(self) -> int:
        return len(self.owned) + len(self.unstored) + self._admitting

    def now(self) -> int:
        return int(self.options.clock() * 1000)

    def _admit(self) -> None:
        if self.draining:
            raise Overloaded(SHUTTING_DOWN)
        if self.load >= self.options.max_runs:
            raise Overloaded(f"The server is at its limit of {self.options.max_runs} runs.")

    def start_unstored(
        self, key: ThreadKey, source: Source, input: RunInput
    ) -> UnstoredSubscription:
        self._admit()
        feed = DirectFeed(source, input, self.options.clock)
        ref = self.unstored[feed.run] = RunRef(0, input.run_id, key, input.agent_id, "")
        self._began(ref)

        def done(_: object) -> None:
            del self.unstored[feed.run]
            if feed.run.ended is not None:
                self.finished(ref, feed.run.ended, feed.run)

        feed.run.task.add_done_callback(done)
        return UnstoredSubscription(ref, feed)

    async def start(
        self,
        key: ThreadKey,
        source: Source,
        input: RunInput,
        sent: dict[str, Message],
        orphan_timeout: float | None,
    ) -> RunRef:
        """Start a run, or return the one that has its id or holds its thread."""
        self._admit()
        started, worker = ev.RunStarted(new_id(), at=self.now()), self.writer.worker
        if not worker:
            raise StoreError("The store is locked, full or away. Try again.")
        first, name = msgspec.json.encode([started]), (key, input.run_id)

        def adopt(start: threads.Start) -> bool:
            if start.thread is None or worker != self.writer.worker:
                return False
            start.thread.fill(input)
            self._drive(start.run, source, input, started, orphan_timeout)
            return True

        self.starting[name] += 1
        self._admitting += 1
        committing = self.loop.create_task(
            self.store.write(threads.start_run, key, input, sent, worker, first, started.at)
        )
        try:
            adopt(start := await asyncio.shield(committing))
        except asyncio.CancelledError:
            # The start may be committed all the same. Leave the thread free for the next one.
            with contextlib.suppress(Exception):
                if adopt(start := await committing):
                    await self.stop(start.run, "orphan")
            raise
        except UnicodeEncodeError:
            raise InvalidRequest("Text must hold no lone surrogates.") from None
        finally:
            self._admitting -= 1
            self.starting[name] -= 1
            if not self.starting[name]:
                del self.starting[name]
        return start.run

    def _drive(
        self,
        ref: RunRef,
        source: Source,
        input: RunInput,
        started: ev.RunStarted,
        orphan_timeout: float | None,
    ) -> None:
        log = Log(ref, self.store, self.options.replay_cache_bytes)
        log.extend(0, [started])
        log.sealed = 1
        owned = OwnedRun(log, self.writer, orphan_timeout, self.options.clock())
        self.owned[ref.key] = owned
        owned.run = Run(input, owned, self.options.clock)
        owned.run.start(source, started)
        self._began(ref)

    def _committed_end(self, owned: OwnedRun, ended: ev.RunEnded) -> None:
        log = owned.log
        del self.owned[log.run.key]
        self.cached.pop(log.run.thread, None)
        self.cached[log.run.thread] = (log, self.options.clock())
        if len(self.cached) > self.options.replay_cache_threads:
            del self.cached[next(iter(self.cached))]
        self._released(log)
        self.finished(log.run, ended, owned.run)
        del owned.run  # Ends a cycle, so that the history is freed now and not by the collector.

    def _abandon(self, owned: OwnedRun) -> None:
        """Its subscribers now follow the store, where some worker will end it as lost."""
        del self.owned[owned.log.run.key]
        owned.disowned = True
        owned.run.stop("lost")
        owned.log.wake()
        self._follow(owned.log)
        self._released(owned.log)

    def disown(self, error: StoreError | Overloaded | None) -> None:
        """The lease is gone, or the store is."""
        for owned in list(self.owned.values()):
            self._abandon(owned)
        if error is not None:
            self.break_off_followed(error)

    def _follow(self, log: Log) -> None:
        # A subscriber can be quicker than the start that it joined, and be following already.
        if self.followed.setdefault(log.run.key, log) is not log:
            log.break_off(StoreError("The server lost this run. Connect again."))
        self.following.set()

    def followed_live(self) -> list[Log]:
        return [log for log in self.followed.values() if not (log.ended or log.broken)]

    def break_off_followed(
        self, error: StoreError | Overloaded, keys: Iterable[int] | None = None
    ) -> None:
        for key in list(self.followed) if keys is None else keys:
            if log := self.followed.pop(key, None):
                log.break_off(error)

    async def subscribe(self, ref: RunRef, after: int = 0) -> Subscription:
        log = self._log_in_memory(ref)
        if log is None:
            sealed, live = await self.store.read(runs.extent, ref.key)
            if sealed is None:
                raise ReplayUnavailable("This run's events are no longer kept. Load the thread.")
            log = self._log_in_memory(ref)
            if log is None:
                log = Log(ref, self.store, self.options.replay_cache_bytes, sealed)
                log.ended = not live
                if live and self.drained:
                    raise Overloaded(SHUTTING_DOWN)
                if live:
                    self._follow(log)
        if log.subscribers >= self.options.max_subscribers:
            limit = self.options.max_subscribers
            raise Overloaded(f"The thread is at its limit of {limit} subscribers.")
        owned = self.owned.get(ref.key)
        if after > log.committed and (log.ended or owned):
            raise ReplayUnavailable("The cursor is past the end of the run.")
        return Subscription(log, after, owned.run if owned else None, self.stop, self._released)

    def _log_in_memory(self, ref: RunRef) -> Log | None:
        if ref.key in self.owned:
            return self.owned[ref.key].log
        if ref.thread in self.cached and self.cached[ref.thread][0].run.key == ref.key:
            return self.cached[ref.thread][0]
        return self.followed.get(ref.key)

    def _released(self, log: Log) -> None:
        if log.subscribers:
            return
        log.shared_frames.clear()
        if self.followed.get(log.run.key) is log:
            del self.followed[log.run.key]
        elif log.ended:
            log.forget_sealed()
        elif owned := self.owned.get(log.run.key):
            owned.watched_at = self.options.clock()

    async def stop(self, ref: RunRef, reason: str) -> bool:
        """Stop the run, on whichever worker, and wait a while for its thread to be free."""
        if ref.key not in self.owned and not await self.store.write(
            runs.request_stop, ref.key, reason
        ):
            return False
        stopped = True
        if owned := self.owned.get(ref.key):
            stopped = owned.run.ended is None
            owned.run.stop(reason)
        await self.wait_for_end(ref, STOP_WAIT_SECONDS)
        return stopped

    async def wait_for_end(self, ref: RunRef, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                if owned := self.owned.get(ref.key):
                    while not (owned.log.ended or owned.disowned):
                        await owned.log.changed()
                    if owned.log.ended:
                        return
                while (await self.store.read(runs.extent, ref.key))[1]:
                    await asyncio.sleep(0.02)

    def runs(self) -> dict[Run, RunRef]:
        return {owned.run: owned.log.run for owned in self.owned.values()} | self.unstored
