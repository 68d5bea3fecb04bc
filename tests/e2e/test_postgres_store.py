"""The stores' suite on a real PostgreSQL, and what is particular to a database server."""

import asyncio
import itertools

import asyncpg
import pytest

from runcast import Agent, Host, ScriptedModel
from runcast import events as ev
from runcast.errors import ConfigError, StoreError
from runcast.host.store.postgres import PostgresStore
from runcast.testing import CHECKS, check_store
from tests.support.postgres import postgres_cluster
from tests.support.servers import free_port, until


@pytest.fixture(scope="module")
def postgres():
    with postgres_cluster(deadlock_timeout="50ms") as cluster:
        yield cluster


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
async def database(url):
    connection = await asyncpg.connect(url)
    yield connection
    connection.terminate()


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
async def test_the_suite(check, url):
    async with asyncio.timeout(60):
        await check(lambda: PostgresStore(url))


async def test_the_whole_suite_runs_on_one_database(url):
    await check_store(lambda: PostgresStore(url))


async def test_workers_that_start_together_migrate_once(url, database):
    stores = [PostgresStore(url) for _ in range(12)]
    await asyncio.gather(*(store.open() for store in stores))
    await asyncio.gather(*(store.close() for store in stores))
    assert await database.fetchval("SELECT array_agg(version) FROM runcast_schema") == [1]


async def test_a_newer_database_is_refused_and_no_connection_is_kept(url, database):
    await database.execute("CREATE TABLE runcast_schema AS SELECT 99 AS version")
    with pytest.raises(ConfigError, match="format 99"):
        await PostgresStore(url).open()
    assert await database.fetchval("SELECT count(*) FROM pg_tables WHERE schemaname='public'") == 1

    async def alone():
        sessions = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        return await database.fetchval(sessions) == 1

    await until(alone)


async def test_a_server_that_is_away_is_named_without_the_password():
    store = PostgresStore(f"postgresql://me:secret@127.0.0.1:{free_port()}/db?password=secret")
    with pytest.raises(StoreError, match="Cannot connect") as raised:
        await store.open()
    assert "secret" not in f"{store} {raised.value}"


async def test_the_loser_of_a_deadlock_is_run_again(url, database):
    await database.execute("CREATE TABLE pair AS SELECT generate_series(0, 1) AS id, 0 AS n")
    holding = set()

    async def add_to_both(tx, first):
        await tx.rows("UPDATE pair SET n = n + 1 WHERE id = ?", first)
        holding.add(first)
        await until(lambda: len(holding) == 2)
        await tx.rows("UPDATE pair SET n = n + 1 WHERE id = ?", 1 - first)

    async with Host(Agent(ScriptedModel()), store=url) as host:
        await asyncio.gather(*(host.store.write(add_to_both, first) for first in (0, 1)))
    assert await database.fetchval("SELECT array_agg(n) FROM pair") == [2, 2]


async def test_runs_go_on_while_requests_hold_every_pooled_connection(url):
    released, held = asyncio.Event(), []

    async def hold(tx):
        held.append(tx)
        await released.wait()

    async def answer(request):
        await until(lambda: len(held) == 2)
        return "still here"

    async with Host(Agent(ScriptedModel(answer)), store=PostgresStore(url, 3)) as host:
        running = asyncio.create_task(host.run("Hi"))
        await until(host.runs)
        holders = [asyncio.create_task(host.store.read(hold)) for _ in range(4)]
        assert (await running).text == "still here"
        assert not any(holder.done() for holder in holders)
        released.set()
        await asyncio.gather(*holders)


@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_a_run_and_its_follower_ride_out_a_restart(postgres, url, mode):
    restarted = asyncio.Event()

    async def events():
        yield ev.TextStarted("m")
        for number in itertools.takewhile(lambda _: not restarted.is_set(), itertools.count()):
            yield ev.TextDelta("m", f"{number} ")
            await asyncio.sleep(0.01)

    agent = Agent(ScriptedModel())
    async with Host(agent, store=url, lease=60) as one, Host(agent, store=url, lease=60) as other:
        publishing = asyncio.create_task(one.publish("t", events()))
        follower = await other.subscribe(await until(lambda: other.find_run("t")))
        await asyncio.to_thread(postgres.restart, mode)
        restarted.set()
        text = ""
        while not follower.ended:
            text += "".join(map(ev.text_of, await follower.read()))
        result = await publishing
    assert (result.status, result.text) == ("completed", text)
    assert text.split() == [str(number) for number in range(len(text.split()))] != []
