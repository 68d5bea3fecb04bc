"""Pieces that trickle in are taken in the socket's callback. Nothing else may tell."""

import asyncio
import contextvars
import random

import pytest

from runcast.models import Model, Request, pump
from runcast.models.base import TAKEN
from tests.models.support import DONE, END, STREAM_HEAD, chat, chunk, generate, sse

WORDS = [f"词{number} " for number in range(60)]
BODY = sse(*map(chat, WORDS), chat(finish="stop"), DONE)


def trickle(seed, ending=END, body=BODY):
    async def answer(writer):
        sizes, rest = random.Random(seed), body
        writer.write(STREAM_HEAD)
        while rest:
            size = sizes.choice([1, 7, 60, 200, 3000] if seed else [60])
            writer.write(chunk(rest[:size]))
            rest = rest[size:]
            await asyncio.sleep(sizes.choice([0, 0.001]))
        writer.write(ending)

    return answer


def model(provider):
    return Model("openai:m", base_url=provider.url, retries=0)


@pytest.mark.parametrize("seed", range(12))
async def test_order_holds_however_the_consumer_waits(provider, seed):
    provider.answers, taken, moods = [trickle(seed)], [], random.Random(seed)

    async def slowly(deltas):
        await asyncio.sleep(0.003)
        taken.extend(deltas)

    def emit(deltas):
        if moods.random() < 0.2:
            return slowly(deltas)
        taken.extend(deltas)
        return TAKEN

    reply = await model(provider).generate(Request([]), emit)
    assert (taken, reply.finish_reason, pump._tapping) == (WORDS, "stop", {})


async def test_a_reused_connection_shows_each_run_its_own_context(provider):
    provider.answers, user, seen = [trickle(0), trickle(0)], contextvars.ContextVar("user"), []

    def emit(deltas):
        seen.append((user.get(), asyncio.current_task() is None))
        return TAKEN

    for name in ("ada", "bo"):
        seen.clear()
        user.set(name)
        await model(provider).generate(Request([]), emit)
        assert set(seen) - {(name, False)} == {(name, True)}


async def test_the_consumers_own_error_comes_out_as_it_is(provider):
    provider.answers = [trickle(0)]

    def emit(deltas):
        if asyncio.current_task() is None:
            raise ConnectionError("mine")
        return TAKEN

    with pytest.raises(ConnectionError, match="mine"):
        await model(provider).generate(Request([]), emit)
    assert pump._tapping == {}


async def test_a_malformed_chunk_fails_without_waiting_for_the_silence(provider, monkeypatch):
    monkeypatch.setattr("runcast.models.watchdog.TICK_SECONDS", 0.05)

    async def answer(writer):
        await trickle(0, b"", sse(chat("par")))(writer)
        await asyncio.sleep(0.05)
        writer.write(b"not a size\r\n")

    provider.answers = [answer]
    turn = await generate(model(provider))
    assert turn.ending == "truncated"
    assert turn.text == "par"
