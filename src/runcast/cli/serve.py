"""`runcast serve`."""

import asyncio
import contextlib
import json
import logging
import os
import socket
import tempfile
from typing import TYPE_CHECKING, Any

import click

from runcast.cli.agents import Flags, agent_flags, flag, load, start_models
from runcast.errors import ConfigError, missing_extra
from runcast.host.host import Host

if TYPE_CHECKING:
    from runcast.server import App

_FLAGS_VARIABLE = "_RUNCAST_FLAGS"
_SERVER_FLAGS = ("token", "public", "allow_origin", "debug")
_HOST_FLAGS = ("store", "a2ui", "open_generative_ui")


@click.command()
@agent_flags
@flag(
    "--store", metavar="PATH|URL", help="A SQLite file or postgresql://...  [default: runcast.db]"
)
@flag("--host", default="127.0.0.1", help="The address to listen on.")
@flag("--port", default=8000, type=click.IntRange(0, 65535))
@flag("--workers", default=1, type=click.IntRange(1), help="Processes to serve with.")
@flag("--token", metavar="SECRET", help="Let in those who send this bearer token.")
@flag("--public", is_flag=True, help="Let in anyone.")
@flag("--allow-origin", metavar="ORIGIN", multiple=True, help="Let this site call the server.")
@flag("--a2ui", is_flag=True, help="Let the agent draw A2UI surfaces.")
@flag("--open-generative-ui", is_flag=True, help="Let the agent write sandboxed pages.")
@flag("--debug", is_flag=True, help="Add the chat API's GET stream, for curl.")
def serve(**flags: Any) -> None:
    """Serve your agents, or the built-in one, with a chat page and every protocol."""
    try:
        import uvicorn
        from uvicorn.supervisors import Multiprocess
    except ImportError:
        raise missing_extra("server", "runcast serve") from None
    from runcast.server.options import is_loopback

    with contextlib.ExitStack() as stack:
        if flags["workers"] > 1:
            os.environ[_FLAGS_VARIABLE] = json.dumps(flags)
            if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="runcast-"))
                os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        app = _build(flags)
        if app.options.auth is None and not is_loopback(flags["host"]):
            raise ConfigError(f"To listen on {flags['host']}, add --token SECRET, or --public.")
        if flags["workers"] > 1 and str(app.host.store) == ":memory:":
            raise ConfigError("Workers cannot share a store in memory. Give --store a file.")
        listener = stack.enter_context(_listen(flags["host"], flags["port"]))
        asyncio.run(_prepare(app.host))
        _log_to_terminal()
        address, port = listener.getsockname()[:2]
        click.echo(f"Runcast is at http://{f'[{address}]' if ':' in address else address}:{port}")
        config = uvicorn.Config(
            app if flags["workers"] == 1 else f"{__name__}:worker_app",
            factory=flags["workers"] > 1,
            workers=flags["workers"],
            lifespan="on",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=4096,
            ws_max_size=app.options.max_body_bytes,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=2,  # By then every stream is ended; some are not read.
        )
        with contextlib.suppress(KeyboardInterrupt):
            if flags["workers"] == 1:
                uvicorn.Server(config).run([listener])
            else:
                Multiprocess(config, sockets=[listener]).run()


def worker_app() -> "App":
    _log_to_terminal()
    return _build(json.loads(os.environ[_FLAGS_VARIABLE]))


def _build(flags: Flags) -> "App":
    from runcast.server import PUBLIC, App, create_app

    target = load(flags)
    decided = {App: _SERVER_FLAGS + _HOST_FLAGS, Host: _HOST_FLAGS}.get(type(target), ())
    for name in filter(flags.get, decided):
        raise ConfigError(
            f"{flags['target']} has its own settings. Set --{name.replace('_', '-')} there."
        )
    if isinstance(target, App):
        return target
    if flags["public"] and flags["token"]:
        raise ConfigError("Choose one of --token and --public.")
    if not isinstance(target, Host):
        target = Host(target, store=flags["store"] or "runcast.db")
    return create_app(
        target,
        auth=PUBLIC if flags["public"] else flags["token"],
        allow_origins=flags["allow_origin"],
        debug=flags["debug"],
    )


def _listen(address: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = socket.create_server((address, port), family=family, backlog=4096)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise ConfigError(
            f"Cannot listen on {address}:{port}: {cause}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.set_inheritable(True)
    return listener


async def _prepare(host: Host) -> None:
    """Fail here, in one line, and not in a worker with a traceback."""
    await host.store.open()
    await host.store.close()
    await start_models(host.agents)


def _log_to_terminal() -> None:
    if not logging.getLogger().handlers:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("runcast").setLevel(logging.INFO)
