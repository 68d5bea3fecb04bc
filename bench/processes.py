"""Child processes on loopback: the server under test on one core, and the rig on another."""

import contextlib
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).parent
ROOT = BENCH.parent
_CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, RIG_CORE = _CORES[0], _CORES[-1]

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "AGNO_TELEMETRY": "false",
    "COPILOTKIT_TELEMETRY_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "SCARF_ANALYTICS": "false",
}
# No key, proxy or RUNCAST_* setting of the caller reaches a child.
ENVIRONMENT = NO_TELEMETRY | {
    name: os.environ[name] for name in ("PATH", "HOME", "LANG", "TMPDIR") if name in os.environ
}


class Failed(Exception):
    """A measurement that gave a wrong result, or none."""


@dataclass(frozen=True)
class Listening:
    pid: int
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


def note(text: str) -> None:
    """Progress goes to stderr, which leaves stdout to the Markdown."""
    print(text, file=sys.stderr, flush=True)


def become_rig() -> None:
    """Children inherit this core and this many sockets, unless they are pinned elsewhere."""
    if SERVER_CORE == RIG_CORE:
        note("Only one core is available: the rig shares it with the server.")
    os.sched_setaffinity(0, {RIG_CORE})
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))


def pinned(core: int, command: Sequence[object]) -> list[str]:
    return [str(part) for part in ("taskset", "-c", core, *command)]


def output(core: int, *command: object, env: Mapping[str, str] = {}, seconds: float = 180) -> str:
    """What a command prints, whatever its exit status. It is a failure to print nothing."""
    done = subprocess.run(
        pinned(core, command),
        cwd=ROOT,
        env=ENVIRONMENT | dict(env),
        capture_output=True,
        text=True,
        timeout=seconds,
    )
    if not done.stdout:
        raise Failed(done.stderr.strip().rpartition("\n")[2] or "no output")
    return done.stdout


@contextlib.contextmanager
def listening(core: int, *command: object, env: Mapping[str, str] = {}) -> Iterator[Listening]:
    """Run a command, with a free port as its last argument, from when it listens there."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            pinned(core, [*command, port]),
            cwd=ROOT,
            env=ENVIRONMENT | dict(env),
            stdout=log,
            stderr=log,
        ) as child,
    ):
        try:
            deadline = time.monotonic() + 120
            while not _listens(port):
                if child.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise Failed(f"it did not start: {log.read()[-1000:]}")
                time.sleep(0.05)
            yield Listening(child.pid, port)
        finally:
            child.kill()  # Its store is thrown away, so there is nothing to wait for.


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def upstream() -> contextlib.AbstractContextManager[Listening]:
    return listening(RIG_CORE, sys.executable, BENCH / "upstream.py")
