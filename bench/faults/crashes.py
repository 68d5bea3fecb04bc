"""Workers that are killed or paused."""

import asyncio
import time

from bench.faults.audit import audit, summary
from bench.faults.rig import Rig
from bench.faults.traffic import Traffic

SHORT_LEASE = 1.5
CLIENTS = 40


async def kills(rig: Rig) -> str:
    """`kill -9` at random moments"""
    count = rig.size(200, 12)
    async with (
        rig.workers(3, lease=SHORT_LEASE) as workers,
        Traffic(rig, workers).of(CLIENTS) as traffic,
    ):
        for _ in range(count):
            await asyncio.sleep(rig.random.uniform(0, 0.5))
            victim = rig.random.choice(workers)
            rig.expect(victim.alive, "A worker died by itself.")
            victim.kill()
            victim.start()
    figures = await audit(rig, traffic.runs)
    rig.expect(figures["lost"], "No kill hit a run.")
    return f"{count} kills; {summary(figures)}"


async def pauses(rig: Rig) -> str:
    """An owner paused past its lease, then resumed"""
    wanted, count, fenced = rig.size(5, 2), 0, 0
    async with (
        rig.workers(3, lease=SHORT_LEASE) as workers,
        Traffic(rig, workers).of(CLIENTS) as traffic,
    ):
        # A worker that is paused while it holds a lock cannot be fenced off, so it may take more.
        while fenced < wanted and count < wanted + 15:
            await asyncio.sleep(rig.random.uniform(0.2, 0.6))
            victim, count = rig.random.choice(workers).process, count + 1
            victim.suspend()
            await asyncio.sleep(SHORT_LEASE * 1.5)
            victim.resume()
            await asyncio.sleep(0.3)
            fenced = (rig.folder / "log").read_text().count("lease ran out")
    figures = await audit(rig, traffic.runs)
    rig.expect(fenced and figures["lost"], "No paused owner was fenced off.")
    return f"{count} pauses, {fenced} writes fenced off; {summary(figures)}"


async def default_lease(rig: Rig) -> str:
    """Threads free after `kill -9`, default options"""
    threads = [f"t{number}" for number in range(rig.size(500, 50))]

    async def hold(url: str, thread: str) -> None:
        async with rig.run_request(url, thread, "first", "stall after 20") as response:
            await response.content.readuntil(b"w19 ")

    async def run_again(url: str, thread: str) -> None:
        async with rig.run_request(url, thread, "first") as response:
            shown = await response.read()
        rig.expect(b"w19 " in shown and b"run_lost" in shown, f"{thread} did not end as lost.")
        async with rig.run_request(url, thread, "second", "Hi") as response:
            rig.expect(response.status == 200, f"{thread} was not free after its end.")

    async with rig.workers(1) as [worker]:
        await asyncio.gather(*(hold(worker.url, thread) for thread in threads))
        killed = time.monotonic()
        worker.kill()
        worker.start()
        await asyncio.gather(*(run_again(worker.url, thread) for thread in threads))
        seconds = time.monotonic() - killed
    rig.expect(seconds < 15, f"The threads were free only after {seconds:.1f} s.")
    return f"all {len(threads)} ran again within {seconds:.1f} s"
