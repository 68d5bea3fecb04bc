"""Reads a JSON object while it is being written, looking at each character a few times at most."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

Found = tuple[Literal["text", "item", "value"], str, Any]
"""What was found, the member's key, and the find.

`text` is the next piece of a string, `item` is a whole string in an array, and `value` is the
member's whole value. Only members of the outermost object are reported.
"""

_STRUCTURE = re.compile(r'["{}\[\],]')
# Stops at the closing quote, or at an escape that is not whole yet.
_STRING_BODY = re.compile(r'(?:[^"\\]++|\\u.{4}|\\[^u])*+', re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
# Models put raw line breaks in long strings.
_decode = json.JSONDecoder(strict=False).decode


class ArgumentReader:
    """After the object's end, or after text that is not JSON, it reports nothing more."""

    def __init__(self) -> None:
        self._done = False
        self._brackets: list[str] = []
        self._key: str | None = None
        self._member: list[str] = []
        """The current member as it was written."""
        self._string: list[str] | None = None
        """The decoded pieces of the string that is open."""
        self._held = ""
        """The start of an escape or of a surrogate pair, until its rest comes."""

    def feed(self, text: str) -> Iterator[Found]:
        text, self._held, position = self._held + text, "", 0
        try:
            while position < len(text) and not self._done:
                if self._string is None:
                    position, found = self._read_structure(text, position)
                else:
                    position, found = self._read_string(self._string, text, position)
                if found is not None:
                    yield found
        except (ValueError, RecursionError):
            self._done = True

    def _read_structure(self, text: str, start: int) -> tuple[int, Found | None]:
        match = _STRUCTURE.search(text, start)
        if match is None:
            self._member.append(text[start:])
            return len(text), None
        mark, end = match[0], match.end()
        if not self._brackets:
            self._brackets, self._member, self._done = [mark], [], mark != "{"
        elif len(self._brackets) == 1 and mark in ",}]":
            self._done = mark != ","
            return end, self._end_member(text[start : end - 1])
        else:
            self._member.append(text[start:end])
            if mark == '"':
                self._string = []
            elif mark in "{[":
                self._brackets.append(mark)
            elif mark in "}]":
                self._brackets.pop()
        return end, None

    def _end_member(self, rest: str) -> Found | None:
        parsed = _decode("".join(["{", *self._member, rest, "}"]))
        key, self._key, self._member = self._key, None, []
        return None if key is None else ("value", key, parsed.popitem()[1])

    def _read_string(self, pieces: list[str], text: str, start: int) -> tuple[int, Found | None]:
        body = _STRING_BODY.match(text, start)
        assert body is not None  # It can match nothing at all.
        end, piece = body.end(), _decode(f'"{body[0]}"')
        closed = text.startswith('"', end)
        if closed:
            self._string, end = None, end + 1
        else:
            if "\ud800" <= piece[-1:] <= "\udbff":
                end, piece = end - len(r"\ud800"), piece[:-1]
            self._held = text[end:]
        self._member.append(text[start:end])
        pieces.append(piece := well_formed(piece))
        found: Found | None = None
        if self._key is None:
            self._key = "".join(pieces) if closed else None
        elif len(self._brackets) == 1 and piece:
            found = ("text", self._key, piece)
        elif closed and len(self._brackets) == 2 and self._brackets[1] == "[":
            found = ("item", self._key, "".join(pieces))
        return end if closed else len(text), found


def well_formed(text: str) -> str:
    """JSON can spell half a surrogate pair, which UTF-8 cannot carry."""
    return _SURROGATE.sub("\ufffd", text)
