"""The stores' suite on SQLite, and what is particular to a file."""

import asyncio
import contextlib
import sqlite3
import subprocess
import sys
import time

import pytest

from runcast import Agent, Host, ScriptedModel
from runcast.errors import ConfigError
from runcast.host.store import SQLiteStore, runs, schema
from runcast.testing import CHECKS, check_store

COUNTS = ("page_count", "freelist_count")


def query(path, sql):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(sql).fetchall()


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
async def test_the_suite(check, store_path):
    await check(lambda: SQLiteStore(store_path))


async def test_the_suite_fails_a_store_without_transactions(store_path):
    class Careless(SQLiteStore):
        async def write(self, work, *args):
            async def commit_anyway(tx):
                try:
                    return await work(tx, *args)
                except LookupError as error:
                    return error

            if isinstance(result := await super().write(commit_anyway), LookupError):
                raise result
            return result

    with pytest.raises(AssertionError, match=r"Expected \[None, 0\], found \[0, 0\]"):
        await check_store(lambda: Careless(store_path))


OPEN_ON_CUE = """
import asyncio, sys
from runcast.host.store import SQLiteStore

async def main():
    for path in sys.stdin:
        store = SQLiteStore(path.strip())
        await store.open()
        await store.close()
        print("open", flush=True)

asyncio.run(main())
"""


def test_processes_that_start_together_migrate_once(tmp_path):
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", OPEN_ON_CUE]
        children = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(3)]
        for attempt in range(20):
            path = tmp_path / f"{attempt}.db"
            for child in children:
                print(path, file=child.stdin, flush=True)
            assert [child.stdout.readline() for child in children] == ["open\n"] * 3
            assert query(path, "SELECT * FROM runcast_schema") == [(1,)]


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
async def test_a_file_from_a_newer_release_is_refused_untouched(store_path, mode):
    async with Host(Agent(ScriptedModel("Hi")), store=store_path) as host:
        await host.run("Hello")
    query(store_path, "INSERT INTO runcast_schema VALUES (99)")
    query(store_path, f"PRAGMA journal_mode = {mode}")
    before = store_path.read_bytes()
    with pytest.raises(ConfigError, match="format 99, from a newer Runcast"):
        await host.open()
    assert store_path.read_bytes() == before
    assert list(store_path.parent.iterdir()) == [store_path]


async def test_a_later_migration_applies_whole_or_not_at_all(store_path, monkeypatch):
    async with Host(Agent(ScriptedModel("Hi")), store=store_path) as host:
        await host.run("Hello", thread_id="t")
    first, add = schema.MIGRATIONS[0], "ALTER TABLE runcast_threads ADD COLUMN colour TEXT"
    monkeypatch.setattr(schema, "MIGRATIONS", (first, (add, "NONSENSE")))
    with pytest.raises(ConfigError):
        await host.open()
    monkeypatch.setattr(schema, "MIGRATIONS", (first, (add,)))
    async with host:
        assert len((await host.threads.get("t")).messages) == 2
    assert query(store_path, "SELECT * FROM runcast_schema") == [(1,), (2,)]


async def test_a_file_that_is_no_database_is_refused_untouched(store_path):
    store_path.write_text("notes " * 100)
    with pytest.raises(ConfigError, match="not a database"):
        await SQLiteStore(store_path).open()
    assert store_path.read_text() == "notes " * 100


async def test_the_file_grows_only_by_its_messages(store_path):
    """Each round writes about 1 MB of events for 20 kB of text."""
    agent, sizes = Agent(ScriptedModel(["x"] * 1000, repeat=True)), []
    async with Host(agent, store=store_path) as host:
        for _ in range(6):
            await asyncio.gather(*(host.run("Hi") for _ in range(20)))
            await (await host.open()).writer.checkpoint()
            while await host.store.write(runs.prune, -1000):
                pass
            [(pages,)], [(free,)] = (query(store_path, f"PRAGMA {n}") for n in COUNTS)
            sizes.append((pages - free) * 4096)
    assert free * 4096 > 500_000  # The events' room, which the next round reuses.
    assert sizes[-1] - sizes[0] < 5 * 50_000


@pytest.fixture
async def store(store_path):
    store = SQLiteStore(store_path)
    await store.open()
    yield store
    await store.close()


async def test_a_loop_that_is_never_idle_still_commits(store, store_path):
    writing = asyncio.create_task(store.write(runs.take_lease, "w", 1000, ""))
    for _ in range(10_000):
        time.sleep(0.001)
        await asyncio.sleep(0)
        if writing.done():
            break
    assert query(store_path, "SELECT id FROM runcast_workers") == [("w",)]


async def test_the_write_ahead_log_stays_short(store, store_path):
    for number in range(2000):
        await store.write(runs.take_lease, f"w{number}", 1000, "")
    assert store_path.with_name(f"{store_path.name}-wal").stat().st_size < 2 << 20
