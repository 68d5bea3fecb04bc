"""Reasoning that a model writes into its answer, as a leading `<think>...</think>`."""

from runcast.models.base import Delta, Thought

_OPEN, _CLOSE = "<think>", "</think>"
_MAX_LEADING_SPACE = 64


class ThinkTags:
    def __init__(self) -> None:
        self.found = False
        self._held = ""

    def feed(self, text: str, out: list[Delta]) -> bool:
        """Append the deltas of `text` to `out`. False once all the rest is plain answer."""
        text, self._held = self._held + text, ""
        if not self.found:
            start = text.lstrip()
            if not start.startswith(_OPEN):
                if _OPEN.startswith(start) and len(text) <= _MAX_LEADING_SPACE:
                    self._held = text
                    return True
                out.append(text)
                return False
            self.found, text = True, start[len(_OPEN) :]
        thought, closed, answer = text.partition(_CLOSE)
        if not closed and (at := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[at:]):
            thought, self._held = thought[:at], thought[at:]
        if thought:
            out.append(Thought(thought))
        if answer:
            out.append(answer)
        return not closed

    def flush(self, out: list[Delta]) -> None:
        if self._held:
            out.append(Thought(self._held) if self.found else self._held)
            self._held = ""
