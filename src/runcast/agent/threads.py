"""The two bridges between blocking code and the event loop."""

import asyncio
import atexit
import contextvars
import functools
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

MAX_TOOL_THREADS = 64
EXIT_WAIT_SECONDS = 5

listeners: dict[threading.Thread, Callable[[], None]] = {}
"""Threads that read runs on the background loop, each with the way to stop its run."""

_lock = threading.Lock()
_waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
_tool_threads = 0


async def in_tool_thread(function: Callable[..., Any], /, **arguments: Any) -> Any:
    """Call a blocking tool. Cancelling abandons its thread, or takes the call out of the queue.

    These are daemon threads: `ThreadPoolExecutor` would let one stuck tool hold up the exit.
    """
    global _tool_threads
    future: Future[Any] = Future()
    call = functools.partial(contextvars.copy_context().run, lambda: function(**arguments))
    with _lock:
        if _tool_threads < MAX_TOOL_THREADS:
            threading.Thread(target=_work, name="runcast-tool", daemon=True).start()
            _tool_threads += 1
        _waiting.append((future, call))
    return await asyncio.wrap_future(future)


def _work() -> None:
    global _tool_threads
    while True:
        with _lock:
            if not _waiting:
                _tool_threads -= 1
                return
            future, call = _waiting.popleft()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except BaseException as error:
                # An asyncio future cannot carry StopIteration, nor a task SystemExit.
                carried = isinstance(error, Exception) and not isinstance(error, StopIteration)
                wrapped = RuntimeError(f"The tool raised {type(error).__name__}")
                wrapped.__cause__ = error
                future.set_exception(error if carried else wrapped)


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def background_loop() -> asyncio.AbstractEventLoop:
    """The loop on which blocking callers' runs happen. A forked child gets its own."""
    with _lock:
        return _loop_of_process(os.getpid())


@functools.cache
def _loop_of_process(pid: int) -> asyncio.AbstractEventLoop:
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop, exiting = runner.get_loop(), asyncio.Event()

    def serve() -> None:
        with runner:
            runner.run(exiting.wait())

    thread = threading.Thread(target=serve, name="runcast-loop", daemon=True)
    thread.start()

    @atexit.register
    def close() -> None:
        if os.getpid() == pid:
            for listener, cancel in listeners.copy().items():
                cancel()
                listener.join(EXIT_WAIT_SECONDS)
            loop.call_soon_threadsafe(exiting.set)
            thread.join(EXIT_WAIT_SECONDS)

    return loop
