"""SQLite, kept off the event loop: one thread writes, another reads."""

import asyncio
import contextlib
import functools
import math
import os
import queue
import sqlite3
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from runcast.errors import ConfigError, StoreError
from runcast.host.store.base import Args, Store, T, Transaction
from runcast.host.store.schema import migrate

BUSY_SECONDS = 5
IDLE_TURN_SECONDS = 0.00002
"""A turn of the event loop that is over this soon had no request to work on."""
MAX_GATHER_SECONDS = 0.004
COMMITS_A_CHECKPOINT = 64
"""Done between commits. SQLite's own comes inside one, whose tokens then wait for the disk."""


class SQLiteStore(Store):
    """A commit survives the death of the process. A power cut may undo the last few."""

    def __init__(self, path: str | os.PathLike[str] = "runcast.db") -> None:
        self._in_memory = path == ":memory:"
        self.path = ":memory:" if self._in_memory else str(Path(path).expanduser().absolute())

    def __str__(self) -> str:
        return self.path

    async def open(self) -> None:
        if sqlite3.sqlite_version_info < (3, 35):
            raise ConfigError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and Runcast needs 3.35. "
                "Use a newer Python, or a PostgreSQL store."
            )
        try:
            connections = await asyncio.to_thread(self._prepare)
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            if _is_busy(error):
                raise StoreError("The store is locked.") from error
            raise ConfigError(
                f"Cannot use the store {self.path}: {cause}. Choose another with --store or store=."
            ) from error
        self._writer = _Lane(connections[0], writes=True)
        self._reader = self._writer if self._in_memory else _Lane(connections[1], writes=False)

    def _prepare(self) -> list[sqlite3.Connection]:
        if self._in_memory:
            writer = self._connect()
            _complete(migrate(_Transaction(writer)))
            return [writer]
        # Only if it is missing: closing any descriptor of the file drops this process's locks.
        with contextlib.suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        with contextlib.ExitStack() as on_failure:
            writer = on_failure.enter_context(contextlib.closing(self._connect()))
            writer.execute("BEGIN IMMEDIATE")
            _complete(migrate(_Transaction(writer)))
            writer.execute("COMMIT")
            _switch_to_wal(writer)
            writer.execute("PRAGMA synchronous = NORMAL")
            writer.execute("PRAGMA secure_delete = ON")
            writer.execute("PRAGMA cache_size = -512")  # In KiB. What it writes is seldom read.
            writer.execute(f"PRAGMA journal_size_limit = {16 << 20}")
            reader = self._connect()
            on_failure.pop_all()
        return [writer, reader]

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self.path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )

    async def close(self) -> None:
        if self._reader is not self._writer:
            await self._reader.close()
        await self._writer.close()

    async def read(
        self, work: Callable[[Transaction, *Args], Coroutine[Any, Any, T]], *args: *Args
    ) -> T:
        result: T = await self._reader.submit(work, args)
        return result

    async def write(
        self, work: Callable[[Transaction, *Args], Coroutine[Any, Any, T]], *args: *Args
    ) -> T:
        result: T = await self._writer.submit(work, args)
        return result

    async def erase_deleted(self) -> None:
        # On the writer's connection: before 3.51.3, a checkpoint that races a write can lose it.
        self._writer.empty_wal = True
        await self.write(_nothing)


async def _nothing(tx: Transaction) -> None:
    pass


class _Job(NamedTuple):
    work: Callable[..., Coroutine[Any, Any, Any]]
    args: tuple[Any, ...]
    future: asyncio.Future[Any]


