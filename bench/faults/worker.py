"""One server process: the real app under uvicorn, with two tools that leave marks."""

import asyncio
import contextlib
import gc
import logging
import socket
from pathlib import Path

import psutil
import uvicorn
from starlette.responses import JSONResponse

from runcast import Agent, Model, tool
from runcast.server import create_app


def serve(listener: socket.socket, folder: Path, upstream: str, options: dict) -> None:
    async def ship(order: str) -> str:
        """Ship an order."""
        with (folder / "ledger").open("a") as ledger:
            ledger.write(f"{order}\n")
        await asyncio.sleep(0.1)
        return "done"

    @tool(approval=True)
    async def refund(order: str) -> str:
        """Refund an order."""
        return await ship(order)

    logging.basicConfig(filename=folder / "log", format="%(asctime)s %(process)d %(message)s")
    model = Model("openai-compatible:mock", base_url=upstream)
    app = create_app(Agent(model, tools=[ship, refund]), **options)

    async def with_vitals(scope, receive, send):
        if scope.get("path") != "/vitals":
            return await app(scope, receive, send)
        gc.collect()
        process = psutil.Process()
        vitals = {
            "megabytes": process.memory_info().rss / 1e6,
            "tasks": len(asyncio.all_tasks()),
            "descriptors": process.num_fds(),
        }
        return await JSONResponse(vitals)(scope, receive, send)

    config = uvicorn.Config(with_vitals, log_config=None, access_log=False, lifespan="on")
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
