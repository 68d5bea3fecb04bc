"""PostgreSQL, for workers on many machines."""

import asyncio
import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from runcast.errors import ConfigError, StoreError, missing_extra
from runcast.host.store.base import Args, Store, T, Transaction
from runcast.host.store.schema import migrate

try:
    import asyncpg
except ImportError:
    raise missing_extra("postgres", "A PostgreSQL store") from None

TIMEOUT_SECONDS = 5

# A worker that is paused inside a transaction must not keep its locks, and one that has given up
# waiting for a lock must not leave its backend in the queue.
_LIMITS = "; ".join(
    f"SET LOCAL {name}_timeout = {TIMEOUT_SECONDS * 1000}"
    for name in ("idle_in_transaction_session", "statement")
)
_BEGIN_WRITE = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_LIMITS}"
_BEGIN_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_LIMITS}"
_MIGRATION_LOCK = int.from_bytes(b"runcast")
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)


class PostgresStore(Store):
    """`options` go to `asyncpg.create_pool`."""

    def __init__(self, url: str, connections: int = 10, **options: Any) -> None:
        if connections < 2:
            raise ConfigError("connections must be at least 2: the writer keeps one to itself.")
        self._url = url
        self._connections = connections
        self._options = {"timeout": TIMEOUT_SECONDS, **options}
        self._open_pools: list[asyncpg.Pool] = []

    def __str__(self) -> str:
        """The address without its user, password and options."""
        return "postgresql://" + self._url.partition("://")[2].rpartition("@")[2].partition("?")[0]

    async def open(self) -> None:
        try:
            self._pool = await self._make_pool(self._connections - 1)
            self._reserved = await self._make_pool(1)
            await _transact(self._reserved, _BEGIN_WRITE, _migrate_alone, (), timeout=None)
        except BaseException as error:
            await self.close()
            if isinstance(cause := error.__cause__, asyncpg.SyntaxOrAccessError):
                raise ConfigError(f"PostgreSQL refuses the store's settings: {cause}") from cause
            raise

    async def _make_pool(self, size: int) -> "asyncpg.Pool":
        async def keep_session(connection: object) -> None:
            """Nothing outlives a transaction here, so the pool's reset is a wasted round trip."""

        try:
            pool = await asyncpg.create_pool(
                self._url, min_size=1, max_size=size, reset=keep_session, **self._options
            )
        except (ValueError, OverflowError):
            raise ConfigError("The store's URL is not postgresql://USER:PASS@HOST/NAME.") from None
        except _FAILURES as error:
            raise StoreError("Cannot connect to PostgreSQL. Check the store's URL.") from error
        self._open_pools.append(pool)
        return pool

    async def close(self) -> None:
        while self._open_pools:
            with contextlib.suppress(*_FAILURES):  # When `close` fails, it terminates the pool.
                await asyncio.wait_for(self._open_pools.pop().close(), 1)

    async def read(
        self, work: Callable[[Transaction, *Args], Coroutine[Any, Any, T]], *args: *Args
    ) -> T:
        return await _transact(self._pool, _BEGIN_READ, work, args)

    async def write(
        self, work: Callable[[Transaction, *Args], Coroutine[Any, Any, T]], *args: *Args
    ) -> T:
        return await _transact(self._pool, _BEGIN_WRITE, work, args)

    async def write_urgently(
        self, work: Callable[[Transaction, *Args], Coroutine[Any, Any, T]], *args: *Args
    ) -> T:
        return await _transact(self._reserved, _BEGIN_WRITE, work, args)


async def _transact(
    pool: "asyncpg.Pool",
    begin: str,
    work: Callable[..., Coroutine[Any, Any, T]],
    args: tuple[Any, ...],
    timeout: float | None = TIMEOUT_SECONDS,
) -> T:
    try:
        async with asyncio.timeout(timeout), pool.acquire() as connection:
            try:
                while True:
                    await connection.execute(begin)
                    try:
                        result = await work(_Transaction(connection), *args)
                    except asyncpg.DeadlockDetectedError:
                        # Clearing threads and ending runs each lock several, in their own order.
                        await connection.execute("ROLLBACK")
                    else:
                        await connection.execute("COMMIT")
                        return result
            except BaseException:
                # A rollback would wait for a server that may be away.
                with contextlib.suppress(asyncpg.InterfaceError):
                    connection.terminate()
                raise
    except _FAILURES as error:
        raise StoreError("The store is unreachable or failing.") from error


async def _migrate_alone(tx: Transaction) -> None:
    await tx.rows("SET LOCAL statement_timeout = 0")
    await tx.rows("SELECT pg_advisory_xact_lock(?)", _MIGRATION_LOCK)
    await migrate(tx)


class _Transaction:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def rows(self, sql: str, *values: Any) -> Sequence[Sequence[Any]]:
        rows: Sequence[Sequence[Any]] = await self._connection.fetch(_dialect(sql), *values)
        return rows

    async def many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        await self._connection.executemany(_dialect(sql), rows)


@functools.lru_cache(maxsize=256)
def _dialect(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).format(
        now="(EXTRACT(EPOCH FROM statement_timestamp()) * 1000)::BIGINT",
        key="BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        bytes="BYTEA",
    )
