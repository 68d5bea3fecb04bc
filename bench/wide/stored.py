"""Cases that read the store: a long thread, the replay of a long run, and many threads."""

import contextlib
import json
import sqlite3
from functools import partial

from bench.load import message, run_input
from bench.wide.case import Action, Case, expect
from bench.wide.client import Client, joined, new_thread, of_type
from bench.wide.inputs import answer, seen
from bench.wide.texts import words

_REPLY = "".join(words(100))
_PAGE = 100


def _turn(client: Client, thread: str, messages: list[dict], whole: bool = False) -> None:
    messages.append(message("user", "words 100"))
    events = client.agui(run_input(thread, messages if whole else messages[-1:]))
    expect("the answer", joined(events), _REPLY)
    [started] = of_type(events, "TEXT_MESSAGE_START")
    messages.append({"id": started["messageId"], "role": "assistant", "content": _REPLY})


def _grown(client: Client, count: int) -> tuple[str, list[dict]]:
    """One thread, grown turn by turn to at least `count` messages."""
    thread, messages = client.made.setdefault("thread", (new_thread(), []))
    while len(messages) < count:
        _turn(client, thread, messages)
    return thread, messages


def next_turn(client: Client, count: int, whole: bool = False) -> Action:
    return partial(_turn, client, *_grown(client, count), whole)


def connect(client: Client, count: int) -> Action:
    thread, messages = _grown(client, count)

    def action() -> None:
        events = client.agui(run_input(thread, []), action="connect")
        given = [m for event in events for m in event.get("input", event).get("messages", ())]
        expect("the messages", given, messages)

    return action


def imported(client: Client, count: int) -> Action:
    messages = [message(("user", "assistant")[n % 2], _REPLY) for n in range(count)]

    def action() -> None:
        payload = run_input(new_thread(), [*messages, message("user", "describe")])
        expect("messages", seen(client.agui(payload, "unbounded"), "messages"), count + 1)

    return action


def replay(client: Client, count: int) -> Action:
    """Posting a run's id again attaches to it. The same message ids show that it did."""
    payload = run_input(new_thread(), [message("user", f"words {count}")])
    first = client.agui(payload)
    expect("the answer", joined(first), "".join(words(count)))
    return lambda: expect("the replay", client.agui(payload), first)


def _copy(db: sqlite3.Connection, table: str, where: str, **changes: str) -> None:
    """Copy rows once for each `n` of the table `copies`."""
    names = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
    values = ({name: name for name in names} | {"key": "NULL"} | changes).values()
    db.execute(f"INSERT INTO {table} SELECT {', '.join(values)} FROM {table}, copies WHERE {where}")


def _fill(client: Client, count: int) -> None:
    """Copy one real thread in SQL: that many real runs would take minutes."""
    if not client.made:
        client.ask("words 100", thread="original")
    with contextlib.closing(sqlite3.connect(client.store, timeout=30)) as db, db:
        [(have, last)] = db.execute("SELECT COUNT(*), MAX(key) FROM runcast_threads")
        [(original,)] = db.execute("SELECT key FROM runcast_threads WHERE id = 'original'")
        db.execute("CREATE TEMP TABLE copies (n INTEGER PRIMARY KEY)")
        db.executemany(
            "INSERT INTO copies VALUES (?)", zip(range(last + 1, last + 1 + count - have))
        )
        older = {"key": "n", "id": "hex(randomblob(16))", "updated_at": "updated_at - n"}
        _copy(db, "runcast_threads", f"key = {original}", **older)
        for table in ("runcast_history", "runcast_runs"):
            _copy(db, table, f"thread = {original}", thread="n")
    client.made["threads"] = count


def first_page(client: Client, count: int) -> Action:
    _fill(client, count)

    def action() -> None:
        page = json.loads(client.send("/agui/threads?agentId=default"))["threads"]
        expect("the page's size", len({thread["id"] for thread in page}), _PAGE)
        times = [thread["updatedAt"] for thread in page]
        expect("the order", times, sorted(times, reverse=True))

    return action


def run_among_threads(client: Client, count: int) -> Action:
    _fill(client, count)
    return answer(client, 5)


_MESSAGES, _RUN, _THREADS = (200, 2_000), (10_000, 100_000), (1_000, 100_000)
LONG_THREAD = [
    Case("Long thread: /connect", "message", _MESSAGES, connect),
    Case("Long thread: a turn that sends one message", "turn", _MESSAGES, next_turn, flat=True),
    Case(
        "Long thread: a turn that sends all", "message", _MESSAGES, partial(next_turn, whole=True)
    ),
    Case("Long thread: new, and with no window", "message", _MESSAGES, imported),
]
FROM_CACHE = [Case("Replay from the cache", "token", _RUN, replay)]
FROM_STORE = [Case("Replay from the store", "token", _RUN, replay)]
MANY_THREADS = [
    Case("Many threads: the first page of /threads", "page", _THREADS, first_page, flat=True),
    Case("Many threads: a short run", "run", _THREADS, run_among_threads, flat=True),
]
