import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runcast.agent import knowledge
from runcast.agent.agent import Agent
from runcast.agent.documents import MAX_FILE_BYTES, MAX_PASSAGE, read_passages
from runcast.agent.knowledge import MAX_RESULTS, knowledge_search
from runcast.errors import ConfigError, ToolError
from runcast.models import ScriptedModel, call

HANDBOOK = """# Handbook

What is this? It is the place where you can see how we do what we do.

## Pricing

The monthly fee is $49 at the café.

## Refunds

Write to support within 30 days.

```sh
# not a heading
support --ticket
```
"""
CHINESE = "# 价格\n\n专业版的月费是299元，含API调用。\n\n# 退款\n\n购买后七天内可以申请。猫不退。\n"
PRICING = "[1] handbook.md > Handbook > Pricing\nThe monthly fee is $49 at the café."
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def ask(search, query):
    return search(query, SimpleNamespace(memo={}))


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    files = {"handbook.md": HANDBOOK, "中文/说明.md": CHINESE, "NOTES.TXT": "# Parking is free."}
    return knowledge_search(write(tmp_path_factory.mktemp("docs"), files))


@pytest.mark.parametrize(
    ("query", "source"),
    [
        ("What is the monthly fee?", "handbook.md > Handbook > Pricing"),
        ("FEES", "handbook.md > Handbook > Pricing"),
        ("cafe", "handbook.md > Handbook > Pricing"),
        ("How do I get a refund?", "handbook.md > Handbook > Refunds"),
        ("ticket", "handbook.md > Handbook > Refunds"),
        ("what is this", "handbook.md > Handbook"),
        ("Where can I park?", "NOTES.TXT"),
        ("请问专业版每个月多少钱？", "中文/说明.md > 价格"),
        ("月费", "中文/说明.md > 价格"),
        ("ａｐｉ", "中文/说明.md > 价格"),
        ("我可以退款吗？", "中文/说明.md > 退款"),
        ("猫", "中文/说明.md > 退款"),
    ],
)
def test_the_best_passage_comes_first(search, query, source):
    assert ask(search, query).startswith(f"[1] {source}\n")


@pytest.mark.parametrize("query", ["", "?!", "What is a zebra?", "斑马是什么？"])
def test_no_match_says_so(search, query):
    assert ask(search, query).startswith("No passage")


@pytest.mark.parametrize("query", ['"fee', "fee NOT monthly", "source:fee", "NEAR(fee*", "-fee\0"])
def test_a_query_is_never_search_syntax(search, query):
    assert ask(search, query).startswith(PRICING)


@settings(derandomize=True, deadline=None, database=None)
@given(query=st.text(st.characters(), max_size=30))
def test_any_text_can_surround_a_query(search, query):
    assert "$49" in ask(search, f"{query} monthly fee {query}")


def test_a_long_query_is_refused(search):
    with pytest.raises(ToolError, match="keywords"):
        ask(search, "fee " * 200)


async def test_a_run_searches_each_query_once_in_each_folder(search, tmp_path, monkeypatch):
    searched = []
    real = knowledge._Index.search
    monkeypatch.setattr(
        knowledge._Index,
        "search",
        lambda index, terms: searched.append(terms) or real(index, terms),
    )
    calls = [call("knowledge_search", query=query) for query in ("monthly fee", "Monthly fee?")]
    for runs in (1, 2):
        result = await Agent(ScriptedModel(calls, "$49."), tools=[search]).run("The fee?")
        assert [step.output for step in result.steps] == [PRICING, PRICING]
        assert len(searched) == runs

    other = knowledge_search(write(tmp_path, {"other.md": "No fee."}))
    context = SimpleNamespace(memo={})
    assert search("fee", context) == PRICING
    assert other("fee", context) == "[1] other.md\nNo fee."


def test_threads_share_one_index(search):
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: ask(search, "fee"), range(200))) == {PRICING}


@pytest.mark.parametrize(
    "saved",
    [
        HANDBOOK.encode("utf-8-sig"),
        HANDBOOK.replace("\n", "\r\n"),
        HANDBOOK.replace("\n", "\r"),
        HANDBOOK.replace("## Pricing", "## Pricing ##  "),
        HANDBOOK.replace("# Handbook", "Handbook\n===").replace("## Pricing", "Pricing\n---"),
    ],
    ids=["bom", "crlf", "cr", "closed-heading", "underlined-headings"],
)
def test_files_as_people_save_them(tmp_path, saved):
    assert ask(knowledge_search(write(tmp_path, {"handbook.md": saved})), "fee") == PRICING


@pytest.mark.parametrize(
    "saved",
    [
        CHINESE.encode("gbk"),
        CHINESE.encode("utf-16"),
        "fee".encode("utf-16-le"),
        HANDBOOK.encode("cp1252"),
    ],
    ids=["gbk", "utf-16", "utf-16-without-bom", "cp1252"],
)
def test_another_encoding_is_named_and_never_guessed(tmp_path, saved):
    with pytest.raises(ConfigError, match=r"old\.txt is not UTF-8"):
        knowledge_search(write(tmp_path, {"handbook.md": HANDBOOK, "old.txt": saved}))


def test_an_oversized_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"log\.txt is over 10 MB"):
        knowledge_search(write(tmp_path, {"log.txt": b"x" * (MAX_FILE_BYTES + 1)}))


def test_a_folder_without_documents_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"Cannot read documents at .*missing"):
        knowledge_search(tmp_path / "missing")
    files = {"blank.md": " \n", "a.pdf": "fee", ".git/a.md": "fee", "._a.md": b"\0\xff"}
    with pytest.raises(ConfigError, match="has no text"):
        knowledge_search(write(tmp_path, files))


@posix_only
def test_links_out_of_the_folder_are_skipped_and_named(tmp_path, caplog):
    write(tmp_path, {"private.md": "secret", "docs/.data/real.md": "public"})
    folder = tmp_path / "docs"
    links = {"in.md": ".data/real.md", "out.md": "../private.md", "up": "..", "loop.md": "loop.md"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    assert list(read_passages(folder)) == [("in.md", "public")]
    assert all(str(folder / name) in caplog.text for name in ("out.md", "up", "loop.md"))


@pytest.mark.parametrize("filler", ["Some words here. ", "word ", "很长的句子。", "x", "\n# T\nt"])
def test_huge_text_gives_bounded_passages_and_results(tmp_path, filler):
    text = f"{filler * 3000} needle {filler * 3000}"
    passages = list(read_passages(write(tmp_path, {"big.txt": text})))
    assert max(len(passage.text) for passage in passages) <= MAX_PASSAGE
    assert "".join("".join(p.text for p in passages).split()) == "".join(text.split())
    search = knowledge_search(tmp_path)
    assert "needle" in ask(search, "needle")
    assert len(ask(search, "big")) < MAX_RESULTS * (MAX_PASSAGE + 20)


def test_words_that_are_only_in_a_heading_are_found(tmp_path):
    text = f"# Closed on Sundays\n\n# {'long ' * 500} needle\nbody"
    search = knowledge_search(write(tmp_path, {"a.md": text}))
    assert ask(search, "sunday").endswith("\nClosed on Sundays")
    assert "needle" in ask(search, "needle")
