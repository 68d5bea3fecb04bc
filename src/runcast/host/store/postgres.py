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

# A worker that is paused inside a transaction must not keep its locks.
_IDLE_LIMIT = f"SET LOCAL idle_in_transaction_session_timeout = {TIMEOUT_SECONDS * 1000}"
_BEGIN_WRITE = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_IDLE_LIMIT}"
_BEGIN_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_IDLE_LIMIT}"
_MIGRATION_LOCK = int.from_bytes(b"runcast")
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)


class PostgresStore(Store):
    def __init__(self, url: str, connections: int = 10) -> None:
        self._url = url
        self._connections = connections

    def __str__(self) -> str:
        """The address without its user, password and options."""
        return "postgresql://" + self._url.partition("://")[2].rpartition("@")[2].partition("?")[0]

    async def open(self) -> None:
        async def keep_session(connection: object) -> None:
            """Nothing outlives a transaction here, so the pool's reset is a wasted round trip."""

        try:
            self._pool = await asyncpg.create_pool(
                self._url,
                min_size=1,
                max_size=self._connections,
                timeout=TIMEOUT_SECONDS,
                reset=keep_session,
            )
        except ValueError:
            raise ConfigError("The store's URL is not postgresql://USER:PASS@HOST/NAME.") from None
        except _FAILURES as error:
            raise StoreError("Cannot connect to PostgreSQL. Check the store's URL.") from error
        try:
            await self._transact(_BEGIN_WRITE, _migrate_alone, (), timeout=None)
        except BaseException:
            self._pool.terminate()
            raise

    async def close(self) -> None:
        with contextlib.suppress(*_FAILURES):  # When `close` fails, it terminates the pool.
            await asyncio.wait_for(self._pool.close(), TIMEOUT_SECONDS)

    async def read(
        self, work: Callable[[Transaction, *Args], Coroutine[Any, Any, T]], *args: *Args
    ) -> T:
        return await self._transact(_BEGIN_READ, work, args)

    async def write(
        self, work: Callable[[Transaction, *Args], Coroutine[Any, Any, T]], *args: *Args
    ) -> T:
        return await self._transact(_BEGIN_WRITE, work, args)

    async def _transact(
        self,
        begin: str,
        work: Callable[..., Coroutine[Any, Any, T]],
        args: tuple[Any, ...],
        timeout: float | None = TIMEOUT_SECONDS,
    ) -> T:
        try:
            async with asyncio.timeout(timeout), self._pool.acquire() as connection:
                try:
                    await connection.execute(begin)
                    result = await work(_Transaction(connection), *args)
                    await connection.execute("COMMIT")
                except BaseException:
                    # A rollback would wait for a server that may be away.
                    with contextlib.suppress(asyncpg.InterfaceError):
                        connection.terminate()
                    raise
        except _FAILURES as error:
            raise StoreError("The store is unreachable or failing.") from error
        return result


async def _migrate_alone(tx: Transaction) -> None:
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
