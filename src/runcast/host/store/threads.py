"""Operations on threads, and the start of a run, which is a change to its thread."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from runcast.agent.run import RunInput
from runcast.host.records import Entry, RunRef, ThreadInfo, ThreadKey
from runcast.host.store.base import Transaction
from runcast.host.thread import Thread, name_from
from runcast.messages import Message

_INFO = "id, agent_id, name, archived, created_at, updated_at"
_IS_THREAD = "owner = ? AND id = ?"
_decode_entry = msgspec.json.Decoder(Entry).decode


class Start(NamedTuple):
    run: RunRef
    """The new run; else the one with this id; else the one that holds the thread."""
    thread: Thread | None
    """With the input merged in, if the run is new."""


async def start_run(
    tx: Transaction,
    key: ThreadKey,
    input: RunInput,
    sent: dict[str, Message],
    worker: str,
    first_event: bytes,
    now: int,
) -> Start:
    info = ThreadInfo(key.id, input.agent_id, name_from(input.messages), False, now, now)
    state = None if input.state is None else msgspec.json.encode(input.state)
    while True:
        if created := await tx.rows(
            "INSERT INTO runcast_threads (owner, id, agent_id, name, created_at, updated_at, state)"
            " VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (owner, id) DO NOTHING RETURNING key",
            *(key.owner, key.id, info.agent_id, info.name, now, now, state),
        ):
            number, thread = created[0][0], Thread(info)
            break
        if (number := await _lock(tx, key)) is not None:  # Else it was deleted just now.
            other = await find_run(tx, key, input.run_id) or await find_run(tx, key, None)
            if other is not None and (other.live or other.id == input.run_id):
                return Start(other, None)
            await tx.rows(
                "UPDATE runcast_threads SET updated_at = ?, name = COALESCE(name, ?),"
                " state = COALESCE(?, state) WHERE key = ?",
                *(now, info.name, state, number),
            )
            thread = await load(tx, key) or Thread(info)
            break
    entry = thread.merge(input.messages, sent, resuming=bool(input.decisions))
    thread.add(entry)
    await tx.rows(
        "INSERT INTO runcast_history (thread, entry) VALUES (?, ?)",
        *(number, msgspec.json.encode(entry)),
    )
    [(run,)] = await tx.rows(
        "INSERT INTO runcast_runs (thread, id, agent_id, worker) VALUES (?, ?, ?, ?) RETURNING key",
        *(number, input.run_id, input.agent_id, worker),
    )
    await tx.rows("INSERT INTO runcast_events VALUES (?, 1, 1, ?)", run, first_event)
    return Start(RunRef(run, input.run_id, key, input.agent_id, worker), thread)


async def _lock(tx: Transaction, key: ThreadKey) -> int | None:
    found = await tx.rows(
        f"UPDATE runcast_threads SET name = name WHERE {_IS_THREAD} RETURNING key",
        *(key.owner, key.id),
    )
    return found[0][0] if found else None


async def find_run(tx: Transaction, key: ThreadKey, run_id: str | None) -> RunRef | None:
    """The run with this id, or the thread's latest."""
    found = await tx.rows(
        "SELECT key, id, agent_id, worker FROM runcast_runs"
        f" WHERE thread = (SELECT key FROM runcast_threads WHERE {_IS_THREAD})"
        # The `+ 0` keeps PostgreSQL from walking the primary key of all runs backwards.
        + (" ORDER BY key + 0 DESC LIMIT 1" if run_id is None else " AND id = ?"),
        *(key.owner, key.id),
        *(() if run_id is None else (run_id,)),
    )
    for number, found_id, agent_id, worker in found:
        return RunRef(number, found_id, key, agent_id, worker)
    return None


async def load(tx: Transaction, key: ThreadKey) -> Thread | None:
    for number, state, *info in await tx.rows(
        f"SELECT key, state, {_INFO} FROM runcast_threads WHERE {_IS_THREAD}", key.owner, key.id
    ):
        rows = await tx.rows(
            "SELECT entry FROM runcast_history WHERE thread = ? ORDER BY key", number
        )
        return Thread(
            _info(info),
            (_decode_entry(entry) for (entry,) in rows),
            state and msgspec.json.decode(state),
            await find_run(tx, key, None),
        )
    return None


async def page(
    tx: Transaction,
    owner: str,
    agent_ids: Sequence[str],
    with_archived: bool,
    before: tuple[int, int],
    limit: int,
) -> list[tuple[tuple[int, int], ThreadInfo]]:
    """Threads with their places, newest first. Each query is one short walk of the index."""
    found = [
        ((info[-1], number), _info(info))
        for agent_id in agent_ids
        for archived in ((0, 1) if with_archived else (0,))
        for number, *info in await tx.rows(
            f"SELECT key, {_INFO} FROM runcast_threads"
            " WHERE owner = ? AND agent_id = ? AND archived = ? AND (updated_at, key) < (?, ?)"
            " ORDER BY updated_at DESC, key DESC LIMIT ?",
            *(owner, agent_id, archived, *before, limit),
        )
    ]
    return sorted(found, key=lambda pair: pair[0], reverse=True)[:limit]


async def some_ids(tx: Transaction, owner: str) -> list[str]:
    found = await tx.rows("SELECT id FROM runcast_threads WHERE owner = ? LIMIT 50", owner)
    return [thread_id for (thread_id,) in found]


async def update(
    tx: Transaction, key: ThreadKey, name: str | None, archived: bool | None
) -> ThreadInfo | None:
    found = await tx.rows(
        "UPDATE runcast_threads SET name = COALESCE(?, name), archived = COALESCE(?, archived)"
        f" WHERE {_IS_THREAD} RETURNING {_INFO}",
        *(name, None if archived is None else int(archived), key.owner, key.id),
    )
    return _info(found[0]) if found else None


async def delete(tx: Transaction, keys: list[ThreadKey]) -> tuple[int, list[ThreadKey]]:
    """Delete the idle ones. Returns their number, and the threads that have a live run."""
    deleted, busy = 0, []
    for key in keys:
        if (number := await _lock(tx, key)) is None:
            continue
        if (latest := await find_run(tx, key, None)) and latest.live:
            busy.append(key)
            continue
        for rows in (
            "runcast_events WHERE run IN (SELECT key FROM runcast_runs WHERE thread = ?)",
            "runcast_runs WHERE thread = ?",
            "runcast_history WHERE thread = ?",
            "runcast_threads WHERE key = ?",
        ):
            await tx.rows(f"DELETE FROM {rows}", number)
        deleted += 1
    return deleted, busy


def _info(row: Sequence[Any]) -> ThreadInfo:
    thread_id, agent_id, name, archived, created_at, updated_at = row
    return ThreadInfo(thread_id, agent_id, name, bool(archived), created_at, updated_at)
