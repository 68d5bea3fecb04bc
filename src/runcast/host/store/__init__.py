"""Where threads and events are kept."""

import os

from runcast.errors import ConfigError
from runcast.host.store.base import Store, Transaction
from runcast.host.store.sqlite import SQLiteStore

__all__ = ["SQLiteStore", "Store", "Transaction", "resolve_store"]


def resolve_store(store: str | os.PathLike[str] | Store) -> Store:
    if isinstance(store, Store):
        return store
    if isinstance(store, str) and store.startswith(("postgresql://", "postgres://")):
        from runcast.host.store.postgres import PostgresStore

        return PostgresStore(store)
    if not store or not isinstance(store, str | os.PathLike) or "://" in str(store):
        raise ConfigError("store must be a file's path, a postgresql:// URL or a Store.")
    return SQLiteStore(store)
