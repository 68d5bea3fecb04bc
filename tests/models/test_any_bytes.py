"""Whatever comes from upstream ends in a result or a `ModelError`."""

import copy
import random

import pytest

from runcast.messages import ToolMessage, UserMessage
from runcast.models import PRESETS, Request, failures
from runcast.models.sse import EventSplitter
from tests.models.support import DIALECTS, TOOL_TURNS, build, decode, sse

SCALARS = [None, True, 0, -1, 10**30, 1.5, float("nan"), "", "x", "\ud83d", "\ude00", "<think>"]
NOISE = [b"\n", b"\r", b"\n\n", b"data:", b"event: error\n", b"\xff", b'"', b"\\", b"[" * 2000]
RARE_FIELDS = [
    *("error", "code", "message", "detail", "base_resp", "status_code", "x_groq", "metadata"),
    *("reasoning", "reasoning_details", "extra_content", "refusal", "output", "status", "input"),
]


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from containers(inner)


def mangled(seeded, frames):
    """A valid stream with values swapped about, then perhaps with damaged bytes."""
    frames = copy.deepcopy(frames)
    for _ in range(seeded.randint(0, 5)):
        places = [place for place in containers(frames) if place]
        place = seeded.choice(places)
        value = copy.deepcopy(seeded.choice(seeded.choice([SCALARS, places])))
        if isinstance(place, list):
            place.insert(seeded.randrange(len(place)), value)
        else:
            place[seeded.choice(seeded.choice([list(place), RARE_FIELDS]))] = value
    data = bytearray(sse(*frames))
    if seeded.random() < 0.1:
        data = bytearray(sse(seeded.choice(frames))[6:])
    for _ in range(seeded.choice([0, 0, 0, 1, 5])):
        at = seeded.randrange(len(data) + 1)
        noise = seeded.choice([*NOISE, seeded.randbytes(20)])
        data[at : at + seeded.randint(0, 20)] = noise
    return bytes(data)


@pytest.mark.parametrize("preset", DIALECTS)
def test_any_stream(preset):
    seeded = random.Random(preset)
    endings = set()
    for _ in range(1500):
        data = mangled(seeded, TOOL_TURNS[preset])
        turn = decode(preset, data, [seeded.randint(0, len(data)) for _ in range(3)])
        endings.add(turn.ending)
        if turn.error:
            str(failures.publishable(turn.error, "m", [])).encode()
            continue
        message = turn.stored()  # and its echo must not break the next request
        for call in message.tool_calls:
            call.arguments = "{}"
        results = [ToolMessage(call.id, "ok") for call in message.tool_calls]
        assert build(preset, Request([UserMessage("hi"), message, *results]))
    assert {"tool_calls", "protocol", "transient"} <= endings


def test_any_error_body():
    seeded = random.Random(0)
    body = [{"error": {"message": "retry in 3s", "code": 429, "metadata": {"raw": "x"}}}]
    for _ in range(1500):
        data = mangled(seeded, body).removeprefix(b"data: ")
        error = failures.from_response(500, {"retry-after": "x"}, data, PRESETS["openai"])
        assert len(str(failures.publishable(error, "m", ["key"])).encode().decode()) < 700


def test_the_splitters_shortcut_changes_nothing():
    def split(reads):
        splitter, events = EventSplitter(), []
        for data in reads:
            events += splitter.feed(data) if splitter.error is None else []
        return events, splitter.error, splitter.stray

    pieces = [b"data: a\n\n", b"event: e\ndata: b\n\n", b"data: c\r\n\n", b"data: d\n", b"x"]
    pieces += [b"event: error\n", b"event: e\n", b"event: error\ndata: e\n\n", b"\n", b"\r"]
    seeded = random.Random(0)
    for _ in range(3000):
        reads = seeded.choices(pieces, k=8)
        assert split(reads) == split(bytes([byte]) for byte in b"".join(reads))
