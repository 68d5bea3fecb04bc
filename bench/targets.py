"""What Runcast must reach, and whether it did."""

import operator
from typing import NamedTuple

from bench.results import Results, number, table

Figure = tuple[str, str]
"""A server and a metric."""

_TESTS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


class Target(NamedTuple):
    title: str
    figure: Figure
    divisor: Figure | None
    test: str
    limit: float


def _times_less(title: str, metric: str, times: float, peer: str = "handmade") -> Target:
    return Target(title, (peer, metric), ("runcast", metric), "at least", times)


def _ours(title: str, metric: str, divisor: Figure | None, test: str, limit: float) -> Target:
    return Target(title, ("runcast", metric), divisor, test, limit)


_PACED = ("runcast", "paced")
TARGETS = [
    _times_less("Paced, CPU a token: FastAPI ÷ Runcast", "paced", 3),
    _ours("Capacity: Runcast ÷ FastAPI", "capacity", ("handmade", "capacity"), "at least", 3),
    _times_less("Burst, CPU a token: FastAPI ÷ Runcast", "burst", 10),
    _times_less("Short, CPU a run: FastAPI ÷ Runcast", "short", 3),
    _times_less("History, CPU a run: FastAPI ÷ Runcast", "history", 2),
    _ours("Idle memory: Runcast ÷ FastAPI", "idle", ("handmade", "idle"), "under", 1),
    _ours("A lone stream's median latency, ms", "lone", None, "under", 1),
    _ours("Paced, p99 latency, ms", "p99", None, "under", 15),
    _ours("Memory a live stream, KB", "stream", None, "at most", 64),
    _times_less("Subscribers, CPU a delivery: CopilotKit ÷ Runcast", "delivery", 2, "copilotkit"),
    _ours("CPU a token: chat API ÷ AG-UI", "chat", _PACED, "at most", 1.25),
    _ours("CPU a token: WebSocket ÷ AG-UI", "ws", _PACED, "at most", 1.25),
    _ours("CPU a token: AI SDK stream ÷ AG-UI", "ai-sdk", _PACED, "at most", 1.25),
    _ours("Worker's CPU a token: PostgreSQL ÷ SQLite", "worker", _PACED, "at most", 1.5),
    _ours(
        "Import and a first agent: Runcast ÷ Pydantic AI",
        *("built", ("pydantic-ai", "built"), "at most", 0.25),
    ),
]


def verdicts(results: Results) -> str:
    rows = []
    for title, figure, divisor, test, limit in TARGETS:
        top, bottom = results.median(*figure), results.median(*divisor) if divisor else 1
        if top is None or not bottom:
            outcome = ["", "not measured"]
        else:
            met = _TESTS[test](top / bottom, limit)
            outcome = [number(top / bottom), "met" if met else "**missed**"]
        rows.append([title, f"{test} {limit:g}", *outcome])
    return table(["Target", "Must be", "Measured", "Result"], rows, text_columns=2)
