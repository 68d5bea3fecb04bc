"""Faults at chosen moments, injected round a real SQLite store."""

import asyncio
import contextlib
import sqlite3
import time

import pytest

from runcast import Agent, Host, RunInput, ScriptedModel
from runcast import events as ev
from runcast.errors import Overloaded, StoreError, ThreadBusy
from runcast.host.store import SQLiteStore, runs, sqlite, threads
from runcast.messages import UserMessage
from runcast.models import call
from tests.support.servers import until

LEASE = 2


class Faulty(SQLiteStore):
    """`before[work]` and `after[work]` are awaited round the next write of `work`."""

    def __init__(self, path):
        super().__init__(path)
        self.before, self.after = {}, {}

    async def write(self, work, *args):
        if hook := self.before.pop(work, None):
            await hook()
        result = await super().write(work, *args)
        if hook := self.after.pop(work, None):
            await hook()
        return result


def raising(error):
    async def hook():
        raise error

    return hook


class Puppet:
    """A run that has said "seen", and that the test then drives through `run`."""

    async def drive(self, run):
        self.run, self.done = run, asyncio.Event()
        run.emit(ev.TextStarted("m"), ev.TextDelta("m", "seen"))
        await self.done.wait()
        return ev.Outcome("completed")

    async def start(self, host, thread="t"):
        input = RunInput(thread_id=thread, messages=[UserMessage("Hi")], source=self)
        self.subscription, self.events = await host.start(input), []
        while "seen" not in map(ev.text_of, self.events):
            self.events += await self.subscription.read()
        return self

    async def end(self):
        self.events += await rest(self.subscription)
        return self.events[-1]


async def rest(subscription):
    events = []
    while not subscription.ended:
        events += await subscription.read()
    return events


async def accepted(host, thread="t"):
    with contextlib.suppress(StoreError, ThreadBusy):
        return (await host.run("Again", thread_id=thread)).status == "completed"


@pytest.fixture
async def make_host(store_path):
    async with contextlib.AsyncExitStack() as stack:

        async def make(agent=None, **options):
            agent = agent or Agent(ScriptedModel("Hello", repeat=True))
            options = {"lease": LEASE, "shutdown_grace": 0, **options}
            return await stack.enter_async_context(Host(agent, store=Faulty(store_path), **options))

        yield make


@pytest.fixture
def locked(store_path, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)

    @contextlib.asynccontextmanager
    async def lock():
        database = sqlite3.connect(store_path, isolation_level=None, check_same_thread=False)
        with contextlib.closing(database):
            await asyncio.to_thread(database.execute, "BEGIN IMMEDIATE")
            yield

    return lock


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_cancelled_start_leaves_its_thread_free_at_once(make_host, moment):
    async def cancel():
        starting.cancel()
        await asyncio.sleep(0.01)

    host = await make_host(lease=600)
    getattr(host.store, moment)[threads.start_run] = cancel
    starting = asyncio.create_task(host.start(RunInput(thread_id="t", source=Puppet())))
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert await accepted(host)


async def test_a_start_whose_answer_is_lost_frees_even_a_thread_under_siege(make_host):
    host = await make_host()
    host.store.after[threads.start_run] = raising(StoreError("No answer."))
    with pytest.raises(StoreError):
        await host.start(RunInput(thread_id="t", messages=[UserMessage("Hi")]))

    async def besiege():
        while not await accepted(host):
            pass

    await asyncio.wait_for(asyncio.gather(*(besiege() for _ in range(5))), 30)
    assert next(iter((await host.threads.get("t")).outcomes.values())).status == "lost"


async def test_a_commit_whose_answer_is_lost_is_not_doubled(make_host):
    host, other = await make_host(lease=30), await make_host(lease=30)
    puppet = await Puppet().start(host)
    host.store.after[runs.append] = raising(StoreError("No answer."))
    puppet.run.emit(ev.TextDelta("m", " once"))
    puppet.done.set()
    assert (await puppet.end()).answer == "seen once"
    assert not host.store.after
    assert await rest(await other.subscribe(puppet.subscription.ref)) == puppet.events


async def test_nothing_is_shown_and_no_tool_runs_before_its_commit(make_host):
    ran, held, release = [], asyncio.Event(), asyncio.Event()

    async def pay():
        ran.append(True)

    async def hold():
        held.set()
        await release.wait()

    host = await make_host(Agent(ScriptedModel(call("pay"), "Paid"), tools=[pay]), lease=60)
    await (await host.open()).writer.checkpoint()
    subscription = await host.start(RunInput(messages=[UserMessage("Pay")]))
    host.store.before[runs.append] = hold
    await subscription.read()
    reading = asyncio.create_task(subscription.read())
    await until(lambda: held.is_set() and subscription.run.transcript._running)
    await asyncio.sleep(0.05)
    assert not ran and not reading.done()
    release.set()
    await reading
    assert (await rest(subscription))[-1].answer == "Paid" and ran == [True]


async def test_an_unstorable_event_loses_its_own_run_and_no_other(make_host):
    host = await make_host(lease=5)
    bad, good = await Puppet().start(host), await Puppet().start(host, "other")
    good.run.emit(ev.TextDelta("m", " and well"))
    bad.run.emit(ev.Custom("changed later", value := {}))
    value["now"] = object()
    ended = await bad.end()
    assert (ended.outcome.status, ended.answer) == ("lost", "seen")
    good.done.set()
    assert (await good.end()).answer == "seen and well"
    assert await accepted(host)


