"""An external agent's events as a run's neutral events."""

import logging
from typing import Any

import jsonpatch
import jsonpointer
import msgspec
from msgspec.structs import replace

from runcast import events as ev
from runcast.agent.run import Run
from runcast.agent.state import json_copy
from runcast.messages import ActivityMessage, AssistantMessage, ToolCall, ToolMessage, new_id
from runcast.server.agui.encoder import OWN_REASONING, Json, present, reasoning_id
from runcast.server.agui.external.wire import WireEvent, breach

log = logging.getLogger("runcast")

_BAD_PATCH = (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError, KeyError)
_UNFINISHED = {"message": "The run ended first.", "code": "CANCELLED"}


class Relay:
    """Ids stay the agent's own, unless the thread has already given them to something else."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.calls: dict[str, ToolCall] = {}
        """Every call in the thread."""
        self.answered: set[str] = set()
        self._activities: dict[str, ActivityMessage] = {}
        self._taken: set[str] = set()
        for message in run.history:
            self._taken |= {message.id, reasoning_id(message.id)}
            if isinstance(message, AssistantMessage):
                self.calls |= {call.id: call for call in message.tool_calls}
            elif isinstance(message, ToolMessage):
                self.answered.add(message.call_id)
            elif isinstance(message, ActivityMessage):
                self._activities[message.id] = message
        self._ids: dict[tuple[str, str], str] = {}
        self._owners: dict[str, str | None] = {}
        self._writing: dict[str, str] = {}
        """The calls whose arguments are arriving: our ids by the agent's."""
        self._client_tools = {spec.name for spec in run.input.client_tools}

    def add(self, event: Any) -> None:
        """Take a `WireEvent` that the reader has checked, other than the run's last."""
        emit = self.run.emit
        match event.type:
            case "TEXT_MESSAGE_CONTENT" if event.delta:
                emit(ev.TextDelta(self._ids["text", event.message_id], event.delta))
                self._note("message", self._ids["text", event.message_id], event)
            case "REASONING_MESSAGE_CONTENT" if event.delta:
                emit(ev.ReasoningDelta(self._thought(event.message_id), event.delta))
            case "TOOL_CALL_ARGS" if event.delta and event.tool_call_id in self._writing:
                emit(ev.CallDelta(self._writing[event.tool_call_id], event.delta))
            case "TEXT_MESSAGE_START":
                role = event.role if event.role in ("user", "system", "developer") else None
                message_id = self._id("text", event.message_id)
                external = self._external(message_id, event) | present(role=role, name=event.name)
                self.run.first_token_at = self.run.first_token_at or self.run.clock()
                emit(ev.TextStarted(message_id, external=external))
            case "TEXT_MESSAGE_END":
                emit(ev.TextEnded(self._ids["text", event.message_id]))
                self._note("message", self._ids["text", event.message_id], event)
            case "REASONING_MESSAGE_START":
                thought = self._thought(event.message_id)
                emit(ev.ReasoningStarted(thought, self._external(thought, event)))
            case "REASONING_MESSAGE_END":
                emit(ev.ReasoningEnded(self._thought(event.message_id)))
                self._note("message", self._thought(event.message_id), event)
            case "REASONING_ENCRYPTED_VALUE":
                self._encrypted(event)
            case "TOOL_CALL_START":
                self._start_call(event)
            case "TOOL_CALL_END":
                self._end_call(event.tool_call_id)
                self._note("call", self.call_id(event.tool_call_id), event)
            case "TOOL_CALL_RESULT":
                self._result(event)
            case "STATE_SNAPSHOT":
                self._set_state(event.snapshot)
            case "STATE_DELTA":
                if not self._patched(ev.StateChanged(event.delta)):
                    self._set_state(json_copy(self.run.transcript.state))
            case "ACTIVITY_SNAPSHOT" | "ACTIVITY_DELTA":
                self._activity(event)
            case "CUSTOM":
                emit(ev.Custom(event.name, event.value))
            case "RAW":
                emit(ev.Relayed(_only(event, "event", "source")))
            case "STEP_STARTED" | "STEP_FINISHED":
                step = _only(event, "stepName")
                closer = {**step, "type": "STEP_FINISHED"} if event.type == "STEP_STARTED" else None
                emit(ev.Relayed(step, repr((event.subagent_run_id, event.step_name)), closer))
            case "SUBAGENT_STARTED" | "SUBAGENT_FINISHED" | "SUBAGENT_ERROR":
                emit(self._subagent(event))

    def call_id(self, theirs: str) -> str:
        return self._ids.get(("call", theirs), theirs)

    def is_streamed(self, message_id: str) -> bool:
        return any((kind, message_id) in self._ids for kind in ("text", "reasoning", "activity"))

    def _id(self, kind: str, theirs: str) -> str:
        if (kind, theirs) not in self._ids:
            clash = theirs in self._taken or theirs.startswith(OWN_REASONING)
            ours = self._ids[kind, theirs] = new_id() if clash else theirs
            self._taken.add(ours)
        return self._ids[kind, theirs]

    def _thought(self, theirs: str) -> str:
        return OWN_REASONING + self._id("reasoning", theirs)

    def _external(self, message_id: str, event: WireEvent) -> Json:
        """The opener's own fields. A message belongs to one subagent, or to none."""
        owner = self._owners.setdefault(message_id, event.subagent_run_id)
        if event.subagent_run_id not in (None, owner):
            raise breach(f"{event.type} names another subagent than its message did.")
        return present(subagentRunId=owner, metadata=event.metadata)

    def _note(self, target: Any, target_id: str, event: WireEvent) -> None:
        """Keep metadata that comes after the start, for a reload and for the agent's next run."""
        if event.metadata:
            subjects = self.calls if target == "call" else self.run.transcript.messages
            before = (subjects[target_id].external or {}).get("metadata", {})
            self.run.emit(ev.Noted(target, target_id, {"metadata": before | event.metadata}))

    def _encrypted(self, event: Any) -> None:
        theirs, value = event.entity_id, {"encryptedValue": event.encrypted_value}
        if event.subtype == "tool-call":
            noted = ev.Noted("call", shown := self.call_id(theirs), value)
        elif shown := self._ids.get(("text", theirs)) or self._ids.get(("tool", theirs), ""):
            noted = ev.Noted("message", shown, value)
        else:
            noted = ev.Noted("message", self._thought(theirs), value)
            shown = reasoning_id(noted.id)
            if noted.id not in self.run.transcript.messages:  # Reasoning that is all redacted.
                self.run.emit(ev.ReasoningStarted(noted.id, {}), ev.ReasoningEnded(noted.id))
        relayed = {"type": event.type, "subtype": event.subtype, "entityId": shown, **value}
        self.run.emit(ev.Relayed(relayed), noted)

    def _start_call(self, event: Any) -> None:
        theirs = event.tool_call_id
        ours = self.call_id(theirs)
        if ours in self.calls and ours not in self.answered:
            return  # Agents announce a call again when they resume it.
        if ours in self.calls or ours in self.run.input.retired_call_ids:
            ours = self._ids["call", theirs] = f"call_{new_id()}"
        parent = self._id("text", event.parent_message_id or ours)
        external = self._external(parent, event)
        self.run.emit(ev.CallStarted(parent, ours, event.tool_call_name, external))
        if event.subagent_run_id is not None:
            self.run.emit(ev.Noted("message", parent, {"subagentRunId": event.subagent_run_id}))
        self._writing[theirs] = ours
        self.calls[ours] = ToolCall(ours, event.tool_call_name, external=external)

    def _end_call(self, theirs: str) -> None:
        if ours := self._writing.pop(theirs, None):
            ended = self.run.transcript.end_call(ours)
            self.calls[ours] = ended.call
            self.run.emit(ended)
            if ended.call.name not in self._client_tools:
                self.hand_over(ended.call)

    def hand_over(self, call: ToolCall) -> None:
        """From here on the agent may be running the call, so a stop leaves its outcome unknown."""
        self.run.emit(ev.ToolStarted(replace(call, external=call.external or {})))

    def _result(self, event: Any) -> None:
        self._end_call(event.tool_call_id)
        output, external = event.content, _only(event)
        del external["type"]
        if isinstance(output, list):
            external["content"] = output
            output = "\n".join(part["text"] for part in output if isinstance(part.get("text"), str))
        step = ToolMessage(self.call_id(event.tool_call_id), output, external=external)
        if step.call_id not in self.answered:
            if event.message_id not in self._taken:
                step.id = self._id("tool", event.message_id)
            self.answer(step)

    def answer(self, step: ToolMessage) -> None:
        if call := self.calls.get(step.call_id):
            step.name, step.input = call.name, call.arguments
        self.answered.add(step.call_id)
        self.run.emit(ev.ToolFinished(step))

    def _set_state(self, state: Any) -> None:
        self.run.emit(ev.StateChanged([{"op": "replace", "path": "", "value": state}]))

    def _patched(self, change: ev.StateChanged | ev.ActivityChanged) -> bool:
        """As in a client, a patch that does not apply is no failure. Part of it may have."""
        try:
            self.run.emit(change)
        except _BAD_PATCH:
            log.warning(
                "The agent of run %r sent a patch that does not apply", self.run.input.run_id
            )
            return False
        return True

    def _activity(self, event: Any) -> None:
        earlier, current = self._activities.get(event.message_id), self.run.transcript.messages
        ours = event.message_id if earlier else self._id("activity", event.message_id)
        shown: Any = current.get(ours, earlier)
        if event.type == "ACTIVITY_SNAPSHOT":
            if shown is None or event.replace is not False:
                external = present(subagentRunId=event.subagent_run_id, metadata=event.metadata)
                self.run.emit(ev.Activity(ours, event.activity_type, event.content, {}, external))
        elif shown is not None:
            if shown is earlier:
                self._show_again(shown)
            if not self._patched(ev.ActivityChanged(ours, event.activity_type, event.patch)):
                self._show_again(current[ours])

    def _show_again(self, activity: Any) -> None:
        content = json_copy(activity.content)
        self.run.emit(ev.Activity(activity.id, activity.kind, content, {}, activity.external))

    def _subagent(self, event: WireEvent) -> ev.Relayed:
        span = repr(event.subagent_run_id)
        if event.type == "SUBAGENT_FINISHED":
            return ev.Relayed(_only(event, "result", "outcome"), span)
        if event.type == "SUBAGENT_ERROR":
            return ev.Relayed(_only(event, "message", "code"), span)
        started = _only(event, "name", "description", "parentSubagentRunId") | present(
            parentToolCallId=event.parent_tool_call_id and self.call_id(event.parent_tool_call_id),
            parentMessageId=self._ids.get(("text", event.parent_message_id or "")),
        )
        closer = {"type": "SUBAGENT_ERROR", "subagentRunId": event.subagent_run_id, **_UNFINISHED}
        return ev.Relayed(started, span, closer)


def _only(event: WireEvent, *names: str) -> Json:
    fields = msgspec.to_builtins(event)
    return {n: fields[n] for n in ("type", "subagentRunId", "metadata", *names) if n in fields}
