"""A thread's history, and how a request's messages merge into it."""

import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec

from runcast import events as ev
from runcast.agent.history import open_approvals
from runcast.host.records import UNPRINTABLE, Entry, RunRef, ThreadInfo
from runcast.messages import (
    ActivityMessage,
    AssistantMessage,
    Media,
    Message,
    ToolCall,
    ToolMessage,
    UserMessage,
)

STORED_MEDIA = "about:stored"
"""The URL that stands in for media too large to send to a client. Sent back, it is no edit."""
SHOWN_TEXT = 1 << 20
"""Likewise, the characters that stand in for a text too large to send."""

_NAME_LENGTH = 60


class Thread:
    """The fold of a thread's entries. While a run is live, this has its input, not its output."""

    def __init__(
        self,
        info: ThreadInfo,
        entries: Iterable[Entry] = (),
        state: Any = None,
        latest_run: RunRef | None = None,
    ) -> None:
        self.info = info
        self.state = state
        self.latest_run = latest_run
        self.messages: list[Message] = []
        self.hidden: list[Message] = []
        """What edits and regenerations took out of `messages`."""
        self.outcomes: dict[int, ev.Outcome] = {}
        """How each run ended, by the number of visible messages at its end."""
        self._sent: dict[str, str] = {}
        self._activities: dict[str, ActivityMessage] = {}
        for entry in entries:
            self.add(entry)

    @property
    def approvals(self) -> list[ToolCall]:
        return open_approvals(self.messages)

    def add(self, entry: Entry) -> None:
        if entry.keep is not None:
            self.hidden += self.messages[entry.keep :]
            del self.messages[entry.keep :]
            self.outcomes = {at: end for at, end in self.outcomes.items() if at < entry.keep}
            self._activities = {m.id: m for m in self.messages if isinstance(m, ActivityMessage)}
        for message in entry.messages:
            if isinstance(message, ActivityMessage):
                shown = self._activities.setdefault(message.id, message)
                if shown is not message:
                    shown.kind, shown.content = message.kind, message.content
                    continue
            self.messages.append(message)
        self._sent |= entry.sent
        if entry.outcome is not None:
            self.outcomes[len(self.messages)] = entry.outcome

    def retired_call_ids(self) -> set[str]:
        """Calls that were hidden, or whose result was."""
        turns = (m for m in self.hidden if isinstance(m, AssistantMessage))
        results = (m.call_id for m in self.hidden if isinstance(m, ToolMessage))
        return {*(call.id for turn in turns for call in turn.tool_calls), *results}

    def merge(self, incoming: list[Message], sent: dict[str, Message], resuming: bool) -> Entry:
        """The entry that a request adds. `sent` has its messages before any input transform."""
        places = {message.id: place for place, message in enumerate(self.messages)}
        hidden: dict[str, list[Message]] = {}
        for message in self.hidden:
            hidden.setdefault(message.id, []).append(message)
        keep, added = len(self.messages), dict[str, Message]()
        for message in incoming:
            place, old_versions = places.get(message.id), hidden.get(message.id, [])
            asked = message is incoming[-1] and not resuming
            original = sent.get(message.id, message)
            if place is None and not old_versions:
                added.setdefault(message.id, message)
            elif not isinstance(message, UserMessage):
                continue
            elif place is None or place >= keep:
                if asked:
                    added[message.id] = message
            elif not isinstance(stored := self.messages[place], UserMessage):
                continue
            elif _same(original, stored) or self._sent.get(message.id) == _digest(original):
                if asked:  # Regenerate.
                    keep = place if added else place + 1
                    added |= {message.id: stored} if added else {}
            # A tab from before an edit still holds the old wording. That is no new edit.
            elif asked or not any(_same(original, version) for version in old_versions):
                keep, added[message.id] = place, _with_stored_media(message, stored)
        messages = _without_forged_results(self.messages[:keep], list(added.values()))
        changed = (m for m in messages if isinstance(m, UserMessage) and sent.get(m.id, m) != m)
        digests = {message.id: _digest(sent[message.id]) for message in changed}
        return Entry(messages, keep if keep < len(self.messages) else None, sent=digests)


def _without_forged_results(stored: list[Message], added: list[Message]) -> list[Message]:
    """A client may answer a call only once, and never one that waits for approval."""
    if not any(isinstance(message, ToolMessage) for message in added):
        return added
    answerable: set[str] = set()
    accepted: list[Message] = []
    for message in (*stored, *added):
        if isinstance(message, AssistantMessage):
            answerable.update(call.id for call in message.tool_calls if not call.needs_approval)
        elif isinstance(message, ToolMessage):
            if message.call_id not in answerable and len(accepted) >= len(stored):
                continue
            answerable.discard(message.call_id)
        accepted.append(message)
    return accepted[len(stored) :]


def _same(sent: Message, stored: Message) -> bool:
    """Equal but for what protocols spell differently, such as a file's name."""
    if not isinstance(sent, UserMessage) or not isinstance(stored, UserMessage):
        return False
    return sent.content == stored.content or (
        sent.text in (stored.text, stored.text[:SHOWN_TEXT])
        and [(m.url, m.data) for m in _media(_with_stored_media(sent, stored))]
        == [(m.url, m.data) for m in _media(stored)]
    )


def _media(message: UserMessage) -> list[Media]:
    return [part for part in message.parts if isinstance(part, Media)]


def _with_stored_media(sent: UserMessage, stored: UserMessage) -> UserMessage:
    if isinstance(sent.content, str):
        return sent
    originals, parts = iter(_media(stored)), list(sent.content)
    for index, part in enumerate(parts):
        if isinstance(part, Media) and (original := next(originals, None)):
            parts[index] = original if part.url == STORED_MEDIA else part
    return UserMessage(parts, id=sent.id)


def _digest(message: Message) -> str:
    return hashlib.sha256(msgspec.json.encode(message)).hexdigest()


def name_from(messages: list[Message]) -> str | None:
    for message in messages:
        if isinstance(message, UserMessage):
            name = " ".join(UNPRINTABLE.sub(" ", message.text[:1000]).split())
            if name:
                return name if len(name) <= _NAME_LENGTH else name[: _NAME_LENGTH - 1] + "…"
    return None
