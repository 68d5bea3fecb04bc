"""Neutral events as the chat API's envelopes. An event makes one at most; `seq` is its number."""

import re
import time
from binascii import hexlify
from typing import Any

import msgspec

from runcast import events as ev
from runcast.errors import InvalidRequest
from runcast.host.records import RunRef
from runcast.server.chat import payloads, shapes
from runcast.server.chat.errors import error_of
from runcast.server.http import iso_time

_json = msgspec.json.encode
_ENVELOPE = b'{"event":"%b","sessionId":%b,"seq":%d,"timestamp":"%b","data":%b}'
_TOKEN = (
    b'{"event":"token","sessionId":%b,"seq":%d,"timestamp":"%b",'
    b'"data":{"content":%b,"accumulatedLength":%d}}'
)
_ID_LINE = b"id: %b-%d\n"
_FRAME = b"event: %b\ndata: %b\n\n"
_TOKEN_FRAME = _ID_LINE + _FRAME % (b"token", _TOKEN)
_CURSOR = re.compile(r"((?:[0-9a-f]{2})+)-([0-9]{1,18})")


def encode(run: RunRef, after: int, events: list[ev.Event]) -> bytes:
    """Server-sent events. The run's id is the client's own text, so a cursor holds it in hex."""
    name, session, frames = hexlify(run.id.encode()), _json(run.thread.id), []
    for seq, event in enumerate(events, after + 1):
        if type(event) is ev.TextDelta:
            at, text = iso_time(event.at).encode(), _json(event.text)
            frames.append(_TOKEN_FRAME % (name, seq, session, seq, at, text, event.length))
        elif told := _translate(run, event):
            if event.at:
                frames.append(_ID_LINE % (name, seq))
            frames.append(_FRAME % (told[0].encode(), _numbered(run, seq, event, *told)))
    return b"".join(frames)


def encode_lines(run: RunRef, after: int, events: list[ev.Event]) -> bytes:
    """One envelope a line, for the WebSocket to send apart."""
    session, lines = _json(run.thread.id), []
    for seq, event in enumerate(events, after + 1):
        if type(event) is ev.TextDelta:
            at, text = iso_time(event.at).encode(), _json(event.text)
            lines.append(_TOKEN % (session, seq, at, text, event.length))
        elif told := _translate(run, event):
            lines.append(_numbered(run, seq, event, *told))
    return b"\n".join(lines)


def _translate(run: RunRef, event: ev.Event) -> tuple[str, shapes.Shape] | None:
    match event:
        case ev.ReasoningDelta(_, text):
            return "thinking", shapes.Thinking(text)
        case ev.TextStarted(_, length) if length:
            return "token", shapes.Token(ev.TURN_SEPARATOR, length)
        case ev.ToolFinished(step):
            return "step", payloads.step_of(step)
        case ev.Activity(_, kind, content) if plan := payloads.plan_of(kind, content):
            return "plan", plan
        case ev.RunEnded(outcome) if outcome.error:
            return "error", error_of(outcome.error)
        case ev.RunEnded():
            return "done", payloads.done_of(run.thread.id, event)
    return None


def _numbered(run: RunRef, seq: int, event: ev.Event, name: str, data: shapes.Shape) -> bytes:
    # An event with no time ends only this connection, and has no number of its own.
    return envelope(name, run.thread.id, seq if event.at else seq - 1, data, event.at)


def envelope(name: str, session_id: str | None, seq: int, data: Any, at: int = 0) -> bytes:
    timestamp = iso_time(at or int(time.time() * 1000)).encode()
    return _ENVELOPE % (name.encode(), _json(session_id), seq, timestamp, _json(data))


def connection_frame(name: str, run: RunRef, seq: int, data: Any) -> bytes:
    """A frame that is no part of the run, and so has no id."""
    return _FRAME % (name.encode(), envelope(name, run.thread.id, seq, data))


def cursor_frame(run: RunRef, seq: int) -> bytes:
    """Gives an `EventSource` a cursor without giving it an event."""
    return _ID_LINE % (hexlify(run.id.encode()), seq) + b"\n"


def read_cursor(cursor: str) -> tuple[str, int]:
    """The run's id, and the number of the last event seen."""
    if not (parts := _CURSOR.fullmatch(cursor)):
        raise InvalidRequest("Last-Event-ID must be the id of an event of this API.")
    return bytes.fromhex(parts[1]).decode(errors="replace"), int(parts[2])
