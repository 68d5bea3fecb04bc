"""AG-UI's `RunAgentInput`, read into the neutral vocabulary."""

from typing import Any, Literal

from msgspec import Struct

from runcast import events as ev
from runcast.agent.run import Decision, Run, RunInput
from runcast.errors import InvalidRequest
from runcast.host.records import check_nesting
from runcast.messages import (
    AssistantMessage,
    Media,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from runcast.server.agui.encoder import present
from runcast.server.client_tools import client_tool

SUGGEST_TOOL = "copilotkitSuggest"
_DEFAULT_TYPES = {"image": "image/*", "audio": "audio/*", "video": "video/*"}


class _Wire(Struct, rename="camel", omit_defaults=True):
    pass


class _Source(_Wire):
    type: Literal["data", "url"]
    value: str
    mime_type: str | None = None


class _Part(_Wire):
    type: Literal["text", "image", "audio", "video", "document", "binary"]
    text: str = ""
    source: _Source | None = None
    metadata: Any = None
    # Clients from before 1.0 send a flat `binary` part.
    mime_type: str | None = None
    data: str | None = None
    url: str | None = None
    filename: str | None = None


class _Function(_Wire):
    name: str
    arguments: str = ""


class _Call(_Wire):
    id: str
    function: _Function


class WireMessage(_Wire):
    id: str
    role: Literal["system", "developer", "user", "assistant", "tool", "reasoning", "activity"]
    content: str | list[_Part] | dict[str, Any] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str = ""
    error: str | None = None


class _Tool(_Wire):
    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None


class _Context(_Wire):
    description: str
    value: str


class _Resume(_Wire):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunAgentInput(_Wire):
    thread_id: str
    run_id: str
    messages: list[WireMessage]
    protocol_version: str | None = None
    state: Any = None
    tools: list[_Tool] | None = None
    context: list[_Context] | None = None
    forwarded_props: Any = None
    resume: list[_Resume] | None = None


class _NoMcpApps:
    """Answers a widget's request, which is no turn of the chat, unless the plug-in does."""

    async def drive(self, run: Run) -> ev.Outcome:
        return ev.Outcome("completed", output={"error": "MCP Apps are off for this agent."})


def read_input(wire: RunAgentInput, agent_id: str) -> RunInput:
    props = wire.forwarded_props if isinstance(wire.forwarded_props, dict) else {}
    tools = {t.name: client_tool(t.name, t.description, t.parameters) for t in wire.tools or ()}
    # A client may force a tool of its own, and none of the server's.
    match props.get("toolChoice"):
        case {"function": {"name": str(name)}} if name in tools:
            tool_choice: str | None = name
        case _:
            tool_choice = None
    from_widget = "__proxiedMCPRequest" in props
    return RunInput(
        messages=read_messages(wire.messages),
        thread_id=wire.thread_id,
        run_id=wire.run_id,
        agent_id=agent_id,
        state=wire.state,
        decisions={entry.interrupt_id: _read_decision(entry) for entry in wire.resume or ()},
        context=[(entry.description, entry.value) for entry in wire.context or ()],
        client_tools=list(tools.values()),
        tool_choice=tool_choice,
        props=props,
        source=_NoMcpApps() if from_widget else None,
        stored=tool_choice != SUGGEST_TOOL and not from_widget,
    )


def _read_decision(entry: _Resume) -> Decision:
    check_nesting(entry.payload)
    resume = present(interruptId=entry.interrupt_id, status=entry.status, payload=entry.payload)
    answer = entry.payload if isinstance(entry.payload, dict) else {"approved": entry.payload}
    arguments, reason = answer.get("arguments"), answer.get("reason")
    approved = entry.status == "resolved" and answer.get("approved") is True
    if arguments is not None and not isinstance(arguments, dict):
        # An HTTP error would leave the chat blocked, and the old arguments were not approved.
        return Decision(False, None, "The edited arguments were not a JSON object.", resume)
    return Decision(approved, arguments, reason if isinstance(reason, str) else None, resume)


def read_messages(wire: list[WireMessage]) -> list[Message]:
    """Reasoning and activity are left out: only the server's own copies of those count."""
    messages: list[Message] = []
    for message in wire:
        if message.role in ("reasoning", "activity"):
            continue
        content = _read_content(message)
        text = content if isinstance(content, str) else UserMessage(content).text
        if message.role == "user":
            messages.append(UserMessage(content, id=message.id))
        elif message.role == "assistant":
            calls = [
                ToolCall(call.id, call.function.name, call.function.arguments)
                for call in message.tool_calls or ()
            ]
            messages.append(AssistantMessage(text, tool_calls=calls, id=message.id))
        elif message.role == "tool":
            result = ToolMessage(message.tool_call_id, text or message.error or "", id=message.id)
            result.status = "error" if message.error else "ok"
            messages.append(result)
        else:
            messages.append(SystemMessage(text, id=message.id))
    return messages


def _read_content(message: WireMessage) -> str | list[str | Media]:
    if isinstance(message.content, dict):
        raise InvalidRequest(f"The content of a {message.role} message is a string or a list.")
    if isinstance(message.content, list):
        return [_read_part(part) for part in message.content]
    return message.content or ""


def _read_part(part: _Part) -> str | Media:
    if part.type == "text":
        return part.text
    source = part.source or _Source("data" if part.data else "url", part.data or part.url or "")
    if not source.value:
        raise InvalidRequest(f"A part of type {part.type} needs a source with data or a URL.")
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else part.filename
    name = name if isinstance(name, str) else None
    media_type = (
        source.mime_type or part.mime_type or _DEFAULT_TYPES.get(part.type, "application/pdf")
    )
    if source.type == "data":
        return Media(media_type, source.value, name=name)
    return Media.from_url(source.value, media_type, name)
