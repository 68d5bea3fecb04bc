"""Measure Runcast, its peers and a byte relay side by side, and print Markdown. Linux only."""

import argparse
import sys
from collections.abc import Collection
from functools import partial
from pathlib import Path

from bench import chart, install, postgres, report
from bench.parts import NEED_PACED, RUNCAST_ALONE, SIDE_BY_SIDE, Bench
from bench.processes import become_rig, note
from bench.servers import PYTHON_PEERS, TITLES

PARTS = (*SIDE_BY_SIDE, *RUNCAST_ALONE)


def some_of(known: Collection[str], text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(known):
        raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(known)}")
    return [name for name in known if name in text.split(",")]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "--only",
        type=partial(some_of, PARTS),
        help=f"some of {', '.join(PARTS)}. Naming capacity searches it in every run on every "
        "server; otherwise that is done for Runcast and the handmade peer, and once for the rest",
    )
    parser.add_argument(
        "--servers",
        type=partial(some_of, TITLES),
        help=f"some of {', '.join(TITLES)}. Without --only, this leaves out the parts that "
        f"measure Runcast alone: {', '.join(RUNCAST_ALONE)}",
    )
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 21), metavar="1..20")
    parser.add_argument("--chart", type=Path, metavar="PATH", help="also write an SVG bar chart")
    parser.add_argument("--smoke", action="store_true", help="tiny loads, to see that all works")
    return parser.parse_args()


def main() -> int:
    args = arguments()
    servers = args.servers or list(TITLES)
    parts = set(args.only or (SIDE_BY_SIDE if args.servers else PARTS))
    if PYTHON_PEERS.keys() & servers:
        install.python_peers()
    if "copilotkit" in servers and not install.copilotkit():
        print("The CopilotKit runtime is skipped: it needs Node 22 or micromamba on PATH.\n")
        servers.remove("copilotkit")
    if "postgres" in parts and not postgres.installed():
        print("PostgreSQL is skipped: its server is not installed.\n")
        parts.remove("postgres")
    if parts.intersection(NEED_PACED):
        parts.add("paced")
    become_rig()
    bench = Bench(parts, args.smoke, set(servers) if args.only else {"runcast", "handmade"})
    for run in range(args.runs):
        note(f"Run {run + 1} of {args.runs}")
        for name in reversed(servers) if run % 2 else servers:  # A drift then favours nobody.
            bench.run(name)
    print(report.markdown(bench.results, servers, args.runs, args.smoke))
    if args.chart:
        args.chart.write_text(chart.svg(bench.results), encoding="utf-8")
    return int(bool(bench.results.failures))


if __name__ == "__main__":
    sys.exit(main())
