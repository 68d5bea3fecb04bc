"""What PostgreSQL costs: the worker, the database itself, and a subscriber on another worker."""

import asyncio
import contextlib
import shutil
import time
from pathlib import Path

import asyncpg
import psutil

from bench.load import cpu_seconds
from bench.processes import RIG_CORE
from bench.servers import start
from tests.support.postgres import postgres_cluster

# Transaction ids count the writes exactly, where the statistics views lag by seconds.
_COUNTERS = """SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint,
    pg_snapshot_xmax(pg_current_snapshot())::text::bigint"""


def installed() -> bool:
    return bool(shutil.which("initdb") or any(Path("/usr/lib/postgresql").glob("*/bin/initdb")))


async def _counters(url: str) -> tuple[int, int, int]:
    """WAL bytes, transactions that wrote, and the id of the database's first process."""
    connection = await asyncpg.connect(url)
    try:
        postmaster = psutil.Process(connection.get_server_pid()).ppid()
        return *await connection.fetchrow(_COUNTERS), postmaster
    finally:
        await connection.close()


def _cpu(postmaster: int) -> float:
    parent = psutil.Process(postmaster)
    ended = parent.cpu_times()
    spent = ended.children_user + ended.children_system
    for process in (parent, *parent.children()):
        with contextlib.suppress(OSError):  # It has just ended.
            spent += cpu_seconds(process.pid)
    return spent


def measure(paced: dict[str, int], remote: dict[str, int]) -> dict[str, float]:
    """The database has its default settings, and shares the rig's core with the second worker."""
    with postgres_cluster() as cluster, start("runcast", cluster.url) as worker:
        worker.warm_up()
        wal_before, commits_before, postmaster = asyncio.run(_counters(cluster.url))
        time.sleep(0.1)  # Lets that connection's process end, so that its CPU is counted before.
        cpu_before = _cpu(postmaster)
        result = worker.load(warmup=0, **paced)
        spent = _cpu(postmaster) - cpu_before
        wal, commits, _ = asyncio.run(_counters(cluster.url))
        with start("runcast", cluster.url, RIG_CORE) as other:
            other.warm_up()
            followed = worker.load(subscriber_port=other.process.port, **remote)
    return {
        "worker": result["cpu_us_per_token"],
        "database": spent * 1e6 / (paced["streams"] * paced["tokens"]),
        "wal": (wal - wal_before) / 1024 / result["wall_s"],
        "commits": (commits - commits_before) / result["wall_s"],
        "remote_p50": followed["latency_p50_ms"],
        "remote_p99": followed["latency_p99_ms"],
    }