class _Lane:
    """A connection on its own thread. Jobs that wait together share one transaction."""

    def __init__(self, connection: sqlite3.Connection, writes: bool) -> None:
        self._connection, self._writes = connection, writes
        self._transaction = _Transaction(connection)
        self._loop = asyncio.get_running_loop()
        self._queue: queue.SimpleQueue[list[_Job] | None] = queue.SimpleQueue()
        self._waiting: list[_Job] = []
        self._busy = False
        self.empty_wal = False
        self._closed: asyncio.Future[None] | None = None
        threading.Thread(target=self._serve, name="runcast-store", daemon=True).start()

    def submit(
        self, work: Callable[..., Coroutine[Any, Any, Any]], args: tuple[Any, ...]
    ) -> asyncio.Future[Any]:
        if self._closed is not None:
            raise StoreError("The store is closed.")
        future = self._loop.create_future()
        self._waiting.append(_Job(work, args, future))
        if not self._busy:
            self._busy = True
            self._gather()
        return future

    async def close(self) -> None:
        self._closed = self._loop.create_future()
        if not self._busy:
            self._hand_over()
        await asyncio.shield(self._closed)

    def _gather(self, began: float | None = None, last_turn: float = -math.inf) -> None:
        """While the loop is busy, let more jobs join: a transaction costs more than most jobs."""
        now = time.perf_counter()
        began = began or now
        if last_turn + IDLE_TURN_SECONDS < now < began + MAX_GATHER_SECONDS:
            self._loop.call_soon(self._gather, began, now)
        else:
            self._hand_over()

    def _hand_over(self) -> None:
        jobs = [job for job in self._waiting if not job.future.cancelled()]
        self._waiting, self._busy = [], bool(jobs)
        if jobs or self._closed is not None:
            self._queue.put(jobs or None)

    def _settle(self, jobs: list[_Job], results: list[Any]) -> None:
        for job, result in zip(jobs, results, strict=True):
            if not job.future.cancelled():
                failed = isinstance(result, Exception)
                (job.future.set_exception if failed else job.future.set_result)(result)
        if self._waiting:
            self._gather()
        else:
            self._hand_over()

    def _serve(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop was closed without closing the store.
            with contextlib.closing(self._connection):
                count = 0
                while jobs := self._queue.get():
                    count += 1
                    self._loop.call_soon_threadsafe(self._settle, jobs, self._transact(jobs))
                    del jobs  # Or an idle thread would keep the last request's data alive.
                    if self._writes and count % COMMITS_A_CHECKPOINT == 0:
                        _checkpoint(self._connection, "PASSIVE")
            if self._closed is not None:
                self._loop.call_soon_threadsafe(self._closed.set_result, None)

    def _transact(self, jobs: list[_Job]) -> list[Any]:
        """Each job's result or exception."""
        try:
            self._connection.execute("BEGIN IMMEDIATE" if self._writes else "BEGIN")
            results = [_complete(job.work(self._transaction, *job.args)) for job in jobs]
            self._connection.execute("COMMIT")
        except Exception as error:
            with contextlib.suppress(sqlite3.Error):
                self._connection.rollback()
            if len(jobs) > 1 and not _is_busy(error):  # One job's fault must not fail the others.
                return [self._transact([job])[0] for job in jobs]
            return [_translated(error) for _ in jobs]
        if self.empty_wal:
            self.empty_wal = False
            _empty_wal(self._connection)
        return results


class _Transaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._cursor = connection.cursor()

    async def rows(self, sql: str, *values: Any) -> Sequence[Sequence[Any]]:
        return self._cursor.execute(_dialect(sql), values).fetchall()

    async def many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._cursor.executemany(_dialect(sql), rows)


@functools.lru_cache(maxsize=256)
def _dialect(sql: str) -> str:
    return sql.format(
        now="CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
        key="INTEGER PRIMARY KEY AUTOINCREMENT",
        bytes="BLOB",
    )


def _complete(work: Coroutine[Any, Any, T]) -> T:
    """Operations are coroutines for PostgreSQL's sake. Here they never suspend."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise TypeError("A store operation awaited something other than its transaction.")


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for this lock by itself, and workers start together."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if not _is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _empty_wal(connection: sqlite3.Connection) -> None:
    """All writes wait while this does, so it gives up soon. The log is overwritten in time."""
    connection.execute("PRAGMA busy_timeout = 200").fetchall()
    _checkpoint(connection, "TRUNCATE")
    connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000:.0f}").fetchall()


def _checkpoint(connection: sqlite3.Connection, mode: str) -> None:
    with contextlib.suppress(sqlite3.Error):  # The log keeps what could not be moved.
        connection.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _translated(error: Exception) -> Exception:
    if not isinstance(error, sqlite3.Error):
        return error
    full = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL
    state = "locked" if _is_busy(error) else "full" if full else "failing"
    translated = StoreError(f"The store is {state}.")
    translated.__cause__ = error
    return translated
