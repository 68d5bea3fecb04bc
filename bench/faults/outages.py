"""Stores that are away, locked or full."""

import asyncio
import contextlib
import errno
import resource
import sqlite3
import subprocess
import time
from pathlib import Path

from bench.faults.audit import audit, summary
from bench.faults.rig import Rig, Worker
from bench.faults.traffic import Traffic

CLIENTS = 20
LONGEST_WAIT = 15


@contextlib.asynccontextmanager
async def _away(rig: Rig, mode: str = "immediate"):
    if rig.postgres:
        await asyncio.to_thread(rig.postgres.stop, mode)
        try:
            yield
        finally:
            await asyncio.to_thread(rig.postgres.start)
    else:
        database = sqlite3.connect(rig.store, 60, isolation_level=None, check_same_thread=False)
        with contextlib.closing(database):
            await asyncio.to_thread(database.execute, "BEGIN IMMEDIATE")
            yield


async def brief_outages(rig: Rig) -> str:
    """PostgreSQL restarted, or the file locked, for 1 s"""
    modes = ("immediate", "fast", "immediate")[: rig.size(3, 1)]
    async with rig.workers(2) as workers, Traffic(rig, workers).of(CLIENTS) as traffic:
        for mode in modes:
            await asyncio.sleep(rig.random.uniform(0.3, 1))
            async with _away(rig, mode):
                await asyncio.sleep(1)
            await traffic.recovery()
    figures = await audit(rig, traffic.runs)
    return f"{len(modes)} outages; {summary(figures)}"


async def long_outage(rig: Rig) -> str:
    """The same, for longer than the lease"""
    lease = rig.size(10, 2)
    async with rig.workers(2, lease=lease) as workers, Traffic(rig, workers).of(CLIENTS) as traffic:
        await asyncio.sleep(rig.random.uniform(0.3, 1))
        async with _away(rig):
            await asyncio.sleep(lease * 1.3)
        recovery = await traffic.recovery()
    return await _verdict(rig, traffic, recovery)


async def full_disk(rig: Rig) -> str:
    """The disk full"""
    disk, lease = rig.folder / "disk", rig.size(10, 2)
    with _small_disk(disk) as mounted:
        if rig.postgres and not mounted:
            return "not run: it needs the right to mount a tmpfs"
        if mounted:
            rig.store = rig.postgres.new_database(disk) if rig.postgres else str(disk / "full.db")
        async with (
            rig.workers(2, lease=lease) as workers,
            Traffic(rig, workers).of(CLIENTS) as traffic,
        ):
            with _filled(disk) if mounted else _no_file_may_grow(workers):
                deadline = time.monotonic() + 60
                while not traffic.refusals and time.monotonic() < deadline:
                    await asyncio.sleep(0.05)
                await asyncio.sleep(lease * 1.3)
            recovery = await traffic.recovery()
        verdict = await _verdict(rig, traffic, recovery)
        if rig.postgres:
            rig.postgres.drop_database(rig.store)
    return f"{'tmpfs' if mounted else 'RLIMIT_FSIZE'}; {verdict}"


async def _verdict(rig: Rig, traffic: Traffic, recovery: float) -> str:
    wait = traffic.longest_wait
    rig.expect(traffic.refusals["store_unavailable"], "No client was told of the outage.")
    rig.expect(wait < LONGEST_WAIT, f"A client heard nothing for {wait:.1f} s.")
    figures = await audit(rig, traffic.runs)
    return f"longest wait {wait:.1f} s, serving {recovery:.1f} s after; {summary(figures)}"


@contextlib.contextmanager
def _small_disk(folder: Path):
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=128m,mode=700", "tmpfs", folder]
    mounted = subprocess.run(command, capture_output=True).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def _filled(disk: Path):
    with (disk / "ballast").open("wb", buffering=0) as ballast:
        try:
            while True:
                ballast.write(bytes(1 << 20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        yield
        ballast.truncate(0)


@contextlib.contextmanager
def _no_file_may_grow(workers: list[Worker]):
    """Only writes past 256 KiB fail, which spares the tools' ledger."""
    for worker in workers:
        worker.process.rlimit(resource.RLIMIT_FSIZE, (256 << 10, resource.RLIM_INFINITY))
    yield
    for worker in workers:
        worker.process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
