"""Streams inside another app, whose middleware stands between them and the server."""

import pytest
from fastapi import FastAPI

from runcast import Agent
from runcast.server import create_app
from tests.support.agui import Client, text_of
from tests.support.servers import serving, until
from tests.support.upstream import words


@pytest.fixture
async def client(http, upstream, store_path, caplog):
    app, outer = create_app(Agent(upstream.model()), store=store_path), FastAPI()
    outer.mount("/chat", app)

    @outer.middleware("http")
    async def pass_on(request, call_next):
        return await call_next(request)

    async with app.host, serving(outer) as url:
        client = Client(http, f"{url}/chat")
        client.host = app.host
        yield client
    assert [record for record in caplog.get_records("call") if record.levelname == "ERROR"] == []


async def test_a_run_streams_whole(client):
    assert text_of(await client.run("t", "tokens 50 every 1")) == words(50)


async def test_a_client_that_leaves_a_silent_stream_is_noticed(client):
    async with client.open("suggest", "t", "stall after 1") as reader:
        await reader.until("TEXT_MESSAGE_CONTENT")
        assert len(client.host.runs()) == 1
    await until(lambda: not client.host.runs())