async def test_the_writer_outlives_an_unexpected_exception(make_host, caplog):
    host = await make_host()
    puppet = await Puppet().start(host)
    host.store.before[runs.append] = raising(RuntimeError("secret"))
    failure = (await puppet.end()).outcome.error
    assert failure.code == "store_unavailable" and "secret" not in failure.message
    assert "secret" in caplog.text
    await until(lambda: accepted(host))
    assert (await host.threads.get("t")).messages[1].text == "seen"


async def test_a_lone_worker_that_is_frozen_in_mid_commit_keeps_its_runs(make_host):
    async def freeze():
        time.sleep(LEASE)
        await asyncio.sleep(0.01)

    host = await make_host()
    puppet = await Puppet().start(host)
    host.store.before[runs.append] = freeze
    puppet.done.set()
    assert (await puppet.end()).outcome.status == "completed"


async def test_a_short_lock_only_stalls(make_host, locked):
    host = await make_host(lease=30)
    puppet = await Puppet().start(host)
    async with locked():
        puppet.done.set()
        with pytest.raises(StoreError, match="locked"):
            await host.run("Hi")
        assert host.runs()
    assert (await puppet.end()).outcome.status == "completed"


async def test_a_long_lock_fails_owner_and_follower_and_then_all_recovers(make_host, locked):
    host, other = await make_host(), await make_host()
    puppet = await Puppet().start(host)
    follower = await other.subscribe(puppet.subscription.ref)
    async with locked():
        assert (await puppet.end()).outcome.error.code == "store_unavailable"
        assert (await rest(follower))[-1].outcome.error.code == "store_unavailable"
        late = await other.subscribe(puppet.subscription.ref)
        assert (await rest(late))[-1].outcome.error.code == "store_unavailable"
        assert puppet.run.task.cancelled()
        with pytest.raises(StoreError):
            await host.run("Hi")
    await until(lambda: accepted(host))
    await until(lambda: accepted(other))
    ended = (await rest(await other.subscribe(puppet.subscription.ref)))[-1]
    assert (ended.outcome.status, ended.answer, ended.messages[0].partial) == ("lost", "seen", True)


async def test_a_follower_is_told_when_a_lost_runs_end_cannot_be_stored(make_host):
    host = await make_host()
    puppet = await Puppet().start(host)
    host.store.before[runs.end_lost] = raising(StoreError("The store is full."))
    await host.store.write(runs.give_up_lease, puppet.subscription.ref.worker)
    assert (await puppet.end()).outcome.error.message == "The store is full."
    await until(lambda: accepted(host))


async def test_closing_during_an_outage_ends_every_subscription(make_host, locked):
    host = await make_host()
    puppet = await Puppet().start(host)
    async with locked():
        await host.close()
        assert (await puppet.end()).outcome.status == "failed"


async def test_a_dead_workers_many_runs_all_end_once(make_host):
    ends = []
    hosts = [await make_host(lease=5, on_run_end=ends.append) for _ in range(3)]
    puppets = await asyncio.gather(*(Puppet().start(hosts[0], f"t{n}") for n in range(450)))
    await hosts[1].store.write(runs.give_up_lease, puppets[0].subscription.ref.worker)
    for puppet in puppets:
        ended = await puppet.end()
        assert (ended.outcome.status, ended.answer) == ("lost", "seen")
    await until(lambda: len(ends) >= 450)
    assert sorted(end.run.thread.id for end in ends) == sorted(f"t{n}" for n in range(450))


async def test_readers_who_give_up_on_a_silent_run_do_not_pile_up(make_host):
    host = await make_host()
    puppet, worker = await Puppet().start(host), await host.open()
    for _ in range(20):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(puppet.subscription.read(), 0.001)
        await worker.wait_for_end(puppet.subscription.ref, 0.001)
    assert len(worker.owned[puppet.subscription.ref.key].log.waiters) == 1


async def test_closing_while_opening_strands_nobody(store_path):
    host = Host(Agent(ScriptedModel("Hello")), store=store_path)
    opening = asyncio.create_task(host.open())
    await asyncio.sleep(0)
    await host.close()
    with pytest.raises(Overloaded):
        await asyncio.wait_for(opening, 30)
    async with host:
        assert await accepted(host)


async def test_a_drain_holds_for_a_host_not_yet_open_until_it_resumes(store_path):
    host = Host(Agent(ScriptedModel("Hello")), store=store_path)
    await host.drain()
    async with host:
        with pytest.raises(Overloaded, match="shutting down"):
            await host.run("Hi")
        host.resume()
        assert await accepted(host)


async def test_a_drained_worker_follows_no_more(make_host):
    host, other = await make_host(), await make_host()
    ref = (await Puppet().start(host)).subscription.ref
    follower = await other.subscribe(ref)
    await other.drain()
    assert (await rest(follower))[-1].outcome.error.code == "overloaded"
    with pytest.raises(Overloaded):
        await other.subscribe(ref)


async def test_a_closed_host_leaves_no_task(make_host):
    before, host = asyncio.all_tasks(), await make_host()
    puppet = await Puppet().start(host)
    await host.close()
    assert (await puppet.end()).outcome.reason == "shutdown"
    assert asyncio.all_tasks() == before
