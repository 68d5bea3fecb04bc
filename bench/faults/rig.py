"""What a scenario is given: a fresh store, and server processes that it may abuse."""

import asyncio
import contextlib
import multiprocessing
import random
import socket
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import psutil

from bench.faults import worker
from tests.support.postgres import Postgres

# Forked from a process that has done the imports, a new worker starts in milliseconds.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([worker.__name__, "runcast.host.store.postgres", "uvloop"])


class Worker:
    def __init__(self, rig: "Rig", options: dict) -> None:
        self._rig, self._options = rig, {"store": rig.store, "shutdown_grace": 0, **options}
        self.start()

    def start(self) -> None:
        with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Or the kernel would hold megabytes for a client that never reads, and hide it.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 32 << 10)
            self.port = listener.getsockname()[1]
            self.url = f"http://127.0.0.1:{self.port}"
            arguments = (listener, self._rig.folder, self._rig.upstream, self._options)
            self._child = _PROCESSES.Process(target=worker.serve, args=arguments, daemon=True)
            self._child.start()
        self.process = psutil.Process(self._child.pid)

    @property
    def alive(self) -> bool:
        return self._child.is_alive()

    def kill(self) -> None:
        self._child.kill()
        self._child.join()

    async def vitals(self) -> dict[str, float]:
        async with self._rig.http.get(f"{self.url}/vitals") as response:
            return await response.json()


@dataclass
class Rig:
    short: bool
    seed: int
    folder: Path
    upstream: str
    postgres: Postgres | None
    http: aiohttp.ClientSession
    store: str
    breaches: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.random = random.Random(self.seed)

    def size(self, full: int, short: int) -> int:
        return short if self.short else full

    def expect(self, condition: object, breach: str) -> bool:
        if not condition:
            self.breaches.append(breach)
        return bool(condition)

    @contextlib.asynccontextmanager
    async def workers(self, count: int, **options):
        workers = [Worker(self, options) for _ in range(count)]
        try:
            await asyncio.gather(*(each.vitals() for each in workers))
            yield workers
            self.expect(all(each.alive for each in workers), "A worker died by itself.")
        finally:
            for each in workers:
                each.kill()

    def run_request(self, url: str, thread: str, run: str, prompt: str | None = None, **fields):
        messages = [{"id": run, "role": "user", "content": prompt}] if prompt else []
        body = {"threadId": thread, "runId": run, "protocolVersion": "1.0", "messages": messages}
        return self.http.post(f"{url}/agui/agent/default/run", json=body | fields)
