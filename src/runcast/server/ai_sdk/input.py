"""What `useChat` posts, read against the stored thread.

The client sends its whole history each time, in a shape that cannot be mapped back to stored
turns. So only what the thread lacks is taken: new exchanges, results of calls that are open, and
decisions on calls that wait.
"""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from runcast.agent.run import Decision, RunInput
from runcast.errors import InvalidRequest
from runcast.host.records import check_nesting
from runcast.host.thread import Thread
from runcast.messages import (
    AssistantMessage,
    Media,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from runcast.server.client_tools import client_tool


class _Wire(Struct, rename="camel"):
    pass


class _Approval(_Wire):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _Part(_Wire):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = "application/octet-stream"
    filename: str | None = None
    tool_call_id: str = ""
    tool_name: str = ""
    state: str = ""
    input: Any = None
    output: Any = None
    error_text: str | None = None
    preliminary: bool | None = None
    approval: _Approval | None = None


class _UIMessage(_Wire):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[_Part]


class _Tool(_Wire):
    description: str = ""
    parameters: dict[str, Any] = {}


class ChatRequest(_Wire):
    id: str
    messages: list[_UIMessage]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    agent_id: str | None = None
    tools: dict[str, _Tool] = {}


def own_fields(body: dict[str, msgspec.Raw]) -> dict[str, msgspec.Raw]:
    """What the application added to the request, with the transport's `body`."""
    return {name: raw for name, raw in body.items() if name not in _FIELDS}


_FIELDS = frozenset(ChatRequest.__struct_encode_fields__)


def read_input(request: ChatRequest, thread: Thread | None) -> tuple[RunInput, bool]:
    """The run's input, and whether the run extends the client's last message."""
    sent = list(request.messages)
    while request.trigger == "regenerate-message" and sent and sent[-1].role != "user":
        sent.pop()
    if not sent or sent[-1].role == "system":
        raise InvalidRequest("messages must end with a user's or an assistant's message.")
    stored = thread.messages if thread else []
    known = {message.id for message in (*stored, *(thread.hidden if thread else ()))}
    input = RunInput(thread_id=request.id, messages=list(_news(sent, stored, known)))
    input.client_tools = [
        client_tool(name, tool.description, tool.parameters) for name, tool in request.tools.items()
    ]
    if continues := sent[-1].role == "assistant":
        _check_latest(request, stored, known)
        input.decisions = _decisions(sent[-1], thread)
    return input, continues


def _news(sent: list[_UIMessage], stored: list[Message], known: set[str]) -> Iterator[Message]:
    open_calls = {call.id for call in _unanswered(stored) if not call.needs_approval}
    # An answer to a stored question is the server's own, whatever the client now makes of it.
    brought_along = not known
    for message in sent:
        if message.role == "system":
            yield SystemMessage("\n".join(_texts(message.parts)), id=message.id)
        elif message.role == "user":
            brought_along = message.id not in known
            if brought_along or message is sent[-1]:
                yield _read_user(message, required=message is sent[-1])
        elif brought_along and message.id not in known:
            yield from _read_assistant(message)
        else:
            yield from _results([p for p in message.parts if p.tool_call_id in open_calls])


def _unanswered(stored: list[Message]) -> list[ToolCall]:
    answered = {m.call_id for m in stored if isinstance(m, ToolMessage)}
    turns = (m for m in stored if isinstance(m, AssistantMessage))
    return [call for turn in turns for call in turn.tool_calls if call.id not in answered]


def _check_latest(request: ChatRequest, stored: list[Message], known: set[str]) -> None:
    """The client would add the run to one message, and the thread to another."""
    question = next((m.id for m in reversed(request.messages) if m.role == "user"), None)
    latest = next((m.id for m in reversed(stored) if isinstance(m, UserMessage)), None)
    answer = request.messages[-1]
    final = next((p for p in reversed(answer.parts) if p.type == "text" or p.tool_call_id), None)
    concluded = stored and isinstance(stored[-1], AssistantMessage) and not stored[-1].tool_calls
    # Two tabs can both run a call. The slower one must not set the model off again.
    answered_elsewhere = (
        concluded
        and final
        and final.tool_call_id
        and question in (latest, None)
        and {part.tool_call_id for part in answer.parts}.isdisjoint(
            c.id for c in _unanswered(stored)
        )
    )
    behind = question in known and question != latest
    if behind or answered_elsewhere or request.message_id not in (None, answer.id):
        raise InvalidRequest("Only the latest answer can be continued. Load the messages again.")


def _decisions(message: _UIMessage, thread: Thread | None) -> dict[str, Decision]:
    answers = (p.approval for p in message.parts if p.state == "approval-responded")
    decisions = {a.id: Decision(a.approved is True, reason=a.reason) for a in answers if a}
    if unknown := decisions.keys() - {call.id for call in (thread.approvals if thread else ())}:
        raise InvalidRequest(f"No call with the id {min(unknown)[:100]!r} is waiting for approval.")
    return decisions


def _read_user(message: _UIMessage, required: bool) -> UserMessage:
    content: list[str | Media] = []
    for part in message.parts:
        if part.type == "text":
            content.append(part.text)
        elif part.type == "file":
            if not part.url:
                raise InvalidRequest("A part of type file needs a url.")
            content.append(Media.from_url(part.url, part.media_type, part.filename))
    if required and not any(isinstance(part, Media) or part.strip() for part in content):
        raise InvalidRequest("The last of messages needs a text or a file.")
    match content:
        case [str(text)]:
            return UserMessage(text, id=message.id)
    return UserMessage(content, id=message.id)


def _read_assistant(message: _UIMessage) -> Iterator[Message]:
    """An answer from before the thread was here: a turn for each step, with its results."""
    steps: list[list[_Part]] = [[]]
    for part in message.parts:
        if part.type == "step-start":
            steps.append([])
        elif part.type == "text" or part.tool_call_id:
            steps[-1].append(part)
    for index, parts in enumerate(filter(None, steps)):
        tools = [part for part in parts if part.tool_call_id]
        turn = AssistantMessage("".join(_texts(parts)), tool_calls=[*map(_read_call, tools)])
        if index == 0:
            turn.id = message.id
        yield turn
        yield from _results(tools)


def _texts(parts: list[_Part]) -> Iterator[str]:
    return (part.text for part in parts if part.type == "text")


def _read_call(part: _Part) -> ToolCall:
    name = part.tool_name or part.type.removeprefix("tool-")
    return ToolCall(part.tool_call_id, name, _as_text(part.input or {}))


def _results(parts: list[_Part]) -> Iterator[ToolMessage]:
    for part in parts:
        if part.state == "output-available" and not part.preliminary:
            yield ToolMessage(part.tool_call_id, _as_text(part.output))
        elif part.state == "output-error":
            yield ToolMessage(part.tool_call_id, part.error_text or "", "error")
        elif part.state == "output-denied":
            yield ToolMessage(part.tool_call_id, "The user declined this call.", "error")


def _as_text(value: Any) -> str:
    check_nesting(value)
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
