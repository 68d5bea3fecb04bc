"""What a case is, and how one is measured."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from bench.processes import Failed

PACED_PROMPT = "stamps 20000 every 5"
Action = Callable[[], object]


class Subject(Protocol):
    def cpu(self) -> float: ...

    def paced(self) -> AbstractContextManager[Iterator[tuple[int, int]]]:
        """A concurrent stream: when each of its tokens was written, and when read, in µs."""


class Case(NamedTuple):
    title: str
    unit: str
    sizes: tuple[int, int]
    prepare: Callable[[Any, int], Action]
    """Sets a size up. What it returns does the measured work, and checks the result."""
    flat: bool = False
    """The work is one unit, whatever the size."""


class Measured(NamedTuple):
    us_per_unit: float
    stall_ms: float


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failed(f"{what}: {str(found)[:200]!r} in place of {str(wanted)[:80]!r}")


def measure(subject: Subject, case: Case, size: int, repeats: int) -> Measured:
    """The cost is taken apart from the stall, so that it has none of the paced stream's CPU."""
    action = case.prepare(subject, size)
    action()
    costs = []
    for _ in range(repeats):
        before = subject.cpu()
        action()
        costs.append(subject.cpu() - before)
    cost = statistics.median(costs) * 1e6 / (1 if case.flat else size)
    return Measured(cost, longest_stall(subject, action, repeats))


def longest_stall(subject: Subject, action: Action, repeats: int) -> float:
    with subject.paced() as tokens:
        next(tokens, None)
        began = time.monotonic_ns() // 1000
        for _ in range(repeats):
            action()
        ended, longest = time.monotonic_ns() // 1000, 0
        for written, read in tokens:
            if read >= began:
                longest = max(longest, read - written)
            if written > ended:
                return longest / 1000
    raise Failed("the paced stream broke off")
