"""The behaviour that every store must have, as checks that need no test framework.

    await check_store(lambda: MyStore("my://scratch-database"))

Each call of the factory gives a new, unopened store on the same database. Use a scratch one: the
checks leave threads behind, and prune all old events.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from runcast import Agent, Host, RunInput, ScriptedModel, tool
from runcast import events as ev
from runcast.agent.run import Run
from runcast.errors import InvalidRequest, ReplayUnavailable, ThreadBusy
from runcast.host.records import Batch
from runcast.host.store import Store, Transaction, runs
from runcast.host.subscription import AnySubscription
from runcast.messages import UserMessage, new_id
from runcast.models import call

__all__ = ["CHECKS", "StoreFactory", "check_store"]

StoreFactory = Callable[[], Store]
Check = Callable[[StoreFactory], Awaitable[None]]

CHECKS: list[Check] = []
"""Each raises `AssertionError` if the store misbehaves. Parametrize a test over them."""


async def check_store(factory: StoreFactory) -> None:
    """Run all the checks, and raise at the first that fails."""
    for check in CHECKS:
        async with asyncio.timeout(60):
            await check(factory)


def _check(check: Check) -> Check:
    CHECKS.append(check)
    return check


def _same(found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"Expected {wanted!r:.300}, found {found!r:.300}.")


async def _refused(kind: type[Exception], attempt: Awaitable[object]) -> None:
    with contextlib.suppress(kind):
        await attempt
        raise AssertionError(f"Expected {kind.__name__}.")


def _echo(request: Any) -> str:
    return str(request.messages[-1].text)


@contextlib.asynccontextmanager
async def _two_hosts(
    factory: StoreFactory, agent: Agent | None = None, **options: Any
) -> AsyncIterator[tuple[Host, Host]]:
    agent = agent or Agent(ScriptedModel(_echo, repeat=True))
    one, other = (Host(agent, store=factory(), shutdown_grace=0, **options) for _ in range(2))
    try:
        await asyncio.gather(one.open(), other.open())
        yield one, other
    finally:
        await asyncio.gather(one.close(), other.close())


class _Speaker:
    """A run that says what it is told to, and ends at None."""

    def __init__(self, thread_id: str | None = None) -> None:
        self.thread_id = thread_id or new_id()
        self.input = RunInput(thread_id=self.thread_id, messages=[UserMessage("Hi")], source=self)
        self._texts: asyncio.Queue[str | None] = asyncio.Queue()
        self.say = self._texts.put_nowait

    async def drive(self, run: Run) -> ev.Outcome:
        run.emit(ev.TextStarted(run.started.message_id))
        while (text := await self._texts.get()) is not None:
            run.emit(ev.TextDelta(run.started.message_id, text))
        run.emit(*run.transcript.end_parts())
        return ev.Outcome("completed")


async def _read(subscription: AnySubscription, until: str | None = None) -> list[ev.Event]:
    events: list[ev.Event] = []
    while not subscription.ended and all(ev.text_of(event) != until for event in events):
        events += await subscription.read()
    return events


async def _outcome(subscription: AnySubscription) -> tuple[str, str | None]:
    last = (await _read(subscription))[-1]
    assert isinstance(last, ev.RunEnded)
    return last.outcome.status, last.outcome.reason


async def _texts(host: Host, thread_id: str, user: str | None = None) -> list[str] | None:
    thread = await host.threads.get(thread_id, user=user)
    return [getattr(message, "text", "") for message in thread.messages] if thread else None


async def _count(tx: Transaction, worker: str) -> int | None:
    rows = await tx.rows("SELECT batch FROM runcast_workers WHERE id = ?", worker)
    return rows[0][0] if rows else None


@_check
async def a_failed_write_leaves_nothing_and_fails_no_other(factory: StoreFactory) -> None:
    async def fail(tx: Transaction, worker: str) -> None:
        await runs.take_lease(tx, worker, 60_000, "")
        raise LookupError

    async with _two_hosts(factory) as (one, other):
        failing, good = new_id(), new_id()
        await asyncio.gather(
            _refused(LookupError, one.store.write(fail, failing)),
            one.store.write(runs.take_lease, good, 60_000, ""),
        )
        _same([await other.store.read(_count, worker) for worker in (failing, good)], [None, 0])


@_check
async def updates_lock_their_rows_and_reads_see_one_moment(factory: StoreFactory) -> None:
    async def add_one(tx: Transaction, worker: str) -> None:
        [(count,)] = await tx.rows(
            "UPDATE runcast_workers SET batch = batch WHERE id = ? RETURNING batch", worker
        )
        await tx.rows("UPDATE runcast_workers SET batch = ? WHERE id = ?", count + 1, worker)

    async def look(tx: Transaction, worker: str) -> None:
        _same(len({await _count(tx, worker) for _ in range(10)}), 1)

    async with _two_hosts(factory) as hosts:
        await hosts[0].store.write(runs.take_lease, worker := new_id(), 60_000, "")
        writes = [host.store.write(add_one, worker) for host in hosts * 20]
        await asyncio.gather(*(host.store.read(look, worker) for host in hosts * 5), *writes)
        _same(await hosts[1].store.read(_count, worker), 40)


@_check
async def a_batch_lands_once_and_never_after_its_lease(factory: StoreFactory) -> None:
    async def journal(tx: Transaction, worker: str) -> list[int]:
        rows = await tx.rows("SELECT batch FROM runcast_journal WHERE worker = ?", worker)
        return [number for (number,) in rows]

    async with _two_hosts(factory) as (one, other):
        await one.store.write(runs.take_lease, worker := new_id(), 60_000, "")
        for _ in range(2):  # The second is the retry of a commit whose answer was lost.
            batch = Batch(worker, 1, 60_000, b"[]", [], [], False)
            _same(await one.store.write(runs.append, batch), True)
        await other.store.write(runs.expire_leases, "")
        _same(await other.store.read(journal, worker), [1])
        await one.store.write(runs.append, Batch(worker, 2, -1000, None, [], [], True))
        await other.store.write(runs.expire_leases, "")
        late = Batch(worker, 3, 60_000, b"[]", [], [], False)
        _same(await one.store.write(runs.append, late), False)
        _same(await other.store.read(journal, worker), [])


@_check
async def threads_outlive_their_host_and_belong_to_their_user(factory: StoreFactory) -> None:
    thread, ann, bob = new_id(), new_id(), new_id()
    async with _two_hosts(factory) as (one, other):
        await one.run("a", thread_id=thread, user=ann, state={"n": 1})
        await other.run("b", thread_id=thread, user=bob)
    async with one:  # The same store, opened again.
        _same((await one.run("c", thread_id=thread, user=ann)).state, {"n": 1})
        _same(await _texts(one, thread, ann), ["a", "a", "c", "c"])
        await one.threads.clear(user=ann)
        _same(
            [await _texts(one, thread, user) for user in (ann, bob, None)], [None, ["b"] * 2, None]
        )


@_check
async def pages_hold_each_thread_once(factory: StoreFactory) -> None:
    async with _two_hosts(factory, clock=lambda: 1.0) as (one, other):
        user = new_id()
        for thread in "abcde":
            await one.run("Hi", thread_id=thread, user=user)
        await other.threads.update("d", user=user, archived=True)
        first, cursor = await other.threads.page(user=user, limit=2)
        second, cursor = await one.threads.page(user=user, limit=2, cursor=cursor)
        _same(([info.id for info in first + second], cursor), (list("ecba"), None))


@_check
async def awkward_text_is_kept_intact_or_refused(factory: StoreFactory) -> None:
    async with _two_hosts(factory) as (one, other):
        user, text = "😀" * 224 + new_id()[:32], "a\0b\r\n'\"\\ ? {now} $1 %s \u2028 😀"
        ids = ["a/b/", "A/B/", "a/b/ ", "é", "e\u0301", "'; -- ? {now} %", "😀" * 256]
        for thread in ids:
            await one.run(text, thread_id=thread, user=user, state={text: text})
        for thread in ids:
            _same(await _texts(other, thread, user), [text, text])
        _same({info.id for info in (await other.threads.page(user=user))[0]}, set(ids))
        for bad in ("a\0b", "a\nb", "\ud800", "x" * 257):
            await _refused(InvalidRequest, one.run("Hi", thread_id=bad))
            await _refused(InvalidRequest, one.run("Hi", user=bad))
            await _refused(InvalidRequest, one.threads.update(ids[0], user=user, name=bad))
        unpaired = RunInput(messages=[UserMessage("\ud800")])
        await _refused(InvalidRequest, one.start(unpaired))
        _same(await _texts(other, unpaired.thread_id), None)


@_check
async def one_of_many_starts_wins_and_its_id_attaches(factory: StoreFactory) -> None:
    async with _two_hosts(factory) as hosts:
        thread = new_id()
        speakers = [_Speaker(thread) for _ in range(20)]
        starts = (hosts[n % 2].start(speaker.input) for n, speaker in enumerate(speakers))
        results = await asyncio.gather(*starts, return_exceptions=True)
        _same(sum(isinstance(result, ThreadBusy) for result in results), 19)
        winner = next(
            s for s, r in zip(speakers, results, strict=True) if type(r) is not ThreadBusy
        )
        again = [RunInput(thread_id=thread, run_id=winner.input.run_id) for _ in hosts]
        attached = [await host.start(input) for host, input in zip(hosts, again, strict=True)]
        winner.say("once")
        winner.say(None)
        _same(await _read(attached[0]), await _read(attached[1]))
        _same(await _texts(hosts[1], thread), ["Hi", "once"])


@_check
async def another_worker_follows_and_resumes_from_any_cursor(factory: StoreFactory) -> None:
    async with _two_hosts(factory, replay_cache_bytes=0) as (one, other):
        speaker, events = _Speaker(), list[ev.Event]()
        own, joined = await one.start(speaker.input), []
        for burst, size in enumerate((1, 3, 700, 1, 40, 2, 300, 1)):
            for number in range(size):
                speaker.say(f"{burst}.{number}")
            events += await _read(own, until=f"{burst}.{size - 1}")
            if burst % 3 == 1:
                await (await one.open()).writer.checkpoint()
            reader = await other.subscribe(own.ref, after := len(events) * burst // 8)
            _same(await _read(reader, until=ev.text_of(events[-1])), events[after:])
            joined.append(reader)
        speaker.say(None)
        events += await _read(own)
        for reader in joined:
            after = reader.position
            _same(await _read(reader), events[after:])
            reader.release()
        for after in (0, 1, 513, len(events) - 1, len(events)):
            _same(await _read(await other.subscribe(own.ref, after)), events[after:])
        await _refused(ReplayUnavailable, other.subscribe(own.ref, len(events) + 1))


@_check
async def another_worker_stops_and_supersedes(factory: StoreFactory) -> None:
    async with _two_hosts(factory, on_busy="supersede") as (one, other):
        older, newer = _Speaker(thread := new_id()), _Speaker(thread)
        first = await one.start(older.input)
        older.say("cut")
        await _read(first, until="cut")
        second = await other.start(newer.input)
        _same(await _outcome(first), ("stopped", "superseded"))
        _same(await one.stop(thread, run_id=older.input.run_id), False)
        _same(await one.stop(thread, reason="enough"), True)
        _same(await _outcome(second), ("stopped", "enough"))
        _same((await _texts(one, thread) or [])[:3], ["Hi", "cut", "Hi"])


@_check
async def a_call_approved_on_both_workers_runs_once(factory: StoreFactory) -> None:
    paid = []

    @tool(approval=True)
    async def pay() -> None:
        """Pay."""
        paid.append(True)

    async with _two_hosts(factory, Agent(ScriptedModel(call("pay"), "Paid"), tools=[pay])) as hosts:
        [waiting] = (await hosts[0].run("Pay", thread_id=(thread := new_id()))).approvals
        await asyncio.gather(
            *(host.run(thread_id=thread, decisions={waiting.id: True}) for host in hosts[::-1] * 3),
            return_exceptions=True,
        )
        _same((paid, (await _texts(hosts[0], thread) or [])[-1]), ([True], "Paid"))


@_check
async def a_watcher_on_another_worker_keeps_a_run_alive(factory: StoreFactory) -> None:
    now = 1000.0
    async with _two_hosts(factory, orphan_timeout=60, clock=lambda: now) as (one, other):
        watched, unwatched = await one.start(_Speaker().input), await one.start(_Speaker().input)
        watcher, marks = await other.subscribe(watched.ref), dict[int, str | None]()
        while not marks:
            await asyncio.sleep(0.02)
            marks = await one.store.read(runs.requests_for, watched.ref.worker or "")
        rounds: list[list[AnySubscription]] = [[watched, unwatched], [watcher]]
        for leaving in rounds:
            for subscription in leaving:
                subscription.release()
            while leaving[-1].ref in one.runs():
                await asyncio.sleep(0.15)
                now += 61
            _same(one.runs(), [] if watcher in leaving else [watched.ref])
        _same(await _outcome(await other.subscribe(watched.ref)), ("stopped", "orphan"))


@_check
async def another_worker_deletes_a_thread_in_mid_run(factory: StoreFactory) -> None:
    async with _two_hosts(factory) as (one, other):
        own = await one.start((speaker := _Speaker()).input)
        both = await asyncio.gather(_outcome(own), other.threads.delete(speaker.thread_id))
        _same([*both], [("stopped", "deleted"), True])
        _same(await _texts(one, speaker.thread_id), None)
        await _refused(ReplayUnavailable, other.subscribe(own.ref))
        again = await one.start(_Speaker(speaker.thread_id).input)
        _same(again.ref.key > own.ref.key, True)


@_check
async def a_run_whose_lease_is_taken_ends_once_as_lost(factory: StoreFactory) -> None:
    async with _two_hosts(factory) as (one, other):
        own = await one.start((speaker := _Speaker()).input)
        speaker.say("seen")
        events = await _read(own, until="seen")
        await other.store.write(runs.give_up_lease, own.ref.worker or "")
        speaker.say("too late")
        events += await _read(own)
        _same(await _read(await other.subscribe(own.ref)), events)
        _same([e.outcome.status for e in events if isinstance(e, ev.RunEnded)], ["lost"])
        await one.run("next", thread_id=speaker.thread_id)
        _same(await _texts(other, speaker.thread_id), ["Hi", "seen", "next", "next"])


@_check
async def old_events_go_while_messages_and_live_runs_stay(factory: StoreFactory) -> None:
    async with _two_hosts(factory, event_retention=0.05) as (one, other):
        live = [await one.start(_Speaker().input) for _ in range(101)]  # More than one sweep's.
        await one.run("old", thread_id=(thread := new_id()))
        old = await other.find_run(thread)
        assert old is not None
        while (await other.store.read(runs.extent, old.key))[0] is not None:
            await asyncio.sleep(0.02)
        await _refused(ReplayUnavailable, other.subscribe(old))
        _same(await _texts(other, thread), ["old", "old"])
        _same(type((await (await other.subscribe(live[0].ref)).read())[0]), ev.RunStarted)
