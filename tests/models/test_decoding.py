"""Each way in which vendors bend their protocol, on streams written here."""

import json

import pytest

from runcast.messages import Usage
from runcast.models import Thought
from runcast.models.dialects.decoder import MAX_PARTS
from runcast.models.sse import MAX_FRAME_BYTES
from tests.models.support import (
    DIALECTS,
    DONE,
    HELLO,
    TOOL_TURNS,
    block,
    chat,
    decode,
    event,
    fragment,
    native,
    sse,
    stop,
)

STOP = chat(finish="stop")
RESPONSES = "openai-responses"
COMPLETED = event("completed", response={"output": []})
TEXT = {"type": "text"}
CALL = {"type": "function_call", "call_id": "a", "name": "f"}


def play(*frames, preset="openai"):
    """Decode whole, then check that every split and a read a byte give the same."""
    data = b"".join(frame if isinstance(frame, bytes) else sse(frame) for frame in frames)
    whole = decode(preset, data)
    for cuts in [range(len(data)), *([at] for at in range(0, len(data), len(data) // 150 + 1))]:
        turn = decode(preset, data, cuts)
        for name in ("text", "reasoning", "calls", "ending"):
            assert getattr(turn, name) == getattr(whole, name)
    return whole


@pytest.mark.parametrize("preset", DIALECTS)
def test_every_dialect_gives_the_same_turn(preset):
    turn = play(*TOOL_TURNS[preset], preset=preset)
    assert (turn.reasoning, turn.text, turn.calls) == ("hm", "Adding.", [("add", '{"a":1}')])
    assert (turn.ending, turn.reply.usage) == ("tool_calls", Usage(3, 4))
    assert "Adding" not in repr(turn.reply.echo)


@pytest.mark.parametrize("preset", DIALECTS)
def test_a_stream_cut_anywhere_before_its_finish_is_truncated(preset):
    frames = TOOL_TURNS[preset]
    data = sse(*frames[: {"openai": -3, "anthropic": -2}.get(preset, -1)])
    assert {decode(preset, data[:end]).ending for end in range(5, len(data))} == {"truncated"}


def test_characters_are_never_cut_or_taken_for_newlines():
    text = "你a\u2028b\u2029c\x85😀"
    assert play(json.dumps(chat(text), ensure_ascii=False), DONE).text == text


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_framing(newline):
    data = (
        b'\xef\xbb\xbfdata:{"choices":\ndata: [{"delta":{"content":"a"}}]}\n\n'
        b': wait\n\nid: 1\nretry: 5\nevent: x\ndata: {"choices":[{"delta":{"content":"b"}}]}   \n\n'
        b"data:\n\ndata: ping\n\ndata: [DONE]"
    )
    turn = play(data.replace(b"\n", newline))
    assert (turn.deltas, turn.ending) == (["a", "b"], "stop")


@pytest.mark.parametrize("preset", DIALECTS)
def test_unknown_material_is_skipped(preset):
    noise = [{"type": "ping"}, {"type": "novel", "delta": 5, "index": "x"}, b": wait\n\n", "[]"]
    first, *rest = TOOL_TURNS[preset]
    turn = play(*noise, first, *noise, *rest, *noise, preset=preset)
    assert (turn.text, turn.ending) == ("Adding.", "tool_calls")


@pytest.mark.parametrize(
    ("frames", "ending"),
    [
        ([STOP], "stop"),
        ([DONE], "stop"),
        ([], "truncated"),
        ([chat(finish=""), chat(finish="null")], "truncated"),
        ([chat(finish="length"), STOP, DONE], "length"),
        ([chat(finish="model_length")], "length"),
        ([chat(finish="sensitive")], "content_filter"),
        ([chat(finish="novel")], "novel"),
        ([chat(finish="tool_calls")], "stop"),
        ([chat(finish="network_error"), DONE], "transient"),
        ([chat(finish="insufficient_system_resource"), DONE], "transient"),
        ([chat(finish="length"), {"error": {"code": 400}}, DONE], "invalid"),
        ([{"choices": [{"error": {"code": 429}}]}, DONE], "rate"),
        ([{"object": "error", "message": "no", "code": 503}, DONE], "transient"),
        ([{"base_resp": {"status_code": 0}}, STOP], "stop"),
        ([{"base_resp": {"status_code": 1008}}, DONE], "quota"),
        ([b"event: error\ndata: it broke\n\n", DONE], "transient"),
        ([b'error: {"code":400,"message":"no"}\n\n', DONE], "invalid"),
        ([b'{"error":{"code":429}}\n'], "rate"),
        ([b'{"error":{"code":429}}\n\n', DONE], "rate"),
        (['{"choices":[{"delta":', chat("more"), DONE], "protocol"),
        ([chat(5), DONE], "protocol"),
        ([DONE, {"error": "late"}], "stop"),
    ],
)
def test_how_a_chat_stream_ends(frames, ending):
    turn = play({"choices": []}, chat("par"), *frames)
    assert (turn.text, turn.ending) == ("par", ending)


def test_a_refusal_is_shown_and_marked():
    turns = [
        play(chat(refusal="no"), STOP),
        play(event("refusal.delta", 0, delta="no"), COMPLETED, preset=RESPONSES),
        play(*block(0, TEXT, {"text": "no"}), *stop("refusal"), preset="anthropic"),
    ]
    assert {(turn.text, turn.ending) for turn in turns} == {("no", "content_filter")}


ONE = [("f", '{"n":1}')]
TWO = [("f", "{}"), ("f", "{}")]


@pytest.mark.parametrize(
    ("frames", "calls"),
    [
        ([fragment("f", "{}", id="a"), fragment("f", "{}", id="b")], TWO),
        ([fragment("f", "{}", id="a", index=0), fragment("f", "{}", id="b", index=0)], TWO),
        ([fragment("f", "{}", id="a", index=0), fragment("f", "{}", id="a", index=1)], TWO),
        ([fragment("f", "{}"), fragment("f", "{}")], TWO),
        ([fragment("f", id="a", index=0), fragment("", '{"n":1}', id="", index=0)], ONE),
        ([fragment("f", '{"n":', id="a"), fragment("f", "1}", id="a")], ONE),
        ([fragment("f", '{"n":', id="a", index=0), fragment("f", "1}", index=0)], ONE),
        ([fragment("f", '{"n":', id="a", index=0), fragment(None, "1}", id="b", index=0)], ONE),
        ([fragment(None, '{"n":', id="a", index=0), fragment("f", "1}", index=0)], ONE),
        ([fragment("f", {"n": 1}, index=0)], [("f", '{"n": 1}')]),
        ([fragment("f", "", id="a")], [("f", "")]),
        (
            [
                *(fragment("f", "{", id=f"c{index}", index=index) for index in (0, 1)),
                *(fragment(None, "}", index=index) for index in (0, 1)),
            ],
            TWO,
        ),
    ],
)
def test_call_fragments_find_their_call(frames, calls):
    turn = play(chat(""), *frames, STOP)
    assert (turn.calls, turn.ending) == (calls, "tool_calls")


def test_a_call_without_a_name_is_an_error():
    assert play(fragment(None, "{}", id="a"), STOP).ending == "protocol"


@pytest.mark.parametrize("arguments", ['{"n":', ""])
def test_a_call_cut_by_the_cap_is_not_made_to_look_whole(arguments):
    turn = play(fragment("f", arguments, id="a"), chat(finish="length"), DONE)
    assert (turn.calls, turn.ending) == ([("f", arguments)], "length")


def test_every_field_of_a_crowded_frame_counts():
    calls = [{"id": "a", "function": {"name": "f", "arguments": "{}"}}]
    turn = play(chat("t", "tool_calls", reasoning_content=".", tool_calls=calls))
    assert (turn.reasoning, turn.text, turn.calls) == (".", "t", [("f", "{}")])


def test_content_as_a_list():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    turn = play(chat([thinking, {"type": "text", "text": "4"}]), chat("2"), STOP)
    assert turn.deltas == [Thought("hm"), "4", "2"]


def test_reasoning_in_two_fields_counts_once():
    frames = [chat(reasoning="x", reasoning_details=[{"text": "x"}])]
    frames += [chat(reasoning="y", reasoning_content="y"), chat(reasoning_details=[{"text": "z"}])]
    assert play(*frames, STOP).reasoning == "xyz"


@pytest.mark.parametrize(
    ("pieces", "reasoning", "text"),
    [
        (["<thi", "nk>a</th", "ink>b"], "a", "b"),
        (list("\n<think>a<b</thin</think>c<think>"), "a<b</thin", "c<think>"),
        (["Use ", "<think>a</think>"], "", "Use <think>a</think>"),
        (["<thi"], "", "<thi"),
        (["<", "b>"], "", "<b>"),
        (["<think>a</thi"], "a</thi", ""),
    ],
)
def test_think_tags(pieces, reasoning, text):
    turn = play(*map(chat, pieces), STOP)
    assert (turn.reasoning, turn.text) == (reasoning, text)


@pytest.mark.parametrize(
    ("usages", "expected"),
    [
        ([], None),
        ([{"prompt_tokens": "x", "completion_tokens": -1}], None),
        ([{"prompt_tokens": 5, "completion_tokens": 1}, {"completion_tokens": 9}], Usage(5, 9)),
        ([{"prompt_tokens": 5}, {"prompt_tokens": 4}], Usage(4)),
        ([{"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 40}], Usage(10, 30, 25)),
        ([{"prompt_tokens": 9, "prompt_cache_hit_tokens": 8}], Usage(9, cached_tokens=8)),
    ],
)
def test_usage_is_read_and_never_invented(usages, expected):
    frames = [{"choices": [], "usage": usage} for usage in usages]
    assert play(chat("a"), STOP, *frames, DONE).reply.usage == expected


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (["a\ud83d", "\ude00b"], "a😀b"),
        (["\ud83d", "b"], "\ufffdb"),
        (["a\ude00b", "c\ud83d"], "a\ufffdbc\ufffd"),
    ],
)
def test_half_surrogates_are_joined_or_replaced(pieces, text):
    assert play(*map(chat, pieces), STOP).text == text
    assert play(fragment("f"), *(fragment(None, p) for p in pieces), STOP).calls == [("f", text)]
    deltas = [*({"thinking": piece} for piece in pieces), {"signature": "s"}]
    turn = play(*block(0, {"type": "thinking"}, *deltas), *stop(), preset="anthropic")
    assert turn.reasoning == turn.stored().echo.data[0]["item"]["thinking"] == text


def test_invalid_utf8_is_replaced():
    assert play(sse(chat("a?b")).replace(b"?", b"\xff"), STOP).text == "a\ufffdb"


def test_anthropic_arguments_empty_whole_or_the_servers_own():
    call = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
    frames = [
        *block(0, call, {"partial_json": ""}),
        *block(1, call | {"id": "b", "input": {"n": 1}}),
        *block(2, call | {"type": "server_tool_use"}, {"partial_json": "{}"}),
    ]
    turn = play(*frames, *stop("tool_use"), preset="anthropic")
    assert turn.calls == [("f", ""), ("f", '{"n": 1}')]


@pytest.mark.parametrize(
    ("frames", "ending"),
    [
        (stop("max_tokens")[:1], "length"),
        (stop()[1:], "stop"),
        (stop("pause_turn"), "pause_turn"),
        ([{"type": "error", "error": {"type": "overloaded_error"}}], "transient"),
        ([{"type": "content_block_delta", "delta": {"text": 5}}, *stop()], "protocol"),
    ],
)
def test_how_an_anthropic_stream_ends(frames, ending):
    turn = play(*block(0, TEXT, {"text": "par"}), *frames, preset="anthropic")
    assert (turn.text, turn.ending) == ("par", ending)


@pytest.mark.parametrize(
    "frames",
    [
        [event("output_item.done", 0, item=CALL | {"arguments": '{"n":1}'}), COMPLETED],
        [event("completed", response={"output": [CALL | {"arguments": '{"n":1}'}]})],
        [
            event("output_item.added", 0, item=CALL | {"id": "one"}),
            event("function_call_arguments.delta", 0, item_id="two", delta='{"n":1}'),
            event("output_item.done", 0, item=CALL | {"id": "three", "arguments": '{"n":1}'}),
            DONE,
        ],
        [
            event("output_item.added", item=CALL),
            event("function_call_arguments.delta", item_id="fc", delta='{"n":1}'),
            event("output_item.done", item=CALL | {"arguments": '{"n":1}'}),
            event("completed", response={"output": [CALL | {"arguments": '{"n":1}'}]}),
        ],
    ],
)
def test_responses_arguments_count_once_wherever_they_come(frames):
    turn = play(*frames, preset=RESPONSES)
    assert (turn.calls, turn.ending) == (ONE, "tool_calls")


@pytest.mark.parametrize(
    ("frames", "ending"),
    [
        ([event("completed")], "stop"),
        ([DONE], "truncated"),
        ([event("incomplete")], "length"),
        (
            [event("incomplete", response={"incomplete_details": {"reason": "content_filter"}})],
            "content_filter",
        ),
        ([{"type": "error", "code": "rate_limit_exceeded"}, event("failed")], "rate"),
        ([event("failed", response={"error": {"code": "context_length_exceeded"}})], "overflow"),
        ([event("failed")], "transient"),
    ],
)
def test_how_a_responses_stream_ends(frames, ending):
    turn = play(event("output_text.delta", 0, delta="par"), *frames, preset=RESPONSES)
    assert (turn.text, turn.ending) == ("par", ending)


def test_dashscope_framing_and_errors():
    turn = play(
        b"id:1\nevent:result\n:HTTP_STATUS/200\ndata:%s\n\n"
        % json.dumps(native(content="a")).encode(),
        {"output": {"text": "b", "finish_reason": "null"}},
        b'id:2\nevent:error\n:HTTP_STATUS/400\ndata:{"code":"DataInspectionFailed"}\n\n',
        preset="dashscope-native",
    )
    assert (turn.text, turn.ending) == ("ab", "filtered")


WHOLE_CALL = [{"id": "a", "function": {"name": "f", "arguments": '{"n": 1}'}}]
BODIES = {
    "openai": {"choices": [{"message": {"content": "hi", "tool_calls": WHOLE_CALL}}]},
    RESPONSES: {
        "status": "completed",
        "error": None,
        "output": [
            {"type": "message", "content": [{"type": "output_text", "text": "hi"}]},
            CALL | {"arguments": '{"n": 1}'},
        ],
    },
    "anthropic": {
        "type": "message",
        "content": [
            {"type": "text", "text": "hi"},
            {"type": "tool_use", "id": "a", "name": "f", "input": {"n": 1}},
        ],
    },
    "dashscope-native": native("tool_calls", content="hi", tool_calls=WHOLE_CALL),
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("preset", DIALECTS)
def test_an_answer_that_is_not_a_stream(preset, indent):
    turn = play(json.dumps(BODIES[preset], indent=indent).encode(), preset=preset)
    assert (turn.deltas[0], turn.calls, turn.ending) == ("hi", [("f", '{"n": 1}')], "tool_calls")


@pytest.mark.parametrize("preset", DIALECTS)
@pytest.mark.parametrize(
    ("body", "ending"),
    [
        (b"", "truncated"),
        (sse(DONE), "truncated"),
        (b"{}", "protocol"),
        (b"<html>Sign in</html>", "protocol"),
        (b'{"error":{"message":"slow down","code":429}}', "rate"),
        (b'{"base_resp":{"status_code":1004,"status_msg":"login fail"}}', "auth"),
    ],
)
def test_nothing_is_never_a_success(preset, body, ending):
    assert play(body, preset=preset).ending == ending


MEGABYTE = b"x" * (1 << 20)
OVER = MAX_FRAME_BYTES // len(MEGABYTE) + 1


@pytest.mark.parametrize(
    ("preset", "flood"),
    [
        ("openai", lambda: b"data: " + MEGABYTE * OVER),
        ("openai", lambda: b"data: %s\n" % MEGABYTE * OVER),
        ("openai", lambda: b"%s\n" % MEGABYTE * OVER),
        ("openai", lambda: sse(*(fragment("f", id=str(n)) for n in range(MAX_PARTS + 1)))),
        ("openai", lambda: sse(chat(reasoning_details=[{"text": MEGABYTE.decode()}])) * 17),
        ("openai", lambda: sse(chat(extra_content=json.loads("[" * 99 + "]" * 99)))),
        ("anthropic", lambda: sse(*block(0, TEXT, *[{"signature": MEGABYTE.decode()}] * 17))),
        (RESPONSES, lambda: sse(event("output_item.added", item={})) * (MAX_PARTS + 1)),
    ],
)
def test_a_flood_is_refused(preset, flood):
    data = flood() + HELLO
    turn = decode(preset, data, range(0, len(data), 1 << 16))
    assert turn.ending == "protocol"
    assert "limit" in str(turn.error)
