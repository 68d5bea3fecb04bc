"""Reads runs that this worker does not own: to serve their subscribers, or to finish them."""

import logging

import msgspec

from runcast import events as ev
from runcast.agent.transcript import Transcript
from runcast.errors import ReplayUnavailable
from runcast.host.log import Log
from runcast.host.records import Cursor, Ending, RunRef, decode_events, to_segments
from runcast.host.store import Store, runs

logger = logging.getLogger("runcast")

_decode_journal = msgspec.json.Decoder(list[tuple[int, int, msgspec.Raw]]).decode


async def catch_up(store: Store, logs: list[Log]) -> None:
    """Bring all the logs up to date with one read."""
    cursors = [Cursor(log.run, log.sealed, log.journal_read) for log in logs]
    progress = await store.read(runs.follow, cursors)
    by_run = {log.run.key: log for log in logs}
    for log in logs:
        log.forget_sealed()
        if log.run.key not in progress.existing:
            log.break_off(ReplayUnavailable("The thread was deleted."))
    for segment in progress.segments:
        log = by_run[segment.run]
        log.seal(segment)
        if segment.last > log.committed:
            log.extend(segment.first - 1, decode_events(segment.data))
    newest: dict[str | None, int] = {}
    for worker, number, row in progress.journal:
        newest[worker] = number
        for run, after, events in _decode_journal(row):
            # Rows before this point in the log were read before, or are in its segments.
            if run in by_run and by_run[run].committed == after:
                by_run[run].extend(after, decode_events(events))
    for log in logs:
        log.journal_read = newest.get(log.run.worker, log.journal_read)


async def finish_lost(store: Store, lost: list[RunRef], now: int) -> dict[RunRef, ev.RunEnded]:
    """End runs whose owners are fenced off, keeping all they committed.

    Returns those that no other worker ended first.
    """
    logs = [Log(run, store, cache_bytes=0) for run in lost]
    await catch_up(store, logs)
    states = await store.read(runs.starting_states, [run.key for run in lost])
    ends, segments, endings = {}, [], []
    for log in logs:
        key = log.run.key
        if log.ended or log.broken or key not in states:
            continue
        transcript = Transcript(msgspec.json.decode(states[key] or b"null"))
        closing, ended = _close(transcript, log.recent, now)
        segments += to_segments(key, log.sealed, [*log.recent[log.sealed :], *closing, ended])
        endings.append(Ending.of(key, ended, transcript.state, transcript.state_changed))
        ends[log.run] = ended
    live = await store.write(runs.end_lost, segments, endings) if endings else ()
    return {run: ended for run, ended in ends.items() if run.key in live}


def _close(
    transcript: Transcript, events: list[ev.Event], now: int
) -> tuple[list[ev.Event], ev.RunEnded]:
    for event in events:
        try:
            transcript.add((event,), event.at)
        except Exception:  # Giving up here would leave the thread busy for ever.
            logger.exception("An event of a lost run does not fit those before it")
    failure = ev.Failure("run_lost", "The server lost this run before it ended.", retryable=True)
    duration = events[-1].at - events[0].at
    return transcript.close(ev.Outcome("lost", error=failure, duration_ms=duration), now)
