"""The tables, the same on every database. A release only ever appends to `MIGRATIONS`."""

from runcast.errors import ConfigError
from runcast.host.store.base import Transaction

_FIRST = (
    """CREATE TABLE runcast_threads (
        key {key}, owner TEXT NOT NULL, id TEXT NOT NULL, agent_id TEXT NOT NULL, name TEXT,
        archived INTEGER NOT NULL DEFAULT 0, created_at BIGINT NOT NULL, updated_at BIGINT NOT NULL,
        state {bytes}, UNIQUE (owner, id))""",
    """CREATE INDEX runcast_threads_listed
        ON runcast_threads (owner, agent_id, archived, updated_at, key)""",
    # A thread's messages: one JSON entry for each run's input, and one for its output.
    "CREATE TABLE runcast_history (key {key}, thread BIGINT NOT NULL, entry {bytes} NOT NULL)",
    "CREATE INDEX runcast_history_of_thread ON runcast_history (thread, key)",
    # `worker` is set while the run is live. Other workers write `stop` and `watched_until`.
    """CREATE TABLE runcast_runs (
        key {key}, thread BIGINT NOT NULL, id TEXT NOT NULL, agent_id TEXT NOT NULL, worker TEXT,
        stop TEXT, watched_until BIGINT, ended_at BIGINT, UNIQUE (thread, id))""",
    "CREATE UNIQUE INDEX runcast_runs_live ON runcast_runs (thread) WHERE worker IS NOT NULL",
    """CREATE TABLE runcast_events (
        run BIGINT NOT NULL, first_seq BIGINT NOT NULL, last_seq BIGINT NOT NULL,
        data {bytes} NOT NULL, PRIMARY KEY (run, last_seq))""",
    # The last second or so of events, before they move to runcast_events.
    """CREATE TABLE runcast_journal (
        worker TEXT NOT NULL, batch BIGINT NOT NULL, data {bytes} NOT NULL,
        PRIMARY KEY (worker, batch))""",
    """CREATE TABLE runcast_workers (
        id TEXT PRIMARY KEY, batch BIGINT NOT NULL, expires_at BIGINT NOT NULL)""",
)

MIGRATIONS: tuple[tuple[str, ...], ...] = (_FIRST,)


async def migrate(tx: Transaction) -> None:
    await tx.rows("CREATE TABLE IF NOT EXISTS runcast_schema (version INTEGER PRIMARY KEY)")
    [(version,)] = await tx.rows("SELECT COALESCE(MAX(version), 0) FROM runcast_schema")
    if version > len(MIGRATIONS):
        raise ConfigError(
            f"The store has format {version}, from a newer Runcast; this one reads up to "
            f"{len(MIGRATIONS)}. Upgrade Runcast, or choose another store."
        )
    for number, statements in enumerate(MIGRATIONS[version:], version + 1):
        for statement in statements:
            await tx.rows(statement)
        await tx.rows("INSERT INTO runcast_schema VALUES (?)", number)
