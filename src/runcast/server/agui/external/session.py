"""One run of an external agent: what it is asked, and how its answer ends."""

import hashlib
from collections.abc import Iterator
from functools import reduce
from itertools import count
from operator import add
from typing import Any

import msgspec
from msgspec.structs import replace

from runcast import events as ev
from runcast.agent.history import as_object, open_approvals, undecided_calls
from runcast.agent.run import Decision, Run
from runcast.agent.state import json_copy, to_json
from runcast.errors import RunError
from runcast.host.subscription import CONNECTION_FAILURES
from runcast.messages import ActivityMessage, AssistantMessage, Message, ToolMessage, Usage
from runcast.server.agui.encoder import PROTOCOL_VERSION, Json, present
from runcast.server.agui.external.relay import Relay
from runcast.server.agui.external.wire import Reader, SnapshotMessage, WireEvent, breach
from runcast.server.agui.snapshot import in_client_order, write_messages

_PASSED_OVER = "The user declined this call. They sent a new message instead."


class Session:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._reader = Reader()
        self._relay = Relay(run)
        self._resume: list[Json] = []
        self._resumed_calls: dict[str, Json] = {}
        self.outcome: ev.Outcome | None = None
        """Set by the agent's last event."""

    async def begin(self) -> Json | None:
        """The agent's input, or None if the request only repeats answers that it has had."""
        input, relay = self._run.input, self._relay
        for call, passed_over in undecided_calls(input.messages):
            if passed_over:
                relay.answer(ToolMessage(call.id, _PASSED_OVER, "denied", external={}))
        for interrupt in input.interrupts:
            call_id = interrupt.get("toolCallId", "")
            if decision := input.decisions.get(interrupt["id"]) or input.decisions.get(call_id):
                self._resume.append({**_resume_entry(decision), "interruptId": interrupt["id"]})
                if call_id in relay.calls and call_id not in relay.answered:
                    self._resumed_calls[call_id] = self._resume[-1]
                    relay.hand_over(relay.calls[call_id])
        asked = bool(input.messages) and input.messages[-1].role == "user"
        if input.decisions and not self._resume and (input.interrupts or not asked):
            self.outcome = self._still_waiting()
            return None
        await self._run.outlet.flush()
        return self._input()

    def _input(self) -> Json:
        input = self._run.input
        thread_id = input.thread_id
        if input.user is not None:  # An agent with a memory of its own must not mix users up.
            thread_id = hashlib.sha256(to_json([input.user, thread_id])).hexdigest()[:32]
        tools = [
            {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
            for spec in input.client_tools
        ]
        messages = [*write_messages(_sendable(self._run.history))]
        if input.instructions:
            # The same id each time, so that an agent with a memory of its own replaces them.
            taken = {message["id"] for message in messages}
            free = next(id for n in count() if (id := f"instructions-{n}") not in taken)
            messages.insert(0, {"id": free, "role": "system", "content": input.instructions})
        fields = present(
            threadId=thread_id,
            runId=input.run_id,
            protocolVersion=PROTOCOL_VERSION,
            messages=messages,
            state=self._run.transcript.state,
            tools=tools,
            context=[{"description": about, "value": value} for about, value in input.context],
            forwardedProps=input.props,
            resume=self._resume or None,
        )
        return dict(json_copy(fields))

    async def take(self, events: list[bytes]) -> None:
        """Relay events, each as JSON. Any after the last one are ignored."""
        for data in events:
            for event in self._reader.read(data) if self.outcome is None else ():
                if self._run.ended is not None:
                    return
                if event.type in ("RUN_FINISHED", "RUN_ERROR"):
                    self.outcome = self._ending(event)
                elif event.messages is not None and event.type == "MESSAGES_SNAPSHOT":
                    for missed in self._missed(event.messages):
                        self._relay.add(missed)
                else:
                    self._relay.add(event)
        if self._run.outlet.behind:
            await self._run.outlet.flush()

    def result(self) -> ev.Outcome:
        if self.outcome is None:
            raise RunError("The agent's events ended before its run did.", "agent_incomplete", True)
        return self.outcome

    def _missed(self, snapshot: list[SnapshotMessage]) -> Iterator[WireEvent]:
        """Events for what the latest exchange has only in the snapshot. Nothing is taken away.

        Agents often give a streamed message another id here, so its text counts as well.
        """
        history = self._run.history
        known = {message["id"] for message in write_messages(history)}
        turns = [m for m in _latest_exchange(history) if isinstance(m, AssistantMessage)]
        said = {text for turn in turns for text in (turn.text, turn.reasoning)}
        for message in _latest_exchange(snapshot):
            content, metadata = msgspec.to_builtins(message.content), message.metadata
            new = message.id not in known and not self._relay.is_streamed(message.id)
            base = WireEvent("", metadata, message_id=message.id, name=message.name)
            if message.role in ("assistant", "reasoning") and isinstance(content, str):
                kind = "TEXT" if message.role == "assistant" else "REASONING"
                if new and content and content not in said:
                    for stage in ("START", "CONTENT", "END"):
                        yield replace(base, type=f"{kind}_MESSAGE_{stage}", delta=content)
            elif message.role == "tool" and new and isinstance(content, str | list):
                call_id = message.tool_call_id
                yield replace(base, type="TOOL_CALL_RESULT", tool_call_id=call_id, content=content)
            elif message.activity_type and isinstance(content, dict):
                kind = message.activity_type
                yield replace(base, type="ACTIVITY_SNAPSHOT", activity_type=kind, content=content)
            for call in message.tool_calls or ():
                if self._relay.call_id(call.id) not in self._relay.calls:
                    part = WireEvent("", tool_call_id=call.id, tool_call_name=call.function.name)
                    part.parent_message_id, part.delta = message.id, call.function.arguments
                    for stage in ("START", "ARGS", "END"):
                        yield replace(part, type=f"TOOL_CALL_{stage}")
            if new and message.encrypted_value and self._relay.is_streamed(message.id):
                value = WireEvent("REASONING_ENCRYPTED_VALUE", subtype="message")
                yield replace(value, entity_id=message.id, encrypted_value=message.encrypted_value)

    def _ending(self, event: WireEvent) -> ev.Outcome:
        kind = event.outcome.type if event.outcome else "success"
        if event.type == "RUN_ERROR":
            # Some codes tell our own clients to connect again, which would not help here.
            code = event.code if event.code not in CONNECTION_FAILURES else None
            failure = ev.Failure((code or "agent_error")[:100], (event.message or "")[:2000])
            outcome = ev.Outcome("failed", error=failure)
        elif kind == "cancelled":
            outcome = ev.Outcome("stopped", reason="agent")
        else:
            interrupts = msgspec.to_builtins(event.outcome.interrupts if event.outcome else [])
            if (kind != "success") != bool(interrupts):
                raise breach("an outcome is an interrupt if, and only if, it lists interrupts.")
            outcome = self._finish(interrupts)
            outcome.output = event.result
        if event.usage:
            outcome.model = ":".join(filter(None, (event.usage[0].provider, event.usage[0].model)))
            counts = (Usage(*msgspec.structs.astuple(usage)[2:]) for usage in event.usage)
            outcome.usage = reduce(add, counts)
        return outcome

    def _finish(self, interrupts: list[Json]) -> ev.Outcome:
        relay, unanswered = self._relay, self._run.transcript.unanswered
        for interrupt in interrupts:
            if "toolCallId" in interrupt:
                interrupt["toolCallId"] = relay.call_id(interrupt["toolCallId"])
        named = dict.fromkeys(interrupt.get("toolCallId", "") for interrupt in interrupts)
        waiting = [relay.calls[c] for c in named if c in relay.calls and c not in relay.answered]
        for call_id, entry in self._resumed_calls.items():
            if call_id in unanswered and call_id not in named:  # The user's answer was its result.
                answer = entry.get("payload", entry["status"])
                output = answer if isinstance(answer, str) else to_json(answer).decode()
                relay.answer(ToolMessage(call_id, output, external={}))
        self._run.emit(*map(ev.ApprovalRequested, waiting))
        if interrupts:
            outcome = ev.Outcome("paused", approvals=waiting, interrupts=interrupts)
        else:
            outcome = ev.Outcome("completed") if self._resume else self._still_waiting()
        outcome.client_calls = [call_id for call_id in unanswered if call_id not in named]
        outcome.finish_reason = "tool_calls" if unanswered else "stop"
        return outcome

    def _still_waiting(self) -> ev.Outcome:
        if not (interrupts := self._run.input.interrupts):
            return ev.Outcome("completed")
        approvals = open_approvals(self._run.history)
        return ev.Outcome("paused", approvals=approvals, interrupts=interrupts)


def _resume_entry(decision: Decision) -> Json:
    """Other protocols only approve or deny, which goes in the form that AG-UI recommends."""
    approved = decision.approved is True
    payload = present(approved=approved, editedArgs=decision.arguments, reason=decision.reason)
    return decision.resume or {"status": "resolved", "payload": payload}


def _latest_exchange(messages: list[Any]) -> list[Any]:
    asked = (index for index in reversed(range(len(messages))) if messages[index].role == "user")
    return messages[next(asked, -1) + 1 :]


def _sendable(history: list[Message]) -> Iterator[Message]:
    """With no activities, which clients never send, and no half-written arguments."""
    for message in in_client_order(history):
        if isinstance(message, AssistantMessage):
            calls = [replace(c, arguments=as_object(c.arguments)) for c in message.tool_calls]
            yield replace(message, tool_calls=calls)
        elif not isinstance(message, ActivityMessage):
            yield message
