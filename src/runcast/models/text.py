"""Half surrogate pairs are legal in JSON and in Python strings, and cannot be stored or sent."""

import json
from typing import Any

from runcast.models.base import CallArguments, CallOpened, Delta, Thought


def mend(text: str) -> str:
    """Join the halves that belong together and replace the others."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def mend_json(value: Any) -> Any:
    return json.loads(mend(json.dumps(value, ensure_ascii=False)))


class DeltaMender:
    """Mends a stream of deltas, in which a pair may be split between two."""

    def __init__(self) -> None:
        self._held: str | Thought | CallArguments | None = None

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        out: list[Delta] = []
        for delta in deltas:
            if isinstance(delta, CallOpened):
                out += [*self.flush(), CallOpened(mend(delta.id), mend(delta.name))]
                continue
            text = _text(delta)
            if self._held and _like(self._held, "") == _like(delta, ""):
                text, self._held = _text(self._held) + text, None
            out += self.flush()
            if "\ud800" <= text[-1] <= "\udbff":
                text, self._held = text[:-1], _like(delta, text[-1])
            if text:
                out.append(_like(delta, mend(text)))
        return out

    def flush(self) -> list[Delta]:
        held, self._held = self._held, None
        return [_like(held, "\ufffd")] if held else []


def _text(delta: str | Thought | CallArguments) -> str:
    return delta if isinstance(delta, str) else delta.text


def _like(delta: str | Thought | CallArguments, text: str) -> str | Thought | CallArguments:
    if isinstance(delta, CallArguments):
        return CallArguments(mend(delta.id), text)
    return text if isinstance(delta, str) else Thought(text)
