"""The servers that are compared: how to start each, and how to load it."""

import contextlib
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bench import install
from bench.processes import (
    BENCH,
    RIG_CORE,
    SERVER_CORE,
    Failed,
    Listening,
    listening,
    output,
    upstream,
)

TITLES = {
    "relay": "Byte relay",
    "runcast": "Runcast",
    "handmade": "FastAPI + openai",
    "agno": "Agno",
    "copilotkit": "CopilotKit runtime",
    "langgraph": "LangGraph",
    "pydantic-ai": "Pydantic AI",
}
PYTHON_PEERS = {
    "handmade": "handmade",
    "agno": "agno_agui",
    "langgraph": "langgraph_agui",
    "pydantic-ai": "pydantic_ai_agui",
}
_PATHS = {"runcast": "/agui/agent/default/run", "copilotkit": "/api/copilotkit/agent/default/run"}


@dataclass(frozen=True)
class Server:
    name: str
    process: Listening
    model: Listening

    def load(self, path: str | None = None, **options: Any) -> dict[str, float]:
        """Run load.py. Every token is checked, and a bad run gives no figure."""
        path = path or _PATHS.get(self.name, "/agui")
        flags = [f"--{k.replace('_', '-')}={v}" for k, v in ({"warmup": 2} | options).items()]
        where = (self.process.port, path, self.process.pid, self.model.port)
        result = json.loads(output(RIG_CORE, sys.executable, BENCH / "load.py", *where, *flags))
        if result["bad_runs"] or result["extra_model_calls"]:
            raise Failed("{bad_runs} bad runs, {extra_model_calls} extra calls".format(**result))
        return result

    def warm_up(self) -> dict[str, float]:
        return self.load(streams=1, tokens=5, every=0, ramp=0, warmup=30)


@contextlib.contextmanager
def start(name: str, store: str | None = None, core: int = SERVER_CORE) -> Iterator[Server]:
    """A new process, with a scripted model of its own, and with a new SQLite file by default."""
    with tempfile.TemporaryDirectory(prefix="runcast-bench-") as folder, upstream() as model:
        base_url = f"{model.url}/v1"
        command = _command(name, base_url, store or f"{folder}/runcast.db")
        env = {"UPSTREAM": base_url, "NODE_ENV": "production"}
        with listening(core, *command, env=env) as process:
            yield Server(name, process, model)


def _command(name: str, base_url: str, store: str) -> list[object]:
    peers = BENCH / "peers"
    if name == "runcast":
        model = ("--model", "openai-compatible:mock", "--base-url", base_url)
        return [sys.executable, "-m", "runcast", "serve", *model, "--store", store, "--port"]
    if name == "relay":
        return [sys.executable, peers / "floor.py"]
    if name == "copilotkit":
        return [install.node(), install.COPILOTKIT / "server.mjs"]
    app = ("--app-dir", peers, f"{PYTHON_PEERS[name]}:app")
    quiet = ("--no-access-log", "--log-level", "warning")
    return [install.PYTHON, "-m", "uvicorn", *app, *quiet, "--backlog", 4096, "--port"]
