"""One stream of events, and the thin adapters that offer it in other shapes."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, Self, TypeVar

from runcast import events as ev
from runcast.agent.callbacks import Handle
from runcast.agent.feed import Feed
from runcast.agent.result import Result
from runcast.agent.threads import background_loop, running_loop
from runcast.errors import ConfigError, RuncastError, RunError

T = TypeVar("T")


class Stream:
    """A run that starts on entering `async with` or `with`, and stops on leaving.

    Iterating gives events, and `text()` the answer's pieces. If the run fails, either raises
    after its last item; the error's `result` holds what there was.
    """

    def __init__(
        self, start: Callable[[], Awaitable[Feed]], loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        self._start = start
        self._host_loop = loop
        self._home: asyncio.AbstractEventLoop | None = None
        """The loop that the run happens on. The feed is touched from no other."""
        self._used = self._cancelled = False
        self._feed: Feed | None = None
        self._reading = asyncio.Lock()
        self._unread: deque[ev.Event] = deque()
        self._result: Result | None = None

    @property
    def ended(self) -> bool:
        return self._result is not None

    @property
    def result(self) -> Result:
        if self._result is None:
            raise ConfigError("The run has not ended. Read the stream to its end, or leave it.")
        return self._result

    async def __aenter__(self) -> Self:
        if self._used:
            raise ConfigError("A stream runs once. Ask the agent for another.")
        self._used = True
        if self._home is None:
            self._home = asyncio.get_running_loop()
            if self._host_loop not in (None, self._home) and self._host_loop is background_loop():
                self._home = self._host_loop  # A blocking call opened the host.
        await self._or_cancel(self._enter())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._or_cancel(self._leave())

    async def stop(self, reason: str = "user") -> None:
        """Stop the run. Iteration goes on through its closing events."""
        if self._result is None:
            await self._at_home(self._entered.stop(reason))

    def cancel(self) -> None:
        """Stop the run without waiting: from any thread, and before it has started too."""
        self._cancelled = True
        if self._feed is not None and self._result is None:
            self._submit(self._leave())

    async def _enter(self) -> None:
        self._feed = await self._start()
        if self._cancelled:
            await self._leave()

    async def _leave(self) -> None:
        try:
            await self.stop()
            while self._result is None:
                await self._read()
        finally:
            await self._entered.close()

    @property
    def _entered(self) -> Feed:
        if self._feed is None:
            raise ConfigError(
                "Enter the stream first: `async with agent.stream(...) as stream`, or `with`."
            )
        return self._feed

    async def _read(self) -> None:
        feed = self._entered
        async with self._reading:  # One task may leave the stream while another is reading it.
            if self._result is None:
                events = await feed.read()
                self._unread += events
                if isinstance(events[-1], ev.RunEnded):
                    self._result = Result.of(events[-1], feed.run)

    @property
    def _exhausted(self) -> bool:
        # In this order, since another thread adds the last events and then the result.
        return self._result is not None and not self._unread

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
        while not self._unread:
            if self._exhausted:
                self._raise_failure()
                raise StopAsyncIteration
            await self._at_home(self._read())
        return self._unread.popleft()

    def text(self) -> "Text":
        """The answer piece by piece, with a blank line between turns."""
        return Text(self)

    async def collect(self) -> Result:
        async with self:
            async for _ in self:
                pass
        return self.result

    @contextlib.asynccontextmanager
    async def queue(self, maxsize: int = 64) -> AsyncIterator[asyncio.Queue[ev.Event]]:
        """The events in a bounded queue, `RunEnded` last. Nothing is read while it is full."""
        queue: asyncio.Queue[ev.Event] = asyncio.Queue(maxsize)

        async def fill() -> None:
            while not self._exhausted:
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
    ) -> Handle:
        """Start the run and call back, on the running loop or else on a thread of its own.

        Exactly one of `on_complete` and `on_error` is called. A cancelled run completes.
        """
        if running_loop() is None:
            self._settle()
        return Handle(self, on_token, on_complete, on_error)

    # Blocking use. The run happens on another thread, so it works inside a running loop too.

    def __enter__(self) -> Self:
        return self._wait(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        self._wait(self.__aexit__())

    def __iter__(self) -> Iterator[ev.Event]:
        while not self._exhausted:
            if self._unread:
                yield self._unread.popleft()
            else:
                self._wait(self._read())
        self._raise_failure()

    def collect_sync(self) -> Result:
        return self._wait(self.collect())

    def future(self) -> Future[Result]:
        """Start the run on another thread. Cancelling the future stops it."""
        return self._submit(self.collect())

    def _settle(self) -> asyncio.AbstractEventLoop:
        """The run's loop, chosen now if the caller brings none."""
        if self._home is None:
            hosts = self._host_loop
            self._home = hosts if hosts and hosts.is_running() else background_loop()
        return self._home

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._settle())

    def _at_home(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        if self._home is None or self._home is asyncio.get_running_loop():
            return work
        return asyncio.wrap_future(self._submit(work))

    async def _or_cancel(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await self._at_home(work)
        except asyncio.CancelledError:
            # On another loop, the work may be over already, or may never begin.
            if self._home is not running_loop():
                self.cancel()
            raise

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        if running_loop() is self._settle():
            work.close()
            raise ConfigError("A blocking call here would block the run's own loop. Use await.")
        future = self._submit(work)
        try:
            return future.result()
        finally:
            future.cancel()  # Ctrl-C, for one.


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
