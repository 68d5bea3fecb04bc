"""The one writer of a worker: it commits all its runs' events together, under its lease."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence

import msgspec

from runcast import events as ev
from runcast.agent.run import Run
from runcast.errors import StoreError
from runcast.host.log import Log
from runcast.host.records import Batch, Ending, Segment, to_segments
from runcast.host.store import Store, runs
from runcast.messages import new_id

logger = logging.getLogger("runcast")

MAX_UNCOMMITTED_EVENTS = 1024
SEAL_AT_EVENTS = 256
"""A run with this many new events skips the journal."""

# A commit costs the same for one token as for fifty. With few runs writing, each commit goes at
# once; with more, commits are spaced, by this much for each run and up to a ceiling.
QUIET_RUNS = 20
GAP_PER_RUN = 0.00007
MAX_GAP = 0.01


class OwnedRun:
    """A run of this worker, from its start until its end is committed. It is the run's outlet."""

    run: Run

    def __init__(self, log: Log, writer: "Writer", orphan_timeout: float | None, now: float):
        self.log = log
        self.orphan_timeout = orphan_timeout
        self.watched_at = now
        self.pending: list[ev.Event] = []
        self.behind = False
        self.disowned = False
        self._writer = writer
        self._put = log.committed

    def put(self, events: Sequence[ev.Event]) -> None:
        if self.disowned:
            return
        if not self.pending:
            self._writer.enqueue(self)
        self.pending += events
        self._put += len(events)
        if len(self.pending) > MAX_UNCOMMITTED_EVENTS:
            self.behind = True

    async def flush(self) -> None:
        wanted = self._put
        while self.log.committed < wanted:
            await self.log.changed()
        self.behind = False


_Part = tuple[OwnedRun, list[ev.Event], list[Segment] | None]


