"""`host.threads`: reading, listing, renaming and deleting a user's threads."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Collection

from runcast.errors import InvalidRequest, ThreadBusy
from runcast.host.records import ThreadInfo, ThreadKey, check_id
from runcast.host.store import threads
from runcast.host.thread import Thread
from runcast.host.worker import Worker

MAX_PAGE = 500
_CURSOR = re.compile(r"([0-9]{1,18})-([0-9]{1,18})")


class Threads:
    def __init__(self, open: Callable[[], Awaitable[Worker]], agent_ids: Collection[str]) -> None:
        self._open = open
        self._agent_ids = agent_ids

    async def get(self, thread_id: str, *, user: str | None = None) -> Thread | None:
        key = ThreadKey.of(thread_id, user)
        return await (await self._open()).store.read(threads.load, key)

    async def page(
        self,
        *,
        user: str | None = None,
        agent: str | None = None,
        with_archived: bool = False,
        limit: int = 100,
        cursor: str | None = None,
    ) -> tuple[list[ThreadInfo], str | None]:
        """Threads, the most recently run first, and the cursor of the next page if there is one."""
        if limit < 1:
            raise InvalidRequest("limit must be at least 1.")
        limit, before = min(limit, MAX_PAGE), (1 << 62, 0)
        if cursor is not None:
            if not (parts := _CURSOR.fullmatch(cursor)):
                raise InvalidRequest("cursor must be the nextCursor of an earlier page.")
            before = (int(parts[1]), int(parts[2]))
        if agent is not None:
            check_id("The agent id", agent)
        agent_ids = list(self._agent_ids) if agent is None else [agent]
        found = await (await self._open()).store.read(
            threads.page, _owner(user), agent_ids, with_archived, before, limit + 1
        )
        following = "{}-{}".format(*found[limit - 1][0]) if len(found) > limit else None
        return [info for _, info in found[:limit]], following

    async def update(
        self,
        thread_id: str,
        *,
        user: str | None = None,
        name: str | None = None,
        archived: bool | None = None,
    ) -> ThreadInfo | None:
        key = ThreadKey.of(thread_id, user)
        if name is not None:
            check_id("name", name)
        return await (await self._open()).store.write(threads.update, key, name, archived)

    async def delete(self, thread_id: str, *, user: str | None = None) -> bool:
        """Stop the thread's run and erase all its data. False if there was no such thread."""
        worker = await self._open()
        deleted = await _delete(worker, [ThreadKey.of(thread_id, user)])
        if deleted:
            await _erase(worker)
        return bool(deleted)

    async def clear(self, *, user: str | None = None) -> None:
        worker, owner = await self._open(), _owner(user)
        while ids := await worker.store.read(threads.some_ids, owner):
            await _delete(worker, [ThreadKey(owner, thread_id) for thread_id in sorted(ids)])
        await _erase(worker)


def _owner(user: str | None) -> str:
    return ThreadKey.of("any", user).owner


async def _delete(worker: Worker, keys: list[ThreadKey]) -> int:
    total, deadline = 0, worker.loop.time() + worker.options.lease * 2
    while keys:
        if worker.loop.time() > deadline:
            raise ThreadBusy("The thread's run has not stopped yet. Try again.")
        deleted, busy = await worker.store.write(threads.delete, keys)
        total += deleted
        for key in keys:
            worker.cached.pop(key, None)
        for key in (keys := busy):
            if run := await worker.store.read(threads.find_run, key, None):
                await worker.stop(run, "deleted")
    return total


async def _erase(worker: Worker) -> None:
    """The journal may still hold the last second of a deleted run."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(worker.writer.checkpoint(), worker.options.lease)
    await worker.store.erase_deleted()
