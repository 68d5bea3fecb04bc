import contextlib
import signal

import aiohttp
import pytest

from runcast.server import create_app
from tests.support.agui import Client
from tests.support.servers import serving
from tests.support.upstream import scripted_upstream

# A shell's background jobs ignore Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def upstream():
    with scripted_upstream() as server:
        yield server


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield session


@pytest.fixture
def store_path(tmp_path):
    return tmp_path / "runcast.db"


@pytest.fixture
async def serve(http, store_path):
    """`await serve(agent, **options)` gives an AG-UI client, with the server's `url` and `app`."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(agents, **options):
            app = create_app(agents, **{"store": store_path, "shutdown_grace": 0, **options})
            client = Client(http, await stack.enter_async_context(serving(app)))
            client.app = app
            return client

        yield start
