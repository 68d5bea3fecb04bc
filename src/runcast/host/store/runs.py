"""Operations on started runs: their events, their ends, and their owners' leases."""

from collections.abc import Sized

from runcast.host.records import Batch, Cursor, Ending, Progress, RunRef, Segment, ThreadKey
from runcast.host.store.base import Transaction

_SEGMENTS_AFTER = "SELECT * FROM runcast_events WHERE run = ? AND last_seq > ? ORDER BY last_seq"


async def take_lease(tx: Transaction, worker: str, lease_ms: int, replaces: str) -> None:
    await give_up_lease(tx, replaces)
    await tx.rows(
        "INSERT INTO runcast_workers VALUES (?, 0, {now} + ?) ON CONFLICT (id) DO NOTHING",
        *(worker, lease_ms),
    )


async def give_up_lease(tx: Transaction, worker: str) -> None:
    await tx.rows("DELETE FROM runcast_workers WHERE id = ?", worker)


async def append(tx: Transaction, batch: Batch) -> bool:
    """Commit the batch and renew the lease. False, and nothing written, if the lease is gone.

    The update is the fence: it locks the row that another worker deletes to take the lease away.
    """
    if not await tx.rows(
        "UPDATE runcast_workers SET batch = ?, expires_at = {now} + ?"
        " WHERE id = ? AND batch < ? RETURNING 1",
        *(batch.number, batch.lease_ms, batch.worker, batch.number),
    ):
        # If the row is there, this is a retry of a commit whose answer was lost.
        return bool(await tx.rows("SELECT 1 FROM runcast_workers WHERE id = ?", batch.worker))
    if batch.clears_journal:
        await tx.rows("DELETE FROM runcast_journal WHERE worker = ?", batch.worker)
    if batch.journal:
        await tx.rows(
            "INSERT INTO runcast_journal VALUES (?, ?, ?)",
            *(batch.worker, batch.number, batch.journal),
        )
    await _save(tx, batch.segments, batch.endings)
    return True


async def end_lost(tx: Transaction, segments: list[Segment], endings: list[Ending]) -> set[int]:
    """End those of the runs that are still live, and return them."""
    keys = sorted(ending.run for ending in endings)
    await tx.many(  # Threads are locked before their runs, as in every other write.
        "UPDATE runcast_threads SET name = name"
        " WHERE key = (SELECT thread FROM runcast_runs WHERE key = ?)",
        [(key,) for key in keys],
    )
    rows = await tx.rows(
        "UPDATE runcast_runs SET worker = NULL"
        f" WHERE key IN ({_places(keys)}) AND worker IS NOT NULL RETURNING key",
        *keys,
    )
    live = {key for (key,) in rows}
    await _save(tx, [s for s in segments if s.run in live], [e for e in endings if e.run in live])
    return live


async def starting_states(tx: Transaction, runs: list[int]) -> dict[int, bytes | None]:
    """A thread's state is saved when a run ends, so for a live run this is what it began with."""
    rows = await tx.rows(
        "SELECT key, (SELECT state FROM runcast_threads t WHERE t.key = thread) FROM runcast_runs"
        f" WHERE key IN ({_places(runs)})",
        *runs,
    )
    return {row[0]: row[1] for row in rows}


def _places(values: Sized) -> str:
    return ",".join("?" * len(values))


async def _save(tx: Transaction, segments: list[Segment], endings: list[Ending]) -> None:
    if segments:
        await tx.many(
            "INSERT INTO runcast_events VALUES (?, ?, ?, ?)",
            [(s.run, s.first, s.last, s.data) for s in segments],
        )
    if not endings:
        return
    endings = sorted(endings, key=lambda ending: ending.run)  # One lock order, so no deadlock.
    if states := [(ending.state, ending.run) for ending in endings if ending.state is not None]:
        await tx.many(
            "UPDATE runcast_threads SET state = ?"
            " WHERE key = (SELECT thread FROM runcast_runs WHERE key = ?)",
            states,
        )
    await tx.many(
        "INSERT INTO runcast_history (thread, entry)"
        " VALUES ((SELECT thread FROM runcast_runs WHERE key = ?), ?)",
        [(ending.run, ending.entry) for ending in endings],
    )
    await tx.many(
        "UPDATE runcast_runs SET worker = NULL, ended_at = {now} WHERE key = ?",
        [(ending.run,) for ending in endings],
    )


