"""The figures of all runs, by server and metric."""

import statistics
from collections import defaultdict


def number(value: float) -> str:
    """Three significant digits at most, with no exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:f}".rstrip("0").rstrip(".")


def table(head: list[str], rows: list[list[str]], text_columns: int = 1) -> str:
    rule = ["---" if column < text_columns else "--:" for column in range(len(head))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))


class Results:
    def __init__(self) -> None:
        self.values: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.failures: list[str] = []

    def add(self, server: str, **metrics: float) -> None:
        for metric, value in metrics.items():
            self.values[server, metric].append(value)

    def median(self, server: str, metric: str) -> float | None:
        values = self.values.get((server, metric))
        return statistics.median(values) if values else None

    def cell(self, server: str, metric: str) -> str:
        """The median, then the lowest and the highest."""
        if not (values := self.values.get((server, metric))):
            return ""
        spread = f"{number(min(values))}-{number(max(values))}" if values[1:] else "1 run"
        return f"{number(statistics.median(values))} ({spread})"
