"""A worker's periodic jobs. They are how workers learn of each other: there is no other channel."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NoReturn

from runcast.errors import StoreError
from runcast.host.follower import catch_up, finish_lost
from runcast.host.store import runs
from runcast.host.worker import Worker

logger = logging.getLogger("runcast")

FOLLOW_SECONDS = 0.02
REQUESTS_SECONDS = 0.1
WATCHED_SECONDS = 0.4
LOST_AT_ONCE = 200


class Upkeep:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._store = worker.store
        self._options = worker.options

    def start(self) -> list[asyncio.Task[NoReturn]]:
        lease = self._options.lease
        schedule = {
            self._follow: FOLLOW_SECONDS,
            self._heed_requests: REQUESTS_SECONDS,
            self._mark_watched: WATCHED_SECONDS,
            self._tick: lease / 10,
            self._finish_lost: lease / 10,
            self._prune: min(self._options.event_retention, 10),
        }
        return [asyncio.create_task(_repeat(job, every)) for job, every in schedule.items()]

    async def _follow(self) -> None:
        await self._worker.following.wait()
        if logs := self._worker.followed_live():
            await catch_up(self._store, logs)
        else:
            self._worker.following.clear()

    async def _mark_watched(self) -> None:
        if followed := list(self._worker.followed):
            await self._store.write(runs.mark_watched, followed, int(WATCHED_SECONDS * 2500))

    async def _heed_requests(self) -> None:
        """Stop the runs that other workers ask to have stopped, and those that nobody watches."""
        worker = self._worker
        if not worker.owned:
            return
        requests = await self._store.read(runs.requests_for, worker.writer.worker)
        now = self._options.clock()
        for key, owned in worker.owned.items():
            if key in requests:
                owned.watched_at = now
                if (reason := requests[key]) is not None:
                    owned.run.stop(reason)
            elif owned.log.subscribers or owned.orphan_timeout is None:
                continue
            elif now - owned.watched_at >= owned.orphan_timeout:
                owned.run.stop("orphan")

    async def _tick(self) -> None:
        self._worker.writer.ask_for_checkpoint()
        cached = self._worker.cached
        oldest = self._options.clock() - self._options.replay_cache_seconds
        for thread in [thread for thread, (_, ended_at) in cached.items() if ended_at <= oldest]:
            del cached[thread]

    async def _finish_lost(self) -> None:
        worker = self._worker
        # Ours count if nothing drives them: a start was committed, but its caller never heard.
        lost = [
            run
            for run in await self._store.write(runs.expire_leases, worker.writer.worker)
            if run.key not in worker.owned and (run.thread, run.id) not in worker.starting
        ]
        lost.sort(key=lambda run: run.key)
        for start in range(0, len(lost), LOST_AT_ONCE):
            some = lost[start : start + LOST_AT_ONCE]
            try:
                ends = await finish_lost(self._store, some, worker.now())
            except StoreError as error:
                # A full disk can take a lease's renewal and yet have no room for a run's end.
                worker.break_off_followed(error, [run.key for run in lost])
                raise
            for run, ended in ends.items():
                worker.finished(run, ended, None)

    async def _prune(self) -> None:
        while await self._store.write(runs.prune, int(self._options.event_retention * 1000)):
            await asyncio.sleep(0.005)


async def _repeat(job: Callable[[], Awaitable[None]], every: float) -> NoReturn:
    while True:
        try:
            await job()
        except StoreError:
            pass  # The writer meets the same outage, reports it, and decides when it is too long.
        except Exception:
            logger.exception("The host's upkeep failed")
        await asyncio.sleep(every)
