"""An application's mistake fails its own call, and leaves the thread whole."""

import sqlite3

import pytest
from msgspec import ValidationError

from runcast import Agent, Context, Host, RuncastError, ScriptedModel, events
from runcast.models import call


@pytest.mark.parametrize(("content", "id"), [([1], None), ({}, 42)])
async def test_an_activity_of_the_wrong_type_fails_only_its_tool(content, id, store_path):
    def show(context: Context) -> None:
        context.activity("card", content, id)

    agent = Agent(ScriptedModel(call("show"), "Done."), tools=[show])
    async with Host(agent, store=store_path) as host:
        result = await host.run("go", thread_id="t")
        assert (result.steps[0].status, result.text) == ("error", "Done.")
        assert (await host.threads.get("t")).messages == result.messages


async def test_publishing_an_event_of_the_wrong_type_stores_none_of_it(store_path):
    async with Host(Agent(ScriptedModel("Hello")), store=store_path) as host:
        with pytest.raises(ValidationError):
            await host.publish("t", [events.Activity(42, "card", {})])
        assert len((await host.run("hi", thread_id="t")).messages) == 2


async def test_a_source_that_returns_no_outcome_fails(store_path):
    class Forgetful:
        async def drive(self, run):
            pass

    async with Host(Forgetful(), store=store_path) as host:
        with pytest.raises(TypeError, match="must return an Outcome"):
            await host.run("hi", thread_id="t")
        assert not (await host.find_run("t")).live


async def test_a_run_that_cannot_be_closed_still_ends(store_path):
    class Careless:
        async def drive(self, run):
            run.emit(events.Activity("a", "card", [1]))
            return events.Outcome("completed")

    async with Host(Careless(), store=store_path) as host:
        with pytest.raises(RuncastError, match="unexpectedly"):
            await host.run("hi", thread_id="t")
        assert (await host.threads.get("t")).outcomes[1].status == "failed"


async def test_an_event_from_a_newer_release_does_not_hide_the_others(store_path):
    agent = Agent(ScriptedModel("one two"))
    async with Host(agent, store=store_path, replay_cache_threads=0) as host:
        await host.run("hi", thread_id="t")
        database = sqlite3.connect(store_path, isolation_level=None)
        database.execute(
            """UPDATE runcast_events SET data = CAST(replace(data, '"turn"', '"novel"') AS BLOB)"""
        )
        database.close()
        reader, read = await host.subscribe(await host.find_run("t")), []
        while not reader.ended:
            read += await reader.read()
        reader.release()
    assert read[1].name == "unreadable"
    assert "".join(map(events.text_of, read)) == "one two"
