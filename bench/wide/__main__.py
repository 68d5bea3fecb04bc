"""Measure unusual inputs at a usual size and a large one, and print Markdown. Linux only."""

import argparse
import sys
import time
from collections.abc import Iterator
from functools import partial

from bench.processes import RIG_CORE, become_rig, listening, note, upstream
from bench.report import machine
from bench.results import number, table
from bench.wide import inputs, library, stored
from bench.wide.case import Case, Measured, Subject, longest_stall, measure
from bench.wide.client import serve

MAX_GROWTH = 1.5
MAX_STALL_MS = 50
# Each group has a subject of its own: a new server and store, or this process.
GROUPS = [
    (serve, inputs.CASES),
    (serve, stored.LONG_THREAD),
    (partial(serve, replay_cache_bytes=1 << 30), stored.FROM_CACHE),
    (partial(serve, replay_cache_bytes=0, replay_cache_threads=0), stored.FROM_STORE),
    (serve, stored.MANY_THREADS),
    (library.library, library.CASES),
]
_HEAD = ["Case", "Unit", "Sizes", "µs a unit", "µs a unit, large", "Growth", "Stall, ms"]


def _marked(value: float, limit: float) -> str:
    return f"**{number(value)}**" if value > limit else number(value)


def _row(case: Case, usual: Measured, large: Measured) -> list[str]:
    costs = (number(usual.us_per_unit), number(large.us_per_unit))
    growth = _marked(large.us_per_unit / usual.us_per_unit, MAX_GROWTH)
    stalls = (_marked(measured.stall_ms, MAX_STALL_MS) for measured in (usual, large))
    return [
        case.title,
        case.unit,
        "{:,} → {:,}".format(*case.sizes),
        *costs,
        growth,
        " → ".join(stalls),
    ]


def _rows(
    subject: Subject, cases: list[Case], repeats: int, failures: list[str]
) -> Iterator[list[str]]:
    found: dict[Case, list[Measured]] = {case: [] for case in cases}
    for which in (0, 1):  # All at the usual size first, since a store only grows.
        for case in cases:
            note(f"{case.title}: {case.sizes[which]:,}")
            try:
                found[case].append(measure(subject, case, case.sizes[which], repeats))
            except Exception as failure:  # Reported at the end; the other cases still run.
                failures.append(f"- {case.title}, at {case.sizes[which]:,}: {failure!r:.400}")
    return (_row(case, *both) for case, both in found.items() if len(both) == 2)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.wide", description=__doc__)
    parser.add_argument("--only", default="", help="the cases with this text in their title")
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 21), metavar="1..20")
    args = parser.parse_args()
    groups = [
        (subject, chosen)
        for subject, cases in GROUPS
        if (chosen := [case for case in cases if args.only.lower() in case.title.lower()])
    ]
    if not groups:
        parser.error(f"no case has {args.only!r} in its title")
    become_rig()
    rows, failures, noise = [], [], []
    with (
        listening(RIG_CORE, sys.executable, "-m", "bench.wide.provider") as provider,
        upstream() as paced,
    ):
        for start, cases in groups:
            with start(provider, paced) as subject:
                rows += _rows(subject, cases, args.runs, failures)
                noise.append(longest_stall(subject, partial(time.sleep, 0.5), 1))
    blocks = [
        machine(),
        f"The model is scripted. Runs: {args.runs}. Cost is the median of Runcast's CPU. Growth "
        "is the cost of a unit at the large size over that at the usual size. The stall is the "
        "longest delay of a token in a concurrent paced stream; with no other work it was "
        f"{number(max(noise))} ms. Bold is past {MAX_GROWTH} times or {MAX_STALL_MS} ms.",
        table(_HEAD, rows, text_columns=2),
        "\n".join(["## Failures\n", *failures]) if failures else "",
    ]
    print("\n\n".join(filter(None, blocks)))
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
