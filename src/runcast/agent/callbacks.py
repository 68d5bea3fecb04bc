"""A stream as three callbacks, for frameworks that have no use for an iterator."""

import asyncio
import contextvars
import logging
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any

from runcast.agent.result import Result
from runcast.agent.threads import listeners, running_loop
from runcast.agent.tools import resolved
from runcast.errors import ConfigError, RunError

if TYPE_CHECKING:
    from runcast.agent.stream import Stream

log = logging.getLogger("runcast")

_delivering: set[asyncio.Task[None]] = set()
"""A loop holds its tasks only weakly."""


class Handle:
    """A run that reports to callbacks. Await it, or `wait()`, until the last one has returned."""

    def __init__(
        self,
        stream: "Stream",
        on_token: Callable[[str], Any] | None,
        on_complete: Callable[[Result], Any] | None,
        on_error: Callable[[Exception], Any] | None,
    ) -> None:
        self.cancelled = False
        self._stream = stream
        self._on_token, self._on_complete = on_token, on_complete
        self._on_error = on_error or _log_unhandled
        self._done: Future[None] = Future()
        self._done.set_running_or_notify_cancel()  # So that a cancelled waiter cannot cancel it.
        self._loop = running_loop()
        if self._loop:
            task = asyncio.create_task(self._deliver())
            _delivering.add(task)
            task.add_done_callback(_delivering.discard)
        else:
            # Not on the run's loop, where a callback that blocks would hold up every other run.
            target = partial(contextvars.copy_context().run, self._deliver_on_this_thread)
            thread = threading.Thread(target=target, name="runcast-listen", daemon=True)
            listeners[thread] = self.cancel
            thread.start()

    def cancel(self) -> None:
        """Stop the run, from any thread. No more tokens are delivered."""
        self.cancelled = True
        self._stream.cancel()

    def wait(self, timeout: float | None = None) -> None:
        if self._loop and self._loop is running_loop() and not self._done.done():
            raise ConfigError("wait() here would block the callbacks' own loop. Await the handle.")
        self._done.result(timeout)

    def __await__(self) -> Generator[Any, None, None]:
        return asyncio.wrap_future(self._done).__await__()

    def _deliver_on_this_thread(self) -> None:
        try:
            asyncio.run(self._deliver())
        finally:
            del listeners[threading.current_thread()]

    async def _deliver(self) -> None:
        stream = self._stream
        error: Exception | None = None
        try:
            async with stream:
                async for text in stream.text():
                    if self._on_token and not self.cancelled:
                        await resolved(self._on_token(text))
        except Exception as caught:
            error = caught
        except asyncio.CancelledError:
            if not stream.ended or stream.result.error:
                error = RunError("The event loop ended before the run did.", "shutdown")
            raise
        finally:
            await self._conclude(error)

    async def _conclude(self, error: Exception | None) -> None:
        try:
            if error is not None:
                await resolved(self._on_error(error))
            elif self._on_complete:
                await resolved(self._on_complete(self._stream.result))
        except Exception:
            log.exception("The last callback of a run failed")
        finally:
            self._done.set_result(None)


def _log_unhandled(error: Exception) -> None:
    log.error("A run with no on_error failed", exc_info=error)
