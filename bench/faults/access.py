"""Other users, and requests that make no sense."""

import resource

from bench.faults.rig import Rig
from tests.support.malformed import bombard
from tests.support.probes import by_header, walk

MEMORY_CAP = 512 << 20


async def other_users(rig: Rig) -> str:
    """Another user tries every route"""
    async with rig.workers(1, auth=by_header, debug=True) as [worker]:
        count = await walk(rig.http, worker.url)
    rig.expect(not (rig.folder / "ledger").exists(), "A stranger approved a call.")
    return f"{count} requests read, changed and detected nothing"


async def malformed_requests(rig: Rig) -> str:
    """Malformed requests to every route"""
    async with rig.workers(1, debug=True) as [worker]:
        worker.process.rlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        count, failures = await bombard(rig.http, worker.url, rig.size(300, 40), rig.seed)
    rig.breaches += failures
    return (
        f"{count:,} requests under a cap of {MEMORY_CAP >> 20} MiB; {len(failures)} 500s or hangs"
    )
