"""`runcast serve`."""

import asyncio
import contextlib
import gc
import json
import logging
import os
import signal
import socket
import tempfile
from typing import TYPE_CHECKING, Any

import click

from runcast.cli.agents import (
    Flags,
    agent_flags,
    check_mcp_servers,
    flag,
    load,
    mcp_servers,
    refuse,
    start_models,
)
from runcast.errors import ConfigError, missing_extra
from runcast.host.host import Host
from runcast.host.registry import Plugin

if TYPE_CHECKING:
    from runcast.plugins import MCPServer
    from runcast.server import App

_FLAGS_VARIABLE = "_RUNCAST_FLAGS"
_SERVER_FLAGS = ("token", "public", "allow_origin", "debug")
_HOST_FLAGS = ("store", "mcp", "a2ui", "open_generative_ui")


@click.command()
@agent_flags
@flag(
    "--store", metavar="PATH|URL", help="A SQLite file or postgresql://...  [default: runcast.db]"
)
@flag("--host", default="127.0.0.1", help="The address to listen on.")
@flag("--port", default=8000, type=click.IntRange(0, 65535), help="0 takes a free one.")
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

    # uvicorn raises the signal again when it is done. By default that would skip all cleaning up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        if flags["workers"] > 1:
            os.environ[_FLAGS_VARIABLE] = json.dumps(flags)
            if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="runcast-"))
                os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        app, servers = _build(flags)
        if flags["workers"] > 1 and str(app.host.store) == ":memory:":
            raise ConfigError("Workers cannot share a store in memory. Give --store a file.")
        listener = stack.enter_context(_listen(flags["host"], flags["port"]))
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Or a finished response that is never read would keep its socket for ever.
            patience = min(int(app.options.send_timeout * 1000), 2**31 - 1)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, patience)
        asyncio.run(_prepare(app.host, servers))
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
        if flags["workers"] == 1:
            _collect_less_often()
            uvicorn.Server(config).run([listener])
        else:
            Multiprocess(config, sockets=[listener]).run()


def worker_app() -> "App":
    app, _ = _build(json.loads(os.environ[_FLAGS_VARIABLE]))
    _collect_less_often()
    return app


def _collect_less_often() -> None:
    """A full collection walks every imported module, and all streams stutter while it does."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000)


def _build(flags: Flags) -> tuple["App", list["MCPServer"]]:
    from runcast.server import PUBLIC, App, create_app
    from runcast.server.options import is_loopback

    target = load(flags)
    _log_to_terminal()  # After the import, which may set logging up in its own way.
    if isinstance(target, App):
        refuse(flags, *_SERVER_FLAGS, *_HOST_FLAGS)
        if target.options.auth is None and not is_loopback(flags["host"]):
            raise ConfigError(f"To listen on {flags['host']}, set auth= in {flags['target']}.")
        return target, []
    if not (flags["token"] or flags["public"] or is_loopback(flags["host"])):
        raise ConfigError(f"To listen on {flags['host']}, add --token SECRET, or --public.")
    if flags["public"] and flags["token"]:
        raise ConfigError("Choose one of --token and --public.")
    if isinstance(target, Host):
        refuse(flags, *_HOST_FLAGS)
    servers = mcp_servers(flags)
    if not isinstance(target, Host):
        store = flags["store"] or "runcast.db"
        target = Host(target, store=store, plugins=_plugins(flags, servers))
    app = create_app(
        target,
        auth=PUBLIC if flags["public"] else flags["token"],
        allow_origins=flags["allow_origin"],
        debug=flags["debug"],
    )
    return app, servers


def _plugins(flags: Flags, servers: list["MCPServer"]) -> list[Plugin]:
    if not (servers or flags["a2ui"] or flags["open_generative_ui"]):
        return []
    from runcast.plugins import A2UI, MCPApps, OpenGenerativeUI

    return [
        *([MCPApps(*servers), *servers] if servers else []),
        *([A2UI()] if flags["a2ui"] else []),
        *([OpenGenerativeUI()] if flags["open_generative_ui"] else []),
    ]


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


async def _prepare(host: Host, servers: list["MCPServer"]) -> None:
    """Fail here, in one line, and not in a worker with a traceback."""
    await host.store.open()
    await host.store.close()
    await start_models(host.agents)
    await check_mcp_servers(servers)


def _log_to_terminal() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logger = logging.getLogger("runcast")
    logger.setLevel(logger.level or logging.INFO)
