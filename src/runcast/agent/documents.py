"""Read a folder of Markdown and text files as short passages."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from runcast.errors import ConfigError

logger = logging.getLogger(__name__)

SUFFIXES = (".md", ".markdown", ".txt")
MAX_FILE_BYTES = 10_000_000
MAX_PASSAGE = 800
MAX_HEADING = 100

_FENCE = re.compile(r" *(`{3,}+(?!.*`)|~{3,})")
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")
_UNDERLINE = re.compile(r"={2,}\s*|-{2,}\s*")
# All that is left, if it fits. Otherwise up to a late paragraph, sentence or word end.
_MOST = rf".{{{MAX_PASSAGE // 2},{MAX_PASSAGE - 2}}}"
_PASSAGE = re.compile(
    rf".{{1,{MAX_PASSAGE}}}\Z|{_MOST}\n\n|{_MOST}(?:[.!?]\s|[。！？])|{_MOST}\s|{_MOST}", re.DOTALL
)


class Passage(NamedTuple):
    source: str
    """The file's path within the folder, then the headings above the text."""
    text: str


def read_passages(folder: Path) -> Iterator[Passage]:
    for path in _documents(folder, folder.resolve()):
        # Through bytes, since a file's name need not be valid Unicode.
        name = path.relative_to(folder).as_posix().encode(errors="replace").decode()
        text = _read(path)
        sections = [([], text)] if path.suffix.lower() == ".txt" else _sections(text)
        for headings, body in sections:
            for piece in filter(None, map(str.strip, _PASSAGE.findall(body.strip()))):
                yield Passage(" > ".join([name, *headings]), piece)


def _documents(folder: Path, root: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or not (path.is_dir() or path.suffix.lower() in SUFFIXES):
            continue
        if path.is_symlink() and not (path.is_file() and path.resolve().is_relative_to(root)):
            logger.warning("Skipping %r: the link does not lead to a file in the folder", str(path))
        elif path.is_dir():
            yield from _documents(path, root)
        elif path.is_file():
            yield path


def _read(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is over {MAX_FILE_BYTES // 10**6} MB. Split it or move it away.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    if "\0" in text:
        raise ConfigError(f"{path} is not UTF-8 text: it has NUL bytes, as UTF-16 and binaries do.")
    return text


def _sections(markdown: str) -> Iterator[tuple[list[str], str]]:
    """Each stretch of text, with the headings that it stands under."""
    titles: dict[int, str] = {}
    body: list[str] = []
    fence = ""
    for line in markdown.split("\n"):
        level, title = 0, ""
        marker = _FENCE.match(line)
        if fence:
            fence = "" if marker and marker[1].startswith(fence) else fence
        elif marker:
            fence = marker[1]
        elif heading := _HEADING.match(line):
            level, title = len(heading[1]), heading[2].rstrip().removesuffix(" " + heading[1])
        elif _UNDERLINE.fullmatch(line) and _ends_in_lone_line(body):
            level, title = (1 if line[0] == "=" else 2), body.pop()
        if not level:
            body.append(line)
            continue
        yield _section(titles, body, level)
        titles = {above: text for above, text in titles.items() if above < level}
        titles[level], body = title.strip(), []
    yield _section(titles, body, 0)


def _ends_in_lone_line(lines: list[str]) -> bool:
    return [bool(line.strip()) for line in lines[-2:]] in ([True], [False, True])


def _section(titles: dict[int, str], body: list[str], next_level: int) -> tuple[list[str], str]:
    headings, text = list(titles.values()), "\n".join(body)
    childless = headings and next_level <= max(titles) and not text.strip()
    if childless or (headings and len(headings[-1]) > MAX_HEADING):
        text = f"{headings[-1]}\n{text}"  # or its words would be in no passage
    return [heading[:MAX_HEADING] for heading in headings], text
