"""Each way of consuming a stream in Python, measured in this process."""

import asyncio
import contextlib
import os
import queue
import time
from collections.abc import Iterator
from functools import partial

from bench.processes import RIG_CORE, SERVER_CORE, Listening
from bench.wide.case import PACED_PROMPT, Action, Case, expect
from bench.wide.texts import words
from runcast import Agent, Model, Stream
from runcast import events as ev
from runcast.agent.threads import background_loop


class Library:
    """Every way runs on the library's background loop, and so shares it with the paced stream."""

    def __init__(self, provider: Listening, upstream: Listening) -> None:
        self.agent, self._paced = (
            Agent(Model("openai-compatible:mock", base_url=model.url, api_key="mock"))
            for model in (provider, upstream)
        )

    def cpu(self) -> float:
        return time.process_time()

    @contextlib.contextmanager
    def paced(self) -> Iterator[Iterator[tuple[int, int]]]:
        tokens: queue.SimpleQueue[tuple[int, int] | None] = queue.SimpleQueue()

        def on_token(text: str) -> None:
            for token in text.split():
                tokens.put((int(token.partition(":")[2]), time.monotonic_ns() // 1000))

        def on_end(_: object) -> None:
            tokens.put(None)

        handle = self._paced.stream(PACED_PROMPT).listen(on_token, on_end, on_end)
        try:
            yield iter(tokens.get, None)
        finally:
            handle.cancel()
            handle.wait(30)


@contextlib.contextmanager
def library(provider: Listening, upstream: Listening) -> Iterator[Library]:
    os.sched_setaffinity(0, {SERVER_CORE})
    try:
        yield Library(provider, upstream)
    finally:
        os.sched_setaffinity(0, {RIG_CORE})


async def _events(stream: Stream) -> str:
    async with stream:
        return "".join([ev.text_of(event) async for event in stream])


async def _text(stream: Stream) -> str:
    async with stream:
        return "".join([text async for text in stream.text()])


async def _run(stream: Stream) -> str:
    return (await stream.collect()).text


async def _queue(stream: Stream) -> str:
    pieces = []
    async with stream.queue() as events:
        while not isinstance(event := await events.get(), ev.RunEnded):
            pieces.append(ev.text_of(event))
    return "".join(pieces)


def _callbacks(stream: Stream) -> str:
    pieces: list[str] = []
    stream.listen(pieces.append).wait(60)
    return "".join(pieces)


def _blocking(stream: Stream) -> str:
    with stream:
        return "".join(stream.text())


_WAYS = {
    "async events": _events,
    "async text": _text,
    "await run": _run,
    "queue": _queue,
    "callbacks": _callbacks,
    "blocking iterator": _blocking,
    "blocking run": lambda stream: stream.collect_sync().text,
    "future": lambda stream: stream.future().result(60).text,
}


def consume(way, library: Library, count: int) -> Action:
    text = "".join(words(count))

    def action() -> None:
        given = way(library.agent.stream(f"words {count}"))
        if asyncio.iscoroutine(given):
            given = asyncio.run_coroutine_threadsafe(given, background_loop()).result(60)
        expect("the answer", given, text)

    return action


CASES = [
    Case(f"Python: {name}", "token", (1_000, 100_000), partial(consume, way))
    for name, way in _WAYS.items()
]
