"""Real vendors' streams. They are under other licences, so they live outside the repository."""

import json
import os
import random
import re
from pathlib import Path

import pytest

from runcast.messages import Usage
from tests.models.support import decode

FOLDER = Path(
    os.environ.get("RUNCAST_RECORDINGS") or Path(__file__).parents[3] / "shared" / "recordings"
)
RECORDINGS = sorted(FOLDER.glob("*/*.sse"))
PRESETS = {
    "openai-chat": "openai",
    "openai-responses": "openai-responses",
    "anthropic": "anthropic",
}

pytestmark = pytest.mark.skipif(
    not RECORDINGS and os.environ.get("CI") != "true", reason="set RUNCAST_RECORDINGS"
)


def test_all_recordings_are_there():
    assert len(RECORDINGS) >= 45


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_recording_gives_its_result_however_it_is_split(path):
    data = path.read_bytes()
    expected = json.loads(path.with_suffix(".json").read_bytes())
    if expected["text"].startswith("<think>"):  # the expectation is the text on the wire
        expected["reasoning"], expected["text"] = expected["text"][7:].split("</think>")
    seeded = random.Random(path.name)
    splits = [seeded.sample(range(len(data)), seeded.randint(1, 200)) for _ in range(10)]
    by_event = [at + 2 for at in range(len(data)) if data.startswith(b"\n\n", at)]
    for cuts in [(), range(len(data)), by_event, *splits]:
        turn = decode(PRESETS[path.parent.name], data, cuts)
        calls = [{"name": name, "arguments": json.loads(text or "{}")} for name, text in turn.calls]
        assert expected == {
            "text": turn.text,
            "reasoning": turn.reasoning,
            "tool_calls": calls,
            "error": turn.error is not None,
        }
        if calls and turn.reply:
            assert turn.ending == "tool_calls"


def play(name):
    return decode(PRESETS[name.partition("/")[0]], (FOLDER / f"{name}.sse").read_bytes())


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("anthropic/anthropic-max-tokens", "length"),
        ("openai-responses/openai-incomplete", "length"),
        ("openai-responses/openai-error-quota", "quota"),
        ("openai-chat/groq-error-after-text", "invalid"),
        ("openai-chat/openrouter-error-after-finish", "invalid"),
        ("openai-chat/snowflake-no-finish-reason", "stop"),
    ],
)
def test_endings(name, ending):
    assert play(name).ending == ending


def test_usage():
    assert play("openai-chat/gemini-parallel-tools").reply.usage == Usage(74, 74, 42)
    assert play("anthropic/minimax-tool-call").reply.usage == Usage(404, 27, None, 114, 0)


@pytest.mark.parametrize(
    "name",
    [
        "anthropic/anthropic-thinking-tool-call",
        "anthropic/anthropic-redacted-thinking",
        "openai-responses/openai-reasoning-tool-call",
        "openai-chat/gemini-parallel-tools",
        "openai-chat/openrouter-reasoning-tool-call",
        "openai-chat/openrouter-gemini-tool-call",
    ],
)
def test_the_last_opaque_value_is_kept_for_the_next_turn(name):
    wire = (FOLDER / f"{name}.sse").read_text(encoding="utf-8")
    finished = wire.partition('"type":"response.completed"')[0]
    opaque = re.findall(r'(?:signature|encrypted_content|"data)":"([^"]+)"', finished)[-1]
    assert opaque in json.dumps(play(name).stored().echo.data)
