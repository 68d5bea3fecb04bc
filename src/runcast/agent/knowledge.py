"""A search tool over a folder of documents, on SQLite FTS5."""

import os
import re
import sqlite3
import threading
import unicodedata
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path

from runcast.agent.context import Context
from runcast.agent.documents import SUFFIXES, Passage, read_passages
from runcast.errors import ConfigError, ToolError

MAX_RESULTS = 4
MAX_QUERY = 500

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af"
_WORD = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_QUESTION_WORDS = re.compile(
    "a|about|an|and|any|are|at|be|by|can|could|did|do|does|for|from|how|i|if|in|is|it|many|me"
    "|much|my|of|on|or|our|please|s|should|tell|that|the|there|this|to|was|we|what|when|where"
    "|which|who|why|will|with|would|you|your"
    "|请问|什么|怎么|如何|多少|哪里|是否|可以|我们|你们|[的了吗呢是我你们请问什怎么如何多少哪可以在有]"
)


def knowledge_search(folder: str | os.PathLike[str]) -> Callable[[str, Context], str]:
    """Index the Markdown and text files under `folder` now, and return a tool to search them."""
    try:
        passages = list(read_passages(Path(folder).expanduser()))
    except OSError as error:
        raise ConfigError(f"Cannot read documents at {error.filename}: {error.strerror}.") from None
    if not passages:
        raise ConfigError(f"{folder} has no text in {', '.join(SUFFIXES)} files.")
    index = _Index(passages)

    def knowledge_search(query: str, context: Context) -> str:
        """Search the documents for passages that answer a question.

        Args:
            query: A question or a few keywords, in the language of the documents.
        """
        if len(query) > MAX_QUERY:
            raise ToolError(f"The query is over {MAX_QUERY} characters. Use a few keywords.")
        terms = _query_terms(query)
        # The look-up is under the lock too, since the calls of one turn run side by side.
        with index.lock:
            if (index, terms) not in context.memo:
                context.memo[index, terms] = _report(index.search(terms))
            return str(context.memo[index, terms])

    return knowledge_search


class _Index:
    def __init__(self, passages: list[Passage]) -> None:
        self.lock = threading.Lock()
        self._passages = passages
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        with self._db:
            self._db.execute(
                "CREATE VIRTUAL TABLE terms USING fts5(source, text, content='', tokenize=porter)"
            )
            self._db.executemany(
                "INSERT INTO terms (rowid, source, text) VALUES (?, ?, ?)",
                (
                    (number, *(" ".join(_terms(_fold(field))) for field in passage))
                    for number, passage in enumerate(passages)
                ),
            )

    def search(self, terms: frozenset[str]) -> list[Passage]:
        # A term holds only letters and digits, so in quotes it is never FTS syntax.
        match = " OR ".join(f'"{term}"' for term in sorted(terms)) or '""'
        rows = self._db.execute(
            "SELECT rowid FROM terms(?) ORDER BY bm25(terms, 2, 1), rowid LIMIT ?",
            (match, MAX_RESULTS),
        )
        return [self._passages[number] for (number,) in rows]


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _terms(text: str) -> Iterable[str]:
    """Words. Where spaces do not mark words, as in Chinese: each character and each pair."""
    for word in _WORD.finditer(text):
        if run := word[1]:
            yield from run
            yield from (run[start : start + 2] for start in range(len(run) - 1))
        else:
            yield word[0]


def _query_terms(query: str) -> frozenset[str]:
    """Leave out the words that only make it a question, unless there are no others."""
    terms = frozenset(_terms(_fold(query)))
    return frozenset(term for term in terms if not _QUESTION_WORDS.fullmatch(term)) or terms


def _report(passages: list[Passage]) -> str:
    found = (f"[{rank}] {source}\n{text}" for rank, (source, text) in enumerate(passages, 1))
    return "\n\n".join(found) or "No passage matches. Try other words."
