"""Compares the store's rows with what clients were shown and with what tools did."""

import json
from collections import Counter, defaultdict

import msgspec

from bench.faults.rig import Rig
from bench.faults.traffic import Seen
from runcast import events as ev
from runcast.host.records import Entry, decode_events
from runcast.host.store import resolve_store
from runcast.messages import AssistantMessage
from tests.support.upstream import words


async def query(rig: Rig, *statements: str) -> list:
    async def read(tx):
        return [await tx.rows(statement) for statement in statements]

    store = resolve_store(rig.store)
    await store.open()
    try:
        return await store.read(read)
    finally:
        await store.close()


async def audit(rig: Rig, shown: dict[str, Seen]) -> Counter[str]:
    """Returns how many runs ended in each way, and how many `tokens` and `tools` were checked."""
    runs, segments, history = await query(
        rig,
        "SELECT key, id, worker FROM runcast_runs",
        "SELECT run, first_seq, data FROM runcast_events ORDER BY run, last_seq",
        "SELECT entry FROM runcast_history",
    )
    logs: dict[int, list[ev.Event]] = defaultdict(list)
    for key, first, data in segments:
        rig.expect(first == len(logs[key]) + 1, f"Run {key} has a gap or an overlap at {first}.")
        logs[key] += decode_events(data)
    entries = [msgspec.json.decode(entry, type=Entry) for (entry,) in history]
    ends = [entry for entry in entries if entry.outcome]
    rig.expect(len(ends) == len(runs), f"{len(runs)} runs have {len(ends)} ends in the history.")
    rig.expect({run for _, run, _ in runs} == set(shown), "The runs stored are not those posted.")
    saved = {m.id: m for entry in ends for m in entry.messages if isinstance(m, AssistantMessage)}
    figures: Counter[str] = Counter()
    for key, run, worker in runs:
        rig.expect(worker is None, f"Run {run} still holds its thread.")
        figures[_audit_run(rig, run, logs[key], shown[run], saved)] += 1
        figures["tokens"] += sum(type(event) is ev.TextDelta for event in logs[key])
    figures["tools"] = _audit_tools(rig, [event for log in logs.values() for event in log])
    return figures


def _audit_run(
    rig: Rig, run: str, log: list[ev.Event], seen: Seen, saved: dict[str, AssistantMessage]
) -> str:
    ends = [event for event in log if isinstance(event, ev.RunEnded)]
    if not rig.expect(len(ends) == 1 and ends[0] is log[-1], f"Run {run} does not end just once."):
        return "broken"
    deltas = [event for event in log if isinstance(event, ev.TextDelta)]
    text, status = "".join(delta.text for delta in deltas), ends[0].outcome.status
    rig.expect(text == seen.text, f"Run {run} stored other text than it showed.")
    if text.startswith("w0 "):
        rig.expect(text == words(len(text.split())), f"Run {run} doubled or skipped a token.")
        message = saved.get(deltas[0].message_id)
        rig.expect(message and message.text == text, f"Run {run} saved other text than it showed.")
        whole = any(isinstance(event, ev.TurnEnded) and event.finish_reason for event in log)
        rig.expect(message and message.partial != whole, f"Run {run} is wrongly marked partial.")
    rig.expect(status in ("completed", "paused", "lost"), f"Run {run} ended as {status}.")
    told_lost = seen.ended and seen.events[-1].get("code") == "run_lost"
    rig.expect(told_lost == (status == "lost"), f"Run {run} stored another end than it showed.")
    return status


def _audit_tools(rig: Rig, events: list[ev.Event]) -> int:
    ledger = rig.folder / "ledger"
    done = Counter(ledger.read_text().split() if ledger.exists() else ())
    intents = {json.loads(e.call.arguments)["order"] for e in events if type(e) is ev.ToolStarted}
    for order, times in done.items():
        rig.expect(times == 1, f"The tool of run {order} ran {times} times.")
        rig.expect(order in intents, f"The tool of run {order} ran with no stored intent.")
    return len(done)


def summary(figures: Counter[str]) -> str:
    runs = figures["completed"] + figures["paused"] + figures["lost"]
    return (
        f"{runs:,} runs ({figures['lost']:,} ended as lost), "
        f"{figures['tokens']:,} tokens, {figures['tools']:,} tool calls"
    )
