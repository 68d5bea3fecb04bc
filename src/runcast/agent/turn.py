"""Turns one model call's deltas into events."""

from collections.abc import Awaitable

from runcast import events as ev
from runcast.agent.middleware import TextTransform
from runcast.agent.run import Run
from runcast.messages import AssistantMessage, new_id
from runcast.models.base import TAKEN, CallOpened, Delta, Reply, Thought


class Turn:
    def __init__(self, run: Run, message_id: str, transforms: list[TextTransform]) -> None:
        self._run = run
        self._id = message_id
        self._transforms = transforms
        self._writing = False
        self._reasoning = False
        self._call_ids: dict[str, str] = {}
        self._taken_ids: set[str] | None = None
        # It goes out with the first delta, since alone it would cost a commit.
        self._opening: list[ev.Event] | None = [ev.TurnStarted(message_id)]

    def emit(self, deltas: list[Delta]) -> Awaitable[None]:
        events, self._opening = self._opening or [], None
        for delta in deltas:
            if isinstance(delta, str):
                for transform in self._transforms:
                    delta = transform.feed(delta)
                if not delta:
                    continue
                if self._reasoning or not self._writing:
                    events += self._begin_text()
                events.append(ev.TextDelta(self._id, delta))
            elif isinstance(delta, Thought):
                if not self._reasoning:
                    self._reasoning = True
                    events.append(ev.ReasoningStarted(self._id))
                events.append(ev.ReasoningDelta(self._id, delta.text))
            elif isinstance(delta, CallOpened):
                call_id = self._call_ids[delta.id] = self._unique(delta.id)
                events += [*self._end_reasoning(), ev.CallStarted(self._id, call_id, delta.name)]
            else:
                events.append(ev.CallDelta(self._call_ids[delta.id], delta.text))
        run = self._run
        if events:
            run.emit(*events)
        return run.outlet.flush() if run.outlet.behind else TAKEN

    def end(self, reply: Reply) -> AssistantMessage:
        run, held = self._run, ""
        run.emit(*self._opening or ())
        for transform in self._transforms:
            held = transform.feed(held) + transform.finish(bool(self._call_ids))
        if held:
            run.emit(*self._begin_text(), ev.TextDelta(self._id, held))
        ended = ev.TurnEnded(self._id, reply.finish_reason, reply.usage, reply.echo)
        run.emit(*run.transcript.end_parts(), ended)
        message = run.transcript.messages.get(self._id)
        return message if isinstance(message, AssistantMessage) else AssistantMessage(id=self._id)

    def _begin_text(self) -> list[ev.Event]:
        events = self._end_reasoning()
        if not self._writing:
            self._writing = True
            self._run.first_token_at = self._run.first_token_at or self._run.clock()
            events.append(ev.TextStarted(self._id))
        return events

    def _end_reasoning(self) -> list[ev.Event]:
        was_reasoning, self._reasoning = self._reasoning, False
        return [ev.ReasoningEnded(self._id)] if was_reasoning else []

    def _unique(self, call_id: str) -> str:
        """Some servers number their calls from zero in every turn."""
        if self._taken_ids is None:
            turns = (m for m in self._run.history if isinstance(m, AssistantMessage))
            self._taken_ids = {call.id for turn in turns for call in turn.tool_calls}
            self._taken_ids |= self._run.input.retired_call_ids
        if call_id in self._taken_ids:
            call_id = f"call_{new_id()}"
        self._taken_ids.add(call_id)
        return call_id
