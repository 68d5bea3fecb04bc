"""The routes of a run: start it, join it, stop it."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct
from starlette.responses import Response

from runcast import events as ev
from runcast.agent.run import RunInput
from runcast.errors import NotFound, ReplayUnavailable
from runcast.host.log import Encoder
from runcast.host.thread import Thread
from runcast.server.agui import encoder
from runcast.server.agui.input import SUGGEST_TOOL, RunAgentInput, read_input
from runcast.server.agui.snapshot import encoded_messages, restore
from runcast.server.http import Call, decode, json_response
from runcast.server.sse import EventStream


class _Connect(Struct, rename="camel"):
    thread_id: str
    protocol_version: str | None = None
    messages: list[msgspec.Raw] = []
    state: msgspec.Raw = msgspec.Raw(b"{}")


class _Known(Struct):
    id: str
    role: str


class _Stop(Struct, rename="camel", forbid_unknown_fields=True):
    run_id: str | None = None


def _agent_id(call: Call) -> str:
    if call.params["agent"] not in call.host.agents:
        raise NotFound(f"There is no such agent. The agents are: {', '.join(call.host.agents)}.")
    return call.params["agent"]


async def _read(call: Call) -> tuple[RunInput, bool]:
    agent_id, wire = _agent_id(call), await call.json(RunAgentInput)
    return read_input(wire, agent_id), wire.protocol_version is None


async def _stream(call: Call, input: RunInput, legacy: bool) -> EventStream:
    try:
        subscription = await call.start(input)
    except ReplayUnavailable:  # The same run again, long after: the reset is the whole thread.
        return await _whole_thread(call, _Connect(input.thread_id), legacy)
    return EventStream(call.options, subscription, _encoder(legacy))


async def run(call: Call) -> EventStream:
    return await _stream(call, *await _read(call))


async def suggest(call: Call) -> EventStream:
    input, legacy = await _read(call)
    input.stored = False
    if any(tool.name == SUGGEST_TOOL for tool in input.client_tools):
        input.tool_choice = SUGGEST_TOOL
    return await _stream(call, input, legacy)


async def connect(call: Call) -> EventStream:
    _agent_id(call)
    request = await call.json(_Connect)
    return await _whole_thread(call, request, request.protocol_version is None)


async def _whole_thread(call: Call, request: _Connect, legacy: bool) -> EventStream:
    thread = await call.host.threads.get(request.thread_id, user=call.user)
    opening: Iterator[encoder.Json] = iter(())
    if not call.options.replay:
        opening = _clients_own(request, thread, legacy)
    elif thread is not None:
        opening = stored_events(thread, legacy)
    latest = thread.latest_run if thread else None
    subscription = await call.host.subscribe(latest) if latest and latest.live else None
    frames = map(encoder.frame, opening)
    return EventStream(call.options, subscription, _encoder(legacy), opening=frames)


def stored_events(thread: Thread, legacy: bool = False) -> Iterator[encoder.Json]:
    messages = encoded_messages(thread.messages, legacy)
    return restore(thread.info.id, messages, thread.state, _standing(thread), legacy)


def _clients_own(request: _Connect, thread: Thread | None, legacy: bool) -> Iterator[encoder.Json]:
    """A connect erases the client's messages, so with replay off it gets its own back."""
    known = [decode(message, _Known) for message in request.messages]
    if thread and thread.latest_run and thread.latest_run.live:
        # The live run is about to be replayed from its start, which would double its output.
        stored = {message.id for message in thread.messages}
        while known and known[-1].role != "user" and known[-1].id not in stored:
            known.pop()
    # Encoded again, since the client's spelling may hold line breaks.
    messages = [msgspec.json.encode(decode(m, dict)) for m in request.messages[: len(known)]]
    state: Any = decode(request.state, object)
    return restore(request.thread_id, messages, state, _standing(thread), legacy)


def _standing(thread: Thread | None) -> ev.Outcome:
    """What the thread still waits for. An old failure is left out: it would be raised again."""
    if thread is None or thread.latest_run is None or thread.latest_run.live:
        return ev.Outcome("completed")
    return ev.Outcome("completed", approvals=thread.approvals, interrupts=thread.interrupts)


def _encoder(legacy: bool) -> Encoder:
    return encoder.encode_legacy if legacy else encoder.encode


async def stop(call: Call) -> Response:
    _agent_id(call)
    run_id = (await call.json(_Stop)).run_id
    if not await call.host.stop(call.params["thread"], user=call.user, run_id=run_id):
        return json_response({"stopped": False, "message": "There is no such run in flight."})
    interrupt = {"type": "RUN_ERROR", "message": "The run was stopped.", "code": "STOPPED"}
    return json_response({"stopped": True, "interrupt": interrupt})
