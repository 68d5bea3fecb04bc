"""Opens a worker, keeps its tasks alive, and shuts it down in order."""

import asyncio
import contextlib
import logging

from runcast.errors import Overloaded, StoreError
from runcast.host.store import runs
from runcast.host.upkeep import Upkeep
from runcast.host.worker import SHUTTING_DOWN, Worker

logger = logging.getLogger("runcast")


async def _live(worker: Worker, opened: asyncio.Future[Worker]) -> None:
    """Run until cancelled: by `Host.close`, or by the end of a loop on which nobody called it."""
    async with contextlib.AsyncExitStack() as stack:
        try:
            await worker.store.open()
            stack.push_async_callback(worker.store.close)
            await worker.writer.take_lease()
        except Exception as error:
            opened.set_exception(error)
            return
        logger.info("Threads are stored in %s", worker.store)
        upkeep = Upkeep(worker).start()
        opened.set_result(worker)
        try:
            await worker.writer.write_forever()
        finally:
            await _cancel(*upkeep)
            await _wind_down(worker)


def begin(worker: Worker) -> tuple[asyncio.Task[None], asyncio.Future[Worker]]:
    """The worker's life, and a future for the moment that it is open."""
    opened: asyncio.Future[Worker] = worker.loop.create_future()

    def ended(_: object) -> None:
        if not opened.done():
            opened.set_exception(Overloaded(SHUTTING_DOWN))
            opened.exception()  # Nobody may be waiting any more, which is no error.

    life = worker.loop.create_task(_live(worker, opened))
    life.add_done_callback(ended)
    return life, opened


async def drain(worker: Worker, grace: float) -> None:
    """Refuse new runs, give the others `grace` seconds, then stop them and commit their ends."""
    worker.draining = True
    deadline = worker.loop.time() + grace
    # Other workers that got the same signal stop their runs now too: wait a little for those ends.
    while worker.load or (worker.followed_live() and worker.loop.time() < deadline + min(grace, 1)):
        late = worker.loop.time() - deadline
        if late > worker.options.lease:
            break
        if late >= 0:
            for run in worker.runs():
                run.stop("shutdown")
        await asyncio.sleep(0.01)
    worker.drained = True
    worker.break_off_followed(Overloaded(SHUTTING_DOWN))


async def _wind_down(worker: Worker) -> None:
    writing = asyncio.create_task(worker.writer.write_forever())
    try:
        await drain(worker, grace=0)
    finally:
        await _cancel(writing)
        worker.disown(Overloaded(SHUTTING_DOWN))  # Any whose end could not be committed.
    with contextlib.suppress(StoreError):
        await worker.store.write(runs.give_up_lease, worker.writer.worker)


async def _cancel(*tasks: asyncio.Task[object]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
