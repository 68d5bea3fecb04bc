"""Reads runs that this worker does not own: to serve their subscribers, or to finish them."""

import msgspec

from runcast import events as ev
from runcast.agent.transcript import Transcript
from runcast.errors import ReplayUnavailable
from runcast.host.log import Log
from runcast.host.records import Cursor, Ending, RunRef, decode_events, to_segments
from runcast.host.store import Store, runs, threads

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


async def finish_lost(store: Store, run: RunRef, now: int) -> ev.RunEnded | None:
    """End a run whose owner is fenced off, keeping all it committed. None if another did first."""
    log = Log(run, store, cache_bytes=0)
    await catch_up(store, [log])
    thread = await store.read(threads.load, run.thread)
    if log.ended or log.broken or thread is None:
        return None
    transcript = Transcript(thread.state)
    for event in log.recent:
        transcript.add((event,), event.at)
    failure = ev.Failure("run_lost", "The server lost this run before it ended.", retryable=True)
    duration = log.recent[-1].at - log.recent[0].at
    closing, ended = transcript.close(ev.Outcome("lost", error=failure, duration_ms=duration), now)
    segments = to_segments(run.key, log.sealed, [*log.recent[log.sealed :], *closing, ended])
    ending = Ending.of(run.key, ended, transcript.state, transcript.state_changed)
    return ended if await store.write(runs.end_lost, segments, ending) else None
