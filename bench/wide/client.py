"""A server of the wide benchmark, and a plain client for it."""

import contextlib
import http.client
import json
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from bench.load import cpu_seconds, message, run_input
from bench.processes import ROOT, SERVER_CORE, Failed, Listening, listening
from bench.wide.case import expect

Events = list[dict[str, Any]]


def new_thread() -> str:
    return uuid.uuid4().hex


def of_type(events: Events, kind: str) -> Events:
    return [event for event in events if event["type"] == kind]


def joined(events: Events, kind: str = "TEXT_MESSAGE_CONTENT") -> str:
    return "".join(event["delta"] for event in of_type(events, kind))


@dataclass
class Client:
    server: Listening
    store: str
    made: dict[object, Any] = field(default_factory=dict)
    """What one case has set up for the next."""

    def cpu(self) -> float:
        return cpu_seconds(self.server.pid)

    @contextlib.contextmanager
    def paced(self) -> Iterator[Iterator[tuple[int, ...]]]:
        thread = new_thread()
        command = [sys.executable, "-m", "bench.wide.probe", str(self.server.port), thread]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as probe:
            try:
                yield (tuple(map(int, line.split())) for line in probe.stdout)
            finally:
                probe.kill()
                self.send(f"/agui/agent/paced/stop/{thread}", {})

    def send(self, path: str, payload: object = None) -> bytes:
        """A GET if there is no payload."""
        method, body = ("GET", None) if payload is None else ("POST", msgspec.json.encode(payload))
        connection = http.client.HTTPConnection("127.0.0.1", self.server.port, timeout=60)
        with contextlib.closing(connection):
            connection.request(method, path, body, {"content-type": "application/json"})
            response = connection.getresponse()
            answer = response.read()
        if response.status != 200:
            raise Failed(f"{path} answered {response.status}: {answer[:200]!r}")
        return answer

    def events(self, path: str, payload: object) -> Events:
        lines = self.send(path, payload).split(b"\n")
        return [msgspec.json.decode(line[6:]) for line in lines if line.startswith(b"data: {")]

    def agui(self, payload: object, agent: str = "default", action: str = "run") -> Events:
        events = self.events(f"/agui/agent/{agent}/{action}", payload)
        expect(f"the end, {str(events[-1])[:200]}", events[-1]["type"], "RUN_FINISHED")
        return events

    def ask(self, content: Any, agent: str = "default", thread: str = "", **fields: Any) -> Events:
        payload = run_input(thread or new_thread(), [message("user", content)])
        return self.agui(payload | fields, agent)


@contextlib.contextmanager
def serve(provider: Listening, upstream: Listening, **host_options: Any) -> Iterator[Client]:
    with tempfile.TemporaryDirectory(prefix="runcast-bench-") as folder:
        store = f"{folder}/runcast.db"
        options = json.dumps({"store": store, **host_options})
        env = {"PROVIDER": provider.url, "UPSTREAM": upstream.url, "HOST_OPTIONS": options}
        command = (sys.executable, "-m", "runcast", "serve", "bench.wide.app:host", "--port")
        with listening(SERVER_CORE, *command, env=env) as server:
            yield Client(server, store)
