"""Folds a run's events into messages, and closes whatever an interruption left open."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from runcast import events as ev
from runcast.agent.state import diff, json_copy, to_json
from runcast.messages import (
    ActivityMessage,
    AssistantMessage,
    External,
    Message,
    ToolCall,
    ToolMessage,
    ToolStatus,
    Usage,
)

_NOT_RUN = '{"status":"stopped","message":"The run ended first: this call was not run."}'
_UNKNOWN = (
    '{"status":"stopped","message":"Outcome unknown: the run ended while this call was running.'
    ' It may have taken effect. Do not repeat it without asking."}'
)


class Transcript:
    """A pure function of the events, so any worker can finish a run from its stored log."""

    def __init__(self, state: Any = None) -> None:
        self.messages: dict[str, Message] = {}
        self.state: Any = {} if state is None else state
        self.state_changed = False
        self.usage: Usage | None = None
        self.finish_reason: str | None = None
        self.steps = 0
        self.size = 0
        """Bytes of output so far."""
        self.unanswered: dict[str, ToolCall] = {}
        self._answer_length = 0
        self._calls: dict[str, ToolCall] = {}
        self._at_end: dict[str, dict[str, Any]] = {}
        self._running: set[str] = set()
        self._open_spans: dict[str, dict[str, Any]] = {}
        self._open_turns: list[str] = []
        # As bytes, since a list of small strings costs ten times the memory.
        self._open_texts: dict[str, bytearray] = {}
        self._open_reasoning: dict[str, bytearray] = {}
        self._open_calls: dict[str, bytearray] = {}

    def add(self, events: Iterable[ev.Event], now: int) -> None:
        """Fold the events in, and stamp each with the time and its place in the answer."""
        for event in events:
            event.at = now
            if type(event) is ev.TextDelta:
                buffer = self._open_texts[event.message_id]
                event.length = self._answer_length = self._answer_length + len(event.text)
            elif type(event) is ev.ReasoningDelta:
                buffer = self._open_reasoning[event.message_id]
            elif type(event) is ev.CallDelta:
                buffer = self._open_calls[event.call_id]
            else:
                self.size += len(to_json(event))
                self._apply(event)
                continue
            piece = event.text.encode()
            buffer += piece
            self.size += len(piece)

    def _apply(self, event: ev.Event) -> None:
        match event:
            case ev.TurnStarted():
                self._open_turns.append(event.message_id)
            case ev.TextStarted():
                _note(self._assistant(event.message_id), event.external)
                self._open_texts[event.message_id] = bytearray()
                if self._answer_length:
                    self._answer_length += len(ev.TURN_SEPARATOR)
                event.length = self._answer_length
            case ev.TextEnded():
                text = self._open_texts.pop(event.message_id).decode()
                self._assistant(event.message_id).text += text
            case ev.TurnEnded():
                self._end_turn(event)
            case ev.ReasoningStarted():
                _note(self._assistant(event.message_id), event.external)
                self._open_reasoning[event.message_id] = bytearray()
            case ev.ReasoningEnded():
                text = self._open_reasoning.pop(event.message_id).decode()
                self._assistant(event.message_id).reasoning += text
            case ev.CallStarted():
                call = ToolCall(event.call_id, event.name, external=event.external)
                self._calls[call.id] = self.unanswered[call.id] = call
                self._assistant(event.message_id).tool_calls.append(call)
                self._open_calls[call.id] = bytearray()
            case ev.CallEnded(call):
                del self._open_calls[call.id]
                self.unanswered[call.id].arguments = call.arguments
            case ev.ApprovalRequested(call) if call.id in self._calls:
                self._calls[call.id].needs_approval = True
            case ev.ToolStarted(call):
                self.unanswered[call.id] = call
                self._running.add(call.id)
            case ev.ToolFinished(step):
                self.unanswered.pop(step.call_id, None)
                event.ran = step.call_id in self._running
                step.number = self.steps = self.steps + 1
                self.messages[step.id] = step
            case ev.StateChanged(patch):
                owned = self.state if self.state_changed else json_copy(self.state)
                self.state, self.state_changed = _patched(owned, patch), True
            case ev.Activity(message_id, kind, content, at_end, external):
                self._at_end[message_id] = at_end
                self.messages[message_id] = ActivityMessage(
                    kind, json_copy(content), id=message_id, external=external
                )
            case ev.ActivityChanged(message_id, _, patch):
                if isinstance(activity := self.messages.get(message_id), ActivityMessage):
                    content = _patched(activity.content, patch)
                    if not isinstance(content, dict):
                        raise TypeError("The content of an activity must stay an object.")
                    activity.content = content
            case ev.Relayed(_, str(span), None):
                del self._open_spans[span]
            case ev.Relayed(_, str(span), dict(closer)):
                self._open_spans[span] = closer
            case ev.Noted("call", call_id, external) if call_id in self._calls:
                _note(self._calls[call_id], external)
            case ev.Noted("message", message_id, external) if message_id in self.messages:
                # A copy, since a result is also part of an event that is already out.
                noted = self.messages[message_id] = replace(self.messages[message_id])
                _note(noted, external)

    def _assistant(self, message_id: str) -> AssistantMessage:
        message = self.messages.get(message_id)
        if not isinstance(message, AssistantMessage):
            message = self.messages[message_id] = AssistantMessage(id=message_id)
        return message

    def _end_turn(self, event: ev.TurnEnded) -> None:
        self._open_turns.remove(event.message_id)
        self.finish_reason = event.finish_reason
        self.add_usage(event.usage)
        if event.message_id in self.messages:
            message = self._assistant(event.message_id)
            message.finish_reason, message.echo = event.finish_reason, event.echo
            message.partial = event.finish_reason is None

    def add_usage(self, usage: Usage | None) -> None:
        if usage is not None:
            self.usage = usage if self.usage is None else self.usage + usage

    def end_call(self, call_id: str) -> ev.CallEnded:
        arguments = self._open_calls[call_id].decode()
        return ev.CallEnded(replace(self.unanswered[call_id], arguments=arguments))

    def end_parts(self) -> list[ev.Event]:
        """The events that would end all open reasoning, text and calls."""
        return [
            *map(ev.ReasoningEnded, self._open_reasoning),
            *map(ev.TextEnded, self._open_texts),
            *map(self.end_call, self._open_calls),
        ]

    def close(self, outcome: ev.Outcome, now: int) -> tuple[list[ev.Event], ev.RunEnded]:
        """Fold in and return the events that close what is open, and the run's last event."""
        for message_id in (*self._open_reasoning, *self._open_texts):
            self._assistant(message_id).partial = True
        parts = [*self.end_parts(), *map(ev.TurnEnded, self._open_turns), *self._settle()]
        self.add(parts, now)
        waiting = {*outcome.client_calls, *(call.id for call in outcome.approvals)}
        results = [self._abandon(c) for c in self.unanswered.values() if c.id not in waiting]
        spans = [ev.Relayed(closer, span) for span, closer in reversed(self._open_spans.items())]
        self.add([*results, *spans], now)
        outcome.usage = outcome.usage or self.usage
        outcome.finish_reason = outcome.finish_reason or self.finish_reason
        ended = ev.RunEnded(outcome, list(self.messages.values()), at=now)
        return [*parts, *results, *spans], ended

    def _settle(self) -> Iterator[ev.ActivityChanged]:
        for message_id, at_end in self._at_end.items():
            activity = self.messages[message_id]
            if isinstance(activity, ActivityMessage) and (
                patch := diff(activity.content, activity.content | at_end)
            ):
                yield ev.ActivityChanged(message_id, activity.kind, patch)

    def _abandon(self, call: ToolCall) -> ev.ToolFinished:
        status: ToolStatus = "unknown" if call.id in self._running else "stopped"
        output = _UNKNOWN if status == "unknown" else _NOT_RUN
        step = ToolMessage(call.id, output, status, call.name, call.arguments)
        step.external = None if call.external is None else {}
        return ev.ToolFinished(step)


def _note(subject: Message | ToolCall, external: External) -> None:
    if external is not None:
        subject.external = {**(subject.external or {}), **external}


def _patched(document: Any, patch: list[dict[str, Any]]) -> Any:
    import jsonpatch

    # The copy keeps later patches from changing values inside events that are already out.
    return jsonpatch.apply_patch(document, json_copy(patch), in_place=True)
