"""Real servers on loopback: in this event loop, or as processes."""

import asyncio
import atexit
import contextlib
import inspect
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import uvicorn

ROOT = Path(__file__).parents[2]
_PORTS = iter(range(21000, 32000))


async def until(condition, seconds=30):
    """Wait for a condition, sync or async, and return its value."""
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.005)


def free_port():
    """A TCP port that stays free, however much later it is used.

    The system hands out no port in this range by itself, and other test processes pass over
    one whose UDP twin is held.
    """
    for port in _PORTS:
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
        else:
            atexit.register(claim.close)
            return port
    raise RuntimeError("No port is free")


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self):
        yield


@contextlib.asynccontextmanager
async def serving(app, **config):
    """Serve an ASGI app with uvicorn on this loop, and give its URL."""
    server = _Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, **config))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started or task.done())
        try:
            yield url
        finally:
            server.should_exit = True
            await task


@contextlib.contextmanager
def process(*command, port, env=None, seconds=60, **popen):
    """Run a command from when it listens on `port`. The process has a `url`."""
    command = [str(part) for part in command]
    with subprocess.Popen(command, env={**os.environ, **(env or {})}, **popen) as child:
        try:
            deadline = time.monotonic() + seconds
            while not _listens(port):
                assert child.poll() is None, f"{command} exited with {child.returncode}"
                assert time.monotonic() < deadline, f"{command} did not start"
                time.sleep(0.02)
            child.url = f"http://127.0.0.1:{port}"
            yield child
        finally:
            child.terminate()
            try:
                child.wait(15)
            except subprocess.TimeoutExpired:
                child.kill()


def runcast_serve(*arguments, port=None, **options):
    """`runcast serve` as a process. Pass `cwd` or `--store`, to keep its file out of the tree."""
    port = port or free_port()
    command = (sys.executable, "-m", "runcast", "serve", "--port", port, *arguments)
    return process(*command, port=port, **options)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