class Writer:
    def __init__(
        self,
        store: Store,
        lease: float,
        ended: Callable[[OwnedRun, ev.RunEnded], None],
        abandoned: Callable[[OwnedRun], None],
        disowned: Callable[[StoreError | None], None],
    ) -> None:
        self.worker = ""
        """The id that the lease is held under. Empty while there is none."""
        self._abandoned = abandoned
        self._store = store
        self._lease = lease
        self._ended = ended
        self._disowned = disowned
        self._loop = asyncio.get_running_loop()
        self._queued: list[OwnedRun] = []
        self._unsealed: set[OwnedRun] = set()
        self._number = 0
        self._in_flight: tuple[Batch, list[_Part]] | None = None
        self._checkpoint_due = False
        self._checkpointed = asyncio.Event()
        self._idle: asyncio.Future[None] | None = None

    async def take_lease(self, replaces: str = "") -> None:
        """Become a new worker. The old one's runs, if any, can then be finished as lost."""
        worker = new_id()
        await self._store.write_urgently(runs.take_lease, worker, int(self._lease * 1000), replaces)
        self.worker = worker

    def enqueue(self, owned: OwnedRun) -> None:
        self._queued.append(owned)
        if self._idle is not None:
            self._wake()

    def ask_for_checkpoint(self) -> None:
        """The next commit moves all journalled events into segments, and renews the lease."""
        self._checkpoint_due = True
        self._wake()

    async def checkpoint(self) -> None:
        self._checkpointed.clear()
        self.ask_for_checkpoint()
        await self._checkpointed.wait()

    def _wake(self) -> None:
        idle, self._idle = self._idle, None
        if idle is not None and not idle.done():
            idle.set_result(None)

    async def write_forever(self) -> None:
        """Safe to cancel and call again: a batch stays in flight until its fate is known."""
        while True:
            if not (self._queued or self._checkpoint_due or self._in_flight):
                self._idle = self._loop.create_future()
                await self._idle
            began, writing = self._loop.time(), len(self._unsealed)
            try:
                batch, parts = self._in_flight = self._in_flight or self._collect()
                if held := await self._commit(batch):
                    self._in_flight = None
                    self._publish(parts)
            except StoreError as error:
                logger.error("The store is away; this worker's runs are lost: %r", error.__cause__)
                await self._start_over(error)
                continue
            except Exception:
                logger.exception("The writer failed; this worker's runs are lost")
                await self._start_over(StoreError("The store is failing."))
                continue
            if not held:
                logger.warning("This worker's lease ran out; any runs of its are lost.")
                await self._start_over(None)
                continue
            if batch.clears_journal and not self._checkpoint_due:
                self._checkpointed.set()
            del batch, parts
            if writing > QUIET_RUNS:
                await asyncio.sleep(began + min(writing * GAP_PER_RUN, MAX_GAP) - self._loop.time())

    def _collect(self) -> tuple[Batch, list[_Part]]:
        checkpoint, self._checkpoint_due = self._checkpoint_due, False
        queued, self._queued = self._queued, []
        if checkpoint:
            queued = list({*queued, *self._unsealed})
        taken = []
        for owned in queued:
            taken.append((owned, owned.pending))
            owned.pending = []
        try:
            return self._batch(taken, checkpoint)
        except Exception:  # One run's unstorable event must not cost the others theirs.
            storable = {owned: list[ev.Event]() for owned in self._unsealed}
            storable |= {owned: _storable(owned, events) for owned, events in taken}
            return self._batch(storable.items(), checkpoint=True)

    def _batch(
        self, taken: Iterable[tuple[OwnedRun, list[ev.Event]]], checkpoint: bool
    ) -> tuple[Batch, list[_Part]]:
        parts: list[_Part] = []
        journal, segments, endings = [], [], []
        for owned, events in taken:
            log = owned.log
            last = events[-1] if events else None
            if checkpoint or type(last) is ev.RunEnded or len(events) >= SEAL_AT_EVENTS:
                unsealed = log.recent[log.sealed - log.before_recent :] + events
                sealed = to_segments(log.run.key, log.sealed, unsealed)
                segments += sealed
                parts.append((owned, events, sealed))
                self._unsealed.discard(owned)
                if type(last) is ev.RunEnded:
                    folded = owned.run.transcript
                    endings.append(Ending.of(log.run.key, last, folded.state, folded.state_changed))
            else:
                journal.append((log.run.key, log.committed, events))
                parts.append((owned, events, None))
                self._unsealed.add(owned)
        self._number += 1
        row = msgspec.json.encode(journal) if journal else None
        lease_ms = int(self._lease * 1000)
        return Batch(self.worker, self._number, lease_ms, row, segments, endings, checkpoint), parts

    async def _commit(self, batch: Batch) -> bool:
        """Keep trying for most of a lease. After that, other workers may take this one for dead."""
        error = StoreError("The store is not answering.")
        try:
            async with asyncio.timeout_at(deadline := self._loop.time() + self._lease * 0.8):
                while True:
                    try:
                        return await self._store.write_urgently(runs.append, batch)
                    except StoreError as failure:
                        error = failure
                        await asyncio.sleep(self._lease / 100)
        except TimeoutError:
            if self._loop.time() > deadline + self._lease * 0.1:
                return await self._commit(batch)  # This process was away, and not the store.
            raise error from error.__cause__

    def _publish(self, parts: list[_Part]) -> None:
        for owned, events, sealed in parts:
            log = owned.log
            if sealed is not None:
                for segment in sealed:
                    log.seal(segment)
                log.forget_sealed()
                if owned.disowned:
                    self._abandoned(owned)
            log.extend(log.committed, events)
            if log.ended and isinstance(last := events[-1], ev.RunEnded):
                self._ended(owned, last)

    async def _start_over(self, error: StoreError | None) -> None:
        replaces, self.worker = self.worker, ""
        self._queued, self._unsealed, self._in_flight = [], set(), None
        while not self.worker:
            self._disowned(error)  # Each time, to tell those who have subscribed since.
            try:
                await self.take_lease(replaces)
            except Exception:
                await asyncio.sleep(self._lease / 50)


def _storable(owned: OwnedRun, events: list[ev.Event]) -> list[ev.Event]:
    """The events, or none if they cannot be encoded. Then the run will end as lost."""
    try:
        msgspec.json.encode([events, owned.run.transcript.state])
    except Exception:
        logger.exception("Run %r made an event that cannot be stored", owned.log.run.id)
        owned.disowned = True
        return []
    return events
