"""What a database must offer. The operations on it are plain functions of a transaction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Protocol, TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Transaction(Protocol):
    """Runs SQL that SQLite and PostgreSQL share, with `?` for values and three placeholders.

    `{now}` is the database's time in milliseconds since the epoch, `{key}` the type of a primary
    key that counts up and is never reused, and `{bytes}` the binary type.
    """

    async def rows(self, sql: str, *values: Any) -> Sequence[Sequence[Any]]: ...

    async def many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None: ...


class Store(ABC):
    """To bring your own database, implement this, and check it with `runcast.testing`."""

    @abstractmethod
    async def open(self) -> None:
        """Connect, then run `schema.migrate` in a transaction that excludes other migrations."""

    @abstractmethod
    async def close(self) -> None:
        """Let go of all connections. The store may be opened again."""

    @abstractmethod
    async def read(
        self, work: Callable[[Transaction, *Args], Coroutine[Any, Any, T]], *args: *Args
    ) -> T:
        """Run `work` on one snapshot, or raise `StoreError` within seconds."""

    @abstractmethod
    async def write(
        self, work: Callable[[Transaction, *Args], Coroutine[Any, Any, T]], *args: *Args
    ) -> T:
        """Run `work` in a transaction and commit it, or raise `StoreError` within seconds.

        Updates must lock their rows. `work` awaits only its transaction, and may be run again.
        """

    async def write_urgently(
        self, work: Callable[[Transaction, *Args], Coroutine[Any, Any, T]], *args: *Args
    ) -> T:
        """The writer's `write`. It renews the lease, so a flood of requests must not delay it."""
        return await self.write(work, *args)

    async def erase_deleted(self) -> None:  # noqa: B027
        """Called after threads are deleted, to clear copies that the database keeps for itself."""
