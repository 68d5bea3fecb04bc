"""The workloads, and one run of them on each server."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from bench import capacity, install, postgres
from bench.processes import BENCH, SERVER_CORE, Failed, note, output, upstream
from bench.results import Results
from bench.servers import Server, start

_SHORT = {"streams": 10, "tokens": 5, "every": 0, "ramp": 0}
LOADS = {
    "lone": {"streams": 1, "tokens": 75, "ramp": 0},
    "paced": {"streams": 150, "tokens": 250},
    "burst": {"streams": 10, "tokens": 2000, "every": 0, "ramp": 0},
    "short": _SHORT | {"turns": 30},
    "history": _SHORT | {"turns": 10, "history": 100},
    "subscribers": {"streams": 1, "tokens": 250, "ramp": 0, "subscribers": 200},
    "memory": {"streams": 400, "tokens": 250, "every": 25},
    "remote": {"streams": 10, "tokens": 75, "ramp": 0.2, "subscribers": 1},
}
_SMOKE = {"streams": 4, "tokens": 25, "turns": 2, "subscribers": 4}
# The metrics that each load gives, and their names in load.py's output.
_METRICS = {
    "lone": {"lone": "latency_p50_ms"},
    "paced": {"paced": "cpu_us_per_token", "p50": "latency_p50_ms", "p99": "latency_p99_ms"},
    "burst": {"burst": "cpu_us_per_token"},
    "short": {"short": "cpu_ms_per_run"},
    "history": {"history": "cpu_ms_per_run"},
    "subscribers": {"delivery": "cpu_us_per_token"},
}
PROTOCOL_PATHS = {"chat": "/api/v1/chat/stream", "ws": "/api/v1/chat/ws", "ai-sdk": "/api/chat"}

SIDE_BY_SIDE = ("idle", *_METRICS, "capacity", "import")
RUNCAST_ALONE = ("memory", "protocols", "postgres")
NEED_PACED = ("capacity", "protocols", "postgres")


def _applies(part: str, server: str) -> bool:
    if part == "subscribers":
        return server in ("runcast", "copilotkit")
    # The relay parses nothing, so it garbles a token that is split between two reads.
    return (part, server) != ("burst", "relay")


@dataclass
class Bench:
    parts: set[str]
    smoke: bool
    search_always: set[str]
    """The servers whose capacity is searched in every run, and not only in the first."""
    results: Results = field(default_factory=Results)

    def options(self, part: str) -> dict[str, int]:
        limits = _SMOKE if self.smoke else {}
        return {name: min(value, limits.get(name, value)) for name, value in LOADS[part].items()}

    @contextlib.contextmanager
    def attempt(self, name: str, part: str) -> Iterator[None]:
        """A failure is reported at the end, and the other parts still run."""
        note(f"  {name}: {part}")
        try:
            yield
        except (Failed, subprocess.TimeoutExpired) as failure:
            self.results.failures.append(f"{name}, {part}: {failure}")
            note(f"    failed: {failure}")

    def run(self, name: str) -> None:
        if self.parts & {"idle", *(part for part in _METRICS if _applies(part, name))}:
            with self.attempt(name, "start"), start(name) as server:
                self._side_by_side(server)
        if "import" in self.parts and name in ("runcast", "pydantic-ai"):
            with self.attempt(name, "import"):
                self._import(name)
        if "memory" in self.parts and name == "runcast":
            # In a new process: one that has been busy would reuse the memory that it freed.
            with self.attempt(name, "memory"), start(name) as server:
                server.warm_up()
                grown = server.load(**self.options("memory"))["kb_per_stream"]
                self.results.add(name, stream=grown)
        if "postgres" in self.parts and name == "runcast":
            with self.attempt(name, "postgres"):
                self.results.add(name, **postgres.measure(*map(self.options, ("paced", "remote"))))

    def _side_by_side(self, server: Server) -> None:
        name, add = server.name, partial(self.results.add, server.name)
        add(idle=server.warm_up()["idle_rss_mb"])
        for part, metrics in _METRICS.items():
            if part in self.parts and _applies(part, name):
                with self.attempt(name, part):
                    result = server.load(**self.options(part))
                    add(**{metric: result[key] for metric, key in metrics.items()})
            if part == "paced" and "protocols" in self.parts and name == "runcast":
                for protocol, path in PROTOCOL_PATHS.items():
                    with self.attempt(name, protocol):
                        result = server.load(path, protocol=protocol, **self.options("paced"))
                        add(**{protocol: result["cpu_us_per_token"]})
        if "capacity" in self.parts:
            self._capacity(server)

    def _capacity(self, server: Server) -> None:
        name = server.name
        known, paced = self.results.median(name, "capacity"), self.results.median(name, "paced")
        if paced and (known is None or name in self.search_always):
            with self.attempt(name, "capacity"):
                passes = partial(capacity.carries, server, tokens=self.options("paced")["tokens"])
                guess = round(known or capacity.estimate(paced))
                found = capacity.search(passes, guess, 3 if self.smoke else capacity.STEP)
                self.results.add(name, capacity=found)

    def _import(self, name: str) -> None:
        python = sys.executable if name == "runcast" else install.PYTHON
        with upstream() as model:
            command = (python, BENCH / "first_agent.py", name, f"{model.url}/v1")
            # The first try may have to compile bytecode.
            tries = [output(SERVER_CORE, *command) for _ in range(2)]
        built, answered = map(float, tries[-1].split())
        self.results.add(name, built=built, answered=answered)
