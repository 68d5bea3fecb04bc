"""Runs every scenario on both stores, prints a Markdown table, and exits with 1 on any breach.

The seed fixes the prompts, the victims and the delays. The scheduler adds its own variety.
"""

import argparse
import asyncio
import contextlib
import resource
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

import aiohttp
import uvloop

from bench.faults import access, crashes, outages, scale
from bench.faults.rig import Rig
from tests.support.postgres import Postgres, postgres_cluster
from tests.support.upstream import scripted_upstream

SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        crashes.kills,
        crashes.pauses,
        crashes.default_lease,
        outages.brief_outages,
        outages.long_outage,
        outages.full_disk,
        scale.simultaneous_starts,
        scale.round_robin,
        scale.subscribers,
        scale.short_runs,
        access.other_users,
        access.malformed_requests,
    )
}
STORES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}
SCENARIO_SECONDS = 1200


async def play(
    name: str, flags: argparse.Namespace, upstream: str, postgres: Postgres | None
) -> tuple[str, list[str]]:
    """One scenario on a new store: its figures and its breaches."""
    folder = Path(tempfile.mkdtemp(prefix=f"runcast-{name}-"))
    folder.chmod(0o711)  # PostgreSQL may run as another user.
    store = postgres.new_database() if postgres else str(folder / "runcast.db")
    connector, patience = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=None)
    async with aiohttp.ClientSession(connector=connector, timeout=patience) as http:
        rig = Rig(flags.short, flags.seed, folder, upstream, postgres, http, store)
        try:
            figures = await asyncio.wait_for(SCENARIOS[name](rig), SCENARIO_SECONDS)
        except Exception:
            figures = "did not finish"
            rig.breaches.append(traceback.format_exc())
    if rig.breaches:
        return f"**{len(rig.breaches)} breaches**; {figures}", [*rig.breaches[:8], f"See {folder}"]
    shutil.rmtree(folder)
    return figures, []


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.faults", description=__doc__)
    parser.add_argument("--short", action="store_true", help="the small form that CI runs")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--stores", nargs="+", choices=STORES, default=list(STORES))
    flags = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16384), most_files))
    rows, failed = {name: [SCENARIOS[name].__doc__] for name in flags.only}, False
    for store in flags.stores:
        cluster = postgres_cluster() if store == "postgres" else contextlib.nullcontext()
        with scripted_upstream() as upstream, cluster as postgres:
            for name in flags.only:
                began = time.monotonic()
                figures, breaches = uvloop.run(play(name, flags, upstream.base_url, postgres))
                progress = f"{store} {name} ({time.monotonic() - began:.0f} s): {figures}"
                print(progress, *breaches, sep="\n  ", file=sys.stderr, flush=True)
                rows[name].append(figures)
                failed |= bool(breaches)
    header = ["Scenario", *(STORES[store] for store in flags.stores)]
    for row in (header, ["---"] * len(header), *rows.values()):
        print(f"| {' | '.join(row)} |")
    form = "short" if flags.short else "full"
    print(f"\nSeed {flags.seed}, {form} form: {'BREACHES' if failed else 'no breach'}.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
