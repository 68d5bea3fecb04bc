"""One stream of events, and the thin adapters that offer it in other shapes."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, Self, TypeVar

from runcast import events as ev
from runcast.agent.feed import Feed
from runcast.agent.result import Result
from runcast.agent.threads import background_loop
from runcast.agent.tools import resolved
from runcast.errors import ConfigError, RuncastError, RunError

log = logging.getLogger("runcast")
T = TypeVar("T")

_listening: set[asyncio.Task[None]] = set()


class Stream:
    """A run that starts on entering `async with` or `with`, and stops on leaving.

    Iterating gives events, and `text()` the answer's pieces. If the run fails, either raises
    after its last item; the error's `result` holds what there was.
    """

    def __init__(
        self, start: Callable[[], Awaitable[Feed]], loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        self._start = start
        self._loop = loop
        self._feed: Feed | None = None
        self._unread: deque[ev.Event] = deque()
        self._result: Result | None = None

    @property
    def result(self) -> Result:
        if self._result is None:
            raise ConfigError("The run has not ended. Read the stream to its end, or leave it.")
        return self._result

    async def __aenter__(self) -> Self:
        if self._feed is not None:
            raise ConfigError("A stream runs once. Ask the agent for another.")
        self._feed = await self._start()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.stop()
            while self._result is None:
                await self._read()
        finally:
            await self._entered.close()

    async def stop(self, reason: str = "user") -> None:
        if self._result is None:
            await self._entered.stop(reason)

    @property
    def _entered(self) -> Feed:
        if self._feed is None:
            raise ConfigError("Enter the stream first: async with agent.stream(...) as stream:")
        return self._feed

    async def _read(self) -> None:
        events = await self._entered.read()
        self._unread += events
        if isinstance(events[-1], ev.RunEnded):
            self._result = Result.of(events[-1], self._entered.run)

    def _raise_failure(self) -> None:
        run, failure = self._entered.run, self.result.error
        if failure is not None:
            error = (run and run.error) or RunError(
                failure.message, failure.code, failure.retryable
            )
            if isinstance(error, RuncastError):
                error.result = self.result
            raise error

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ev.Event:
        if not self._unread:
            if self._result is not None:
                self._raise_failure()
                raise StopAsyncIteration
            await self._read()
        return self._unread.popleft()

    def text(self) -> "Text":
        """The answer piece by piece, with a blank line between turns."""
        return Text(self)

    async def collect(self) -> Result:
        async with self:
            async for _ in self:
                pass
        return self.result

    # Blocking use. The run happens on another thread, so it works inside a running loop too.

    def __enter__(self) -> Self:
        return self._wait(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        self._wait(self.__aexit__())

    def __iter__(self) -> Iterator[ev.Event]:
        while self._unread or self._result is None:
            if not self._unread:
                self._wait(self._read())
            yield self._unread.popleft()
        self._raise_failure()

    def collect_sync(self) -> Result:
        return self._wait(self.collect())

    def future(self) -> Future[Result]:
        """Start the run on another thread. Cancelling the future stops it."""
        return self._submit(self.collect())

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop or background_loop())

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        if _running_loop() is (self._loop or background_loop()):
            work.close()
            raise ConfigError("A blocking call here would block the run's own loop. Use await.")
        future = self._submit(work)
        try:
            return future.result()
        finally:
            future.cancel()  # Ctrl-C, for one.

    @contextlib.asynccontextmanager
    async def queue(self, maxsize: int = 64) -> AsyncIterator[asyncio.Queue[ev.Event]]:
        """The events in a bounded queue, `RunEnded` last. The run waits while it is full."""
        queue: asyncio.Queue[ev.Event] = asyncio.Queue(maxsize)

        async def fill() -> None:
            while self._unread or self._result is None:
                await queue.put(await anext(self))

        async with self:
            filling = asyncio.create_task(fill())
            try:
                yield queue
            finally:
                filling.cancel()
                await asyncio.wait([filling])

    def listen(
        self,
        on_token: Callable[[str], Any] | None = None,
        on_complete: Callable[[Result], Any] | None = None,
        on_error: Callable[[Exception], Any] | None = None,
    ) -> "Handle":
        """Start the run and call back, on the running loop or else on a background thread.

        Exactly one of `on_complete` and `on_error` is called. A cancelled run completes.
        """
        handle = Handle(self._loop or _running_loop() or background_loop())

        async def stop_when_asked() -> None:
            await handle.stop_asked.wait()
            await self.stop()

        async def deliver() -> None:
            try:
                async with self:
                    stopping = asyncio.create_task(stop_when_asked())
                    try:
                        async for text in self.text():
                            if handle.cancelled:
                                break
                            if on_token is not None:
                                await resolved(on_token(text))
                    finally:
                        stopping.cancel()
            except Exception as error:
                if on_error is None:
                    raise
                await resolved(on_error(error))
            else:
                if on_complete is not None:
                    await resolved(on_complete(self.result))

        handle.start(deliver())
        return handle


class Text:
    """Iterable with `async for` or with `for`, as its stream was entered."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        while not (text := ev.text_of(await anext(self._stream))):
            pass
        return text

    def __iter__(self) -> Iterator[str]:
        return filter(None, map(ev.text_of, self._stream))


class Handle:
    """A run that reports to callbacks. Await it, or `wait()`, until the last one has returned."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._done: Future[None] = Future()
        self._done.set_running_or_notify_cancel()
        self.cancelled = False
        self.stop_asked = asyncio.Event()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        def begin() -> None:
            task = self._loop.create_task(work)
            _listening.add(task)  # The loop holds its tasks only weakly.
            task.add_done_callback(self._finished)

        self._loop.call_soon_threadsafe(begin)

    def _finished(self, task: asyncio.Task[None]) -> None:
        _listening.discard(task)
        if not task.cancelled() and task.exception() is not None:
            log.error("Nothing handled this error of a run", exc_info=task.exception())
        self._done.set_result(None)

    def cancel(self) -> None:
        """Stop the run, from any thread. No more tokens are delivered."""
        self.cancelled = True
        if not self._done.done():
            self._loop.call_soon_threadsafe(self.stop_asked.set)

    def wait(self, timeout: float | None = None) -> None:
        self._done.result(timeout)

    def __await__(self) -> Any:
        return asyncio.wrap_future(self._done).__await__()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
