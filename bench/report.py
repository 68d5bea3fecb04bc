"""The results as Markdown, with the hardware and the versions."""

import os
import platform
import re
import sqlite3
from importlib.metadata import version
from pathlib import Path

import psutil

from bench import install
from bench.capacity import STEP
from bench.results import Results, table
from bench.servers import TITLES
from bench.targets import verdicts

COST = {
    "paced": "Paced, µs a token",
    "burst": "Burst, µs a token",
    "short": "Short, ms a run",
    "history": "History, ms a run",
    "capacity": "Capacity, streams",
    "idle": "Idle, MB",
}
_LATENCY = {"lone": "Lone stream, median ms", "p50": "Paced, median ms", "p99": "Paced, p99 ms"}
_IMPORT = {"built": "Import and a first agent, ms", "answered": "With its first answer, ms"}
_RUNCAST = {
    "stream": "Memory a live stream, KB",
    "chat": "Chat API, paced, µs a token",
    "ws": "WebSocket, paced, µs a token",
    "ai-sdk": "AI SDK stream, paced, µs a token",
    "worker": "PostgreSQL, paced: the worker, µs a token",
    "database": "PostgreSQL, paced: the database, µs a token",
    "wal": "PostgreSQL, paced: WAL, KB a second",
    "commits": "PostgreSQL, paced: commits a second",
    "remote_p50": "PostgreSQL: a subscriber on another worker, median ms",
    "remote_p99": "PostgreSQL: a subscriber on another worker, p99 ms",
}
_PACKAGES = {
    "handmade": ("fastapi", "openai"),
    "agno": ("agno",),
    "langgraph": ("langgraph",),
    "pydantic-ai": ("pydantic-ai-slim",),
}


def machine() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{found[1] if found else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GB, "
        f"Linux {platform.release()}. Python {platform.python_version()}, "
        f"SQLite {sqlite3.sqlite_version}, Runcast {version('runcast')}."
    )


def _peers(servers: list[str]) -> list[str]:
    pins = dict(re.findall(r"(\S+)==(\S+)", install.REQUIREMENTS.read_text()))
    found = [f"{name} {pins[name]}" for server in servers for name in _PACKAGES.get(server, ())]
    if "copilotkit" in servers:
        manifest = (install.COPILOTKIT / "package.json").read_text()
        [runtime] = re.findall(r'"@copilotkit/runtime": "(.*)"', manifest)
        found.append(f"CopilotKit {runtime} on Node {install.node_version(install.node())}")
    return found


def _by_server(results: Results, columns: dict[str, str]) -> str:
    metrics = [m for m in columns if any(results.cell(server, m) for server in TITLES)]
    rows = [[title, *(results.cell(name, m) for m in metrics)] for name, title in TITLES.items()]
    rows = [row for row in rows if any(row[1:])]
    return table(["Server", *map(columns.get, metrics)], rows) if rows else ""


def markdown(results: Results, servers: list[str], runs: int, smoke: bool) -> str:
    ours = [[title, cell] for m, title in _RUNCAST.items() if (cell := results.cell("runcast", m))]
    sections = {
        "CPU, capacity and memory": _by_server(results, COST),
        "Latency, from the model's write to the client's read": _by_server(results, _LATENCY),
        "Subscribers on one run": _by_server(results, {"delivery": "µs a delivery"}),
        "Start-up": _by_server(results, _IMPORT),
        "Runcast alone": table(["Figure", "Value"], ours) if ours else "",
        "Targets": "" if smoke else verdicts(results),
        "Failures": "\n".join(f"- {failure}" for failure in results.failures),
    }
    peers = _peers(servers)
    blocks = [
        "**A smoke test: these figures mean nothing.**" if smoke else "",
        machine() + (f" Peers: {', '.join(peers)}." if peers else ""),
        f"The model is scripted, and each server has one core. Runs: {runs}. "
        "Each figure is the median, then the lowest and the highest. "
        f"Capacity is searched in steps of {STEP - 1:.0%}; the rig itself limits the relay's.",
        *(f"## {title}\n\n{body}" for title, body in sections.items() if body),
    ]
    return "\n\n".join(filter(None, blocks))