async def segments_after(tx: Transaction, run: int, after: int) -> list[Segment]:
    return [Segment(*row) for row in await tx.rows(f"{_SEGMENTS_AFTER} LIMIT 8", run, after)]


async def extent(tx: Transaction, run: int) -> tuple[int | None, bool]:
    """The last event in a segment, None once they are pruned, and whether the run is live."""
    [(last, live)] = await tx.rows(
        "SELECT (SELECT MAX(last_seq) FROM runcast_events WHERE run = ?),"
        " (SELECT worker FROM runcast_runs WHERE key = ?)",
        *(run, run),
    )
    return last, live is not None


async def follow(tx: Transaction, cursors: list[Cursor]) -> Progress:
    progress = Progress([], [], set())
    sealed = {cursor.run.key: cursor.sealed for cursor in cursors}
    for run, last in await tx.rows(
        "SELECT key, (SELECT MAX(last_seq) FROM runcast_events WHERE run = key) FROM runcast_runs"
        f" WHERE key IN ({_places(sealed)})",
        *sealed,
    ):
        if last is not None:
            progress.existing.add(run)
            if last > sealed[run]:
                rows = await tx.rows(_SEGMENTS_AFTER, run, sealed[run])
                progress.segments += [Segment(*row) for row in rows]
    for worker in {cursor.run.worker for cursor in cursors}:
        rows = await tx.rows(
            "SELECT * FROM runcast_journal WHERE worker = ? AND batch > ? ORDER BY batch",
            *(worker, min(cursor.journal for cursor in cursors if cursor.run.worker == worker)),
        )
        progress.journal += [(row[0], row[1], row[2]) for row in rows]
    return progress


async def request_stop(tx: Transaction, run: int, reason: str) -> bool:
    return bool(
        await tx.rows(
            "UPDATE runcast_runs SET stop = COALESCE(stop, ?)"
            " WHERE key = ? AND worker IS NOT NULL RETURNING 1",
            *(reason, run),
        )
    )


async def mark_watched(tx: Transaction, runs: list[int], for_ms: int) -> None:
    await tx.many(
        "UPDATE runcast_runs SET watched_until = {now} + ? WHERE key = ? AND worker IS NOT NULL",
        [(for_ms, run) for run in sorted(runs)],
    )


async def requests_for(tx: Transaction, worker: str) -> dict[int, str | None]:
    """The worker's runs that others watch (None) or want stopped (the reason)."""
    rows = await tx.rows(
        "SELECT key, stop FROM runcast_runs WHERE worker IS NOT NULL AND worker = ?"
        " AND (stop IS NOT NULL OR watched_until > {now})",
        worker,
    )
    return {row[0]: row[1] for row in rows}


async def expire_leases(tx: Transaction, worker: str) -> list[RunRef]:
    """Fence off other workers whose leases have run out.

    Returns the live runs that have no owner, and `worker`'s own for it to check.
    """
    await tx.rows("DELETE FROM runcast_workers WHERE expires_at < {now} AND id != ?", worker)
    await tx.rows(
        "DELETE FROM runcast_journal WHERE worker NOT IN (SELECT id FROM runcast_workers)"
        " AND worker NOT IN (SELECT worker FROM runcast_runs WHERE worker IS NOT NULL)"
    )
    rows = await tx.rows(
        "SELECT r.key, r.id, t.owner, t.id, r.agent_id, r.worker"
        " FROM runcast_runs r CROSS JOIN runcast_threads t"
        " WHERE t.key = r.thread AND r.worker IS NOT NULL"
        " AND (r.worker = ? OR r.worker NOT IN (SELECT id FROM runcast_workers))",
        worker,
    )
    return [RunRef(row[0], row[1], ThreadKey(row[2], row[3]), row[4], row[5]) for row in rows]


async def prune(tx: Transaction, keep_ms: int) -> bool:
    """Delete the events of a few of the oldest runs. True if there may be more."""
    return bool(
        await tx.rows(
            "DELETE FROM runcast_events WHERE run IN ("
            " SELECT key FROM runcast_runs WHERE ended_at < {now} - ? AND key IN ("
            "  SELECT DISTINCT run FROM runcast_events"
            "  WHERE run NOT IN (SELECT key FROM runcast_runs WHERE worker IS NOT NULL)"
            "  ORDER BY run LIMIT 100)) RETURNING 1",
            keep_ms,
        )
    )
