import asyncio

import pytest

from runcast import Host


@pytest.fixture(params=["direct", "hosted"])
async def runner(request, store_path):
    """Gives an agent itself, or a host of it that nobody has opened."""
    hosts = []

    def make(agent):
        if request.param == "direct":
            return agent
        hosts.append(Host(agent, store=store_path, shutdown_grace=0))
        return hosts[-1]

    yield make
    for host in hosts:
        loop = host._life.get_loop() if host._life else asyncio.get_running_loop()
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(host.close(), loop))
