"""What the host and its store say to each other."""

import re
from itertools import chain
from typing import Any

import msgspec
from msgspec import Struct

from runcast import events as ev
from runcast.errors import InvalidRequest
from runcast.messages import Message

MAX_ID_LENGTH = 256
MAX_NESTING = 100
TOO_DEEP = f"JSON is nested more than {MAX_NESTING} levels deep."
UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")

_decode_events = msgspec.json.Decoder(list[ev.Event]).decode


def decode_events(data: bytes | msgspec.Raw) -> list[ev.Event]:
    """An event that this release cannot read keeps its number, so the others stay readable."""
    try:
        return _decode_events(data)
    except msgspec.ValidationError:
        return [*map(_decode_event, msgspec.json.decode(data, type=list[msgspec.Raw]))]


def _decode_event(data: msgspec.Raw) -> ev.Event:
    try:
        return _decode_events(b"[%b]" % bytes(data))[0]
    except msgspec.ValidationError:
        return ev.Custom("unreadable", None)


def check_id(what: str, value: str) -> None:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_LENGTH:
        raise InvalidRequest(f"{what} must be a string of 1 to {MAX_ID_LENGTH} characters.")
    if UNPRINTABLE.search(value):
        raise InvalidRequest(f"{what} must hold no control characters or lone surrogates.")


def check_nesting(*values: object) -> None:
    level: list[Any] = [*values]
    for _ in range(MAX_NESTING + 1):
        level = [value for value in level if isinstance(value, (dict, list))]
        if not level:
            return
        level = [*chain.from_iterable(v.values() if isinstance(v, dict) else v for v in level)]
    raise InvalidRequest(TOO_DEEP)


class ThreadKey(Struct, frozen=True):
    owner: str
    """Empty when there are no users."""
    id: str

    @classmethod
    def of(cls, thread_id: str, user: str | None) -> "ThreadKey":
        check_id("The thread id", thread_id)
        if user is not None:
            check_id("The user's name", user)
        return cls(user or "", thread_id)


class ThreadInfo(Struct):
    id: str
    agent_id: str
    name: str | None
    archived: bool
    created_at: int
    updated_at: int
    """Like `created_at`, milliseconds since the epoch. Starting a run moves it."""


class RunRef(Struct, frozen=True):
    """Names a run."""

    key: int
    """The store's number for it, never reused. Zero for a run that is not stored."""
    id: str
    thread: ThreadKey
    agent_id: str
    worker: str | None
    """Its owner, or None if it had ended when this was read."""

    @property
    def live(self) -> bool:
        return self.worker is not None


class Entry(Struct, omit_defaults=True):
    """One addition to a thread: a run's input or its output. Entries are never changed."""

    messages: list[Message] = []
    keep: int | None = None
    """For an edit or a regeneration: how many of the earlier messages stay visible."""
    outcome: ev.Outcome | None = None
    sent: dict[str, str] = {}
    """By message id, a digest of what the client sent, where an input transform changed it."""


class Segment(Struct):
    """Events `first` to `last` of a run, as a JSON array. A run's events count from 1."""

    run: int
    first: int
    last: int
    data: bytes


class Ending(Struct):
    run: int
    entry: bytes
    state: bytes | None

    @classmethod
    def of(cls, run: int, ended: ev.RunEnded, state: Any, state_changed: bool) -> "Ending":
        entry = msgspec.json.encode(Entry(ended.messages, outcome=ended.outcome))
        return cls(run, entry, msgspec.json.encode(state) if state_changed else None)


class Batch(Struct):
    """All that one worker commits at a time."""

    worker: str
    number: int
    lease_ms: int
    journal: bytes | None
    """`[[run, after, events], ...]`: one row for all runs, which is what makes a token cheap."""
    segments: list[Segment]
    endings: list[Ending]
    clears_journal: bool
    """True if the segments now hold all that this worker's journal did."""


class Cursor(Struct):
    """How far a follower has read a run that another worker owns."""

    run: RunRef
    sealed: int = 0
    journal: int = 0


class Progress(Struct):
    """What lies past some cursors, read in one snapshot."""

    segments: list[Segment]
    journal: list[tuple[str, int, bytes]]
    """Worker, batch number and row."""
    existing: set[int]
    """The runs that have not been deleted."""


SEGMENT_EVENTS = 512


def to_segments(run: int, after: int, events: list[ev.Event]) -> list[Segment]:
    segments = []
    for start in range(0, len(events), SEGMENT_EVENTS):
        part, first = events[start : start + SEGMENT_EVENTS], after + start + 1
        segments.append(Segment(run, first, first + len(part) - 1, msgspec.json.encode(part)))
    return segments
