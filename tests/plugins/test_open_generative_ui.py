import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runcast import Agent, Hosted, ScriptedModel
from runcast.models import call
from runcast.models.base import CallArguments, CallOpened
from runcast.plugins import OpenGenerativeUI, arguments
from runcast.plugins.arguments import ArgumentReader
from tests.plugins.support import CutOff, activities, run_cut_off
from tests.support.agui import of_type

TOOL = "generateSandboxedUi"
TOOLS = [{"name": TOOL, "description": "Draw."}]
SEEDED = settings(derandomize=True, max_examples=200, deadline=None, database=None)
TEXT = st.text(st.sampled_from('"\\/u{}[],: \nd8é😀\U0010ffff') | st.characters(codec="utf-8"))
VALUES = st.recursive(
    TEXT | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


def read(pieces):
    reader, texts, items, values = ArgumentReader(), {}, {}, {}
    for kind, key, found in (found for piece in pieces for found in reader.feed(piece)):
        if kind == "text":
            texts[key] = texts.get(key, "") + found
        elif kind == "item":
            items.setdefault(key, []).append(found)
        else:
            values[key] = found
    return texts, items, values


def expected(document):
    values = json.loads(document)
    texts = {key: value for key, value in values.items() if isinstance(value, str) and value}
    arrays = {key: value for key, value in values.items() if isinstance(value, list)}
    items = {key: [v for v in array if isinstance(v, str)] for key, array in arrays.items()}
    return texts, {key: strings for key, strings in items.items() if strings}, values


@SEEDED
@given(st.dictionaries(TEXT, VALUES, max_size=4), st.booleans(), st.booleans(), st.data())
def test_it_agrees_with_json_loads_however_the_text_is_split(value, ascii, indent, data):
    document = json.dumps(value, ensure_ascii=ascii, indent=1 if indent else None)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(document)))))
    assert read(document[a:b] for a, b in pairwise([0, *cuts, len(document)])) == expected(document)
    assert read(document) == expected(document)


def test_every_pair_of_splits_in_escapes_and_surrogate_pairs():
    document = r' {"\u0068":"\uD83D\uDE00\\ud83d\\\"\/\n😀\ud83d\ude00","l":["\"]",{"a":"b"},"é"]}'
    for a in range(len(document)):
        for b in range(a, len(document)):
            assert read([document[:a], document[a:b], document[b:]]) == expected(document)


def test_half_a_surrogate_pair_is_replaced_and_a_raw_line_break_kept():
    document = '{"a": "\\ud83dx\n\\ude00\\ud83d\\ud83d\\ude00\\ud83d"}'
    for pieces in (document, [document]):
        assert read(pieces)[0] == {"a": "\ufffdx\n\ufffd\ufffd😀\ufffd"}


@SEEDED
@given(st.lists(st.sampled_from([*'{}[]",:\\u 1a', '{"a":', '"b"', r"\ud83d"]), max_size=30))
def test_broken_json_raises_nothing_and_reads_the_same_at_any_split(pieces):
    assert read(pieces)[1:] == read(["".join(pieces)])[1:]


def test_each_character_is_decoded_a_fixed_number_of_times(monkeypatch):
    decode, sizes = arguments._decode, []
    monkeypatch.setattr(arguments, "_decode", lambda text: sizes.append(len(text)) or decode(text))
    document = json.dumps({"html": "<p>😀\n" * 2000, "more": ["x"] * 2000, "deep": [[1] * 2000]})
    assert read(document) == expected(document)
    assert sum(sizes) < 6 * len(document)


def writing(text, size=3):
    pieces = [CallArguments("c", text[at : at + size]) for at in range(0, len(text), size)]
    return Agent(ScriptedModel([CallOpened("c", TOOL), *pieces]))


async def test_a_page_builds_up_is_left_to_the_client_and_is_stored(serve):
    page = {
        "initialHeight": 120,
        "placeholderMessages": ["Drawing"],
        "css": "p {}",
        "html": '<p id="a">Hi 😀</p>',
        "jsFunctions": "function f() {}",
        "jsExpressions": ["f()", "f(1)"],
    }
    # It is on for the host and again for the agent, and still mirrors once.
    hosted = Hosted(writing(json.dumps(page)), plugins=[OpenGenerativeUI()])
    client = await serve(hosted, plugins=[OpenGenerativeUI()])
    assert (await client.request("GET", "/agui/info"))[1]["openGenerativeUIEnabled"] is True
    events = await client.run("t", "hi", tools=TOOLS)
    (first,) = of_type(events, "ACTIVITY_SNAPSHOT")
    assert first["activityType"] == "open-generative-ui"
    assert first["content"] == {"initialHeight": 120, "generating": True}
    early = activities(events[: len(events) * 6 // 10])["c-activity"]
    assert early["html"] and "htmlComplete" not in early
    shown = activities(events)["c-activity"]
    flags = {f"{key}Complete": True for key in ("css", "html", "jsFunctions", "jsExpressions")}
    assert shown | {"html": "".join(shown["html"])} == page | flags | {"generating": False}
    assert events[-1]["outcome"]["pendingToolCallIds"] == ["c"]
    assert activities(await client.connect("t")) == {"c-activity": shown}


@pytest.mark.parametrize(
    ("text", "content"),
    [
        (
            '{"html": "a", "initialHeight": 9}',
            {"html": ["a"], "htmlComplete": True, "initialHeight": 9},
        ),
        ('{"html": "a", "html": "b"}', {"html": ["b"], "htmlComplete": True}),
        ('{"html": "", "css": 1, "initialHeight": NaN}', {"html": [], "htmlComplete": True}),
        (
            '{"html": ["a"], "jsExpressions": "b", "css": "\\ud800"}',
            {"css": "\ufffd", "cssComplete": True},
        ),
        (
            '{"jsExpressions": [1, "a", ["b"]]}',
            {"jsExpressions": ["a"], "jsExpressionsComplete": True},
        ),
        ('{"html": "a" oops, "css": "b"}', {"html": ["a"]}),
    ],
)
async def test_odd_arguments_give_content_that_a_client_accepts(serve, text, content):
    client = await serve(writing(text), plugins=[OpenGenerativeUI()])
    events = await client.run("t", "hi", tools=TOOLS)
    assert activities(events) == {"c-activity": {**content, "generating": False}}


@pytest.mark.parametrize("ending", ["stop", "failure", "length"])
async def test_a_page_that_is_cut_off_stops_generating_and_is_not_complete(serve, ending):
    agent = Agent(CutOff(TOOL, '{"html": "<p>Hal', ending))
    client = await serve(agent, plugins=[OpenGenerativeUI()])
    shown = await run_cut_off(client, ending, tools=TOOLS)
    assert shown == {"c-activity": {"html": ["<p>Hal"], "generating": False}}


async def test_it_is_off_for_other_agents_and_for_suggestions(serve):
    model = ScriptedModel(call(TOOL, html="a"), "none")
    agents = {
        "default": Agent(model),
        "drawing": Hosted(Agent(model), plugins=[OpenGenerativeUI()]),
    }
    client = await serve(agents)
    assert not activities(await client.run("t", "hi", tools=TOOLS))
    client.agent = "drawing"
    async with client.open("suggest", "s", "hi", tools=TOOLS) as reader:
        await reader.rest()
    assert model.requests[1].tools == []
