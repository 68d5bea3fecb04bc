"""A thread's history, and how a request's messages merge into it."""

import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from runcast import events as ev
from runcast.agent.history import open_approvals
from runcast.agent.run import RunInput
from runcast.host.records import UNPRINTABLE, Entry, RunRef, ThreadInfo
from runcast.messages import (
    ActivityMessage,
    AssistantMessage,
    Media,
    Message,
    SystemMessage,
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
        self.interrupts: list[dict[str, Any]] = []
        """What an external agent waits on."""
        self._sent: dict[str, str] = {}
        self._sent_before: set[str] = set()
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
            self.interrupts = []
            self.outcomes = {at: end for at, end in self.outcomes.items() if at <= entry.keep}
            if not any(isinstance(message, UserMessage) for message in entry.messages):
                self.outcomes.pop(entry.keep, None)  # Of the run that this one replaces.
            self._activities = {m.id: m for m in self.messages if isinstance(m, ActivityMessage)}
        for message in entry.messages:
            if isinstance(message, ActivityMessage):
                shown = self._activities.setdefault(message.id, message)
                if shown is not message:
                    shown.kind, shown.content = message.kind, message.content
                    continue
            elif isinstance(message, UserMessage):
                self.interrupts = []
                if message.id in self._sent:
                    self._sent_before.add(self._sent.pop(message.id))
            self.messages.append(message)
        self._sent |= entry.sent
        if entry.outcome is not None:
            self._end_run(entry.outcome)

    def _end_run(self, outcome: ev.Outcome) -> None:
        self.interrupts = outcome.interrupts
        earlier = self.outcomes.get(len(self.messages))
        # A run that added nothing must not make the answer before it look whole.
        if earlier is None or earlier.status == "paused" or outcome.status != "completed":
            self.outcomes[len(self.messages)] = outcome

    def fill(self, input: RunInput) -> None:
        """Give a run that has just been merged in what it needs from the thread."""
        input.brings_results = any(isinstance(m, ToolMessage) for m in input.messages[-1:])
        input.messages, input.interrupts = self.messages, self.interrupts
        input.retired_call_ids = _call_ids(self.hidden)
        if input.state is None:
            input.state = self.state

    def merge(self, incoming: list[Message], sent: dict[str, Message], resuming: bool) -> Entry:
        """The entry that a request adds. `sent` has its messages before any input transform."""
        places = {message.id: place for place, message in enumerate(self.messages)}
        hidden: dict[str, list[Message]] = {}
        for message in self.hidden:
            hidden.setdefault(message.id, []).append(message)
        keep: int | None = None
        added: dict[str, Message] = {}
        last = next((m for m in reversed(incoming) if not isinstance(m, SystemMessage)), None)
        for message in incoming:
            place, old_versions = places.get(message.id), hidden.get(message.id, [])
            asked = message is last and not resuming
            original = sent.get(message.id, message)
            if place is None and not old_versions:
                added.setdefault(message.id, message)
            elif not isinstance(message, UserMessage):
                continue
            elif place is None or (keep is not None and place >= keep):
                if asked:
                    added[message.id] = message
            elif not isinstance(stored := self.messages[place], UserMessage):
                continue
            elif _same(original, stored) or self._sent.get(message.id) == _digest(original):
                if asked:  # Regenerate.
                    keep = place if added else place + 1
                    added |= {message.id: stored} if added else {}
            elif asked or not self._is_outdated(original, old_versions):
                keep, added[message.id] = place, _with_stored_media(message, stored)
        messages = self._without_known_calls(list(added.values()))
        results = self._results_to_keep(keep)
        messages = results + _without_forged_results(self.messages[:keep] + results, messages)
        changed = (m for m in messages if isinstance(m, UserMessage) and sent.get(m.id, m) != m)
        digests = {message.id: _digest(sent[message.id]) for message in changed}
        return Entry(messages, keep, sent=digests)

    def _results_to_keep(self, keep: int | None) -> list[Message]:
        """A call that stays visible keeps its result, or it would be open again."""
        if keep is None:
            return []
        calls = _call_ids(self.messages[:keep])
        later = self.messages[keep:]
        return [m for m in later if isinstance(m, ToolMessage) and m.call_id in calls]

    def _is_outdated(self, sent: Message, old_versions: list[Message]) -> bool:
        """A tab from before an edit still holds the old wording. That is no new edit."""
        return _digest(sent) in self._sent_before or any(_same(sent, old) for old in old_versions)

    def _without_known_calls(self, added: list[Message]) -> list[Message]:
        """A second call with a stored call's id would let a client answer for the stored one."""
        if not _call_ids(added):
            return added
        known = _call_ids([*self.messages, *self.hidden])
        accepted: list[Message] = []
        for message in added:
            if isinstance(message, AssistantMessage) and message.tool_calls:
                calls = [call for call in message.tool_calls if call.id not in known]
                if not calls and not message.text:
                    continue
                message = replace(message, tool_calls=calls)
            accepted.append(message)
        return accepted


def _call_ids(messages: list[Message]) -> set[str]:
    return {call.id for m in messages if isinstance(m, AssistantMessage) for call in m.tool_calls}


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
