"""The routes of `useChat`: send and resume, and two that it leaves to the application."""

import functools
from collections.abc import Iterable

import msgspec
from msgspec import Struct
from starlette.responses import Response
from starlette.types import ASGIApp

from runcast import events as ev
from runcast.agent.history import undecided_calls
from runcast.host.log import Encoder
from runcast.host.subscription import AnySubscription
from runcast.host.thread import Thread
from runcast.server.ai_sdk import encoder
from runcast.server.ai_sdk.history import chunks_of, is_cut_off, ui_messages
from runcast.server.ai_sdk.input import ChatRequest, own_fields, read_input
from runcast.server.chat.actions import choose_agent
from runcast.server.chat.errors import error_body
from runcast.server.http import Call, decode, json_response
from runcast.server.routing import Protocol, Route
from runcast.server.sse import EventStream

_HEADERS = [(b"x-vercel-ai-ui-message-stream", b"v1")]


class _Stop(Struct, rename="camel"):
    run_id: str | None = None


async def _send(call: Call) -> ASGIApp:
    request = await call.json(ChatRequest)
    thread = await call.host.threads.get(request.id, user=call.user)
    input, continues = read_input(request, thread)
    asked = None if input.decisions else request.agent_id
    input.agent_id = choose_agent(call, asked, thread.latest_run if thread else None)
    extra = own_fields(await call.json(dict[str, msgspec.Raw]))
    input.props = {name: decode(raw, object) for name, raw in extra.items()}
    # A client that continues has made the decisions itself.
    waiting = _undecided(thread) if thread and not continues else []
    return _stream(call, await call.start(input), _encoder(continues, waiting))


async def _resume(call: Call) -> ASGIApp:
    """The client rebuilds the message from `start`, so what earlier runs put in it comes first."""
    thread = await _thread(call)
    run = thread.latest_run if thread else None
    if thread is None or run is None or not (run.live or call.query.get("replay") == "true"):
        return Response(status_code=204, headers={"cache-control": "no-store"})
    answer = next((m for m in ui_messages(thread)[-1:] if m["role"] == "assistant"), None)
    if answer and run.live and is_cut_off(answer):
        answer = None
    chunks = [encoder.start(run, answer["id"]), *chunks_of(answer)] if answer else []
    if run.live:
        encode = _encoder(answer is not None, _undecided(thread))
        return _stream(call, await call.host.subscribe(run), encode, map(encoder.frame, chunks))
    chunks += encoder.ending(thread.outcomes.get(len(thread.messages), ev.Outcome("completed")))
    return _stream(call, None, encoder.encode, [*map(encoder.frame, chunks), encoder.DONE])


async def _stop(call: Call) -> Response:
    run_id = (await call.json(_Stop)).run_id
    stopped = await call.host.stop(call.params["id"], user=call.user, run_id=run_id)
    return json_response({"stopped": stopped})


async def _messages(call: Call) -> Response:
    thread = await _thread(call)
    running = bool(thread and thread.latest_run and thread.latest_run.live)
    return json_response({"messages": ui_messages(thread) if thread else [], "running": running})


async def _thread(call: Call) -> Thread | None:
    return await call.host.threads.get(call.params["id"], user=call.user)


def _undecided(thread: Thread) -> list[str]:
    return [pending.id for pending, _ in undecided_calls(thread.messages)]


def _encoder(continues: bool, waiting: list[str]) -> Encoder:
    if not continues and not waiting:
        return encoder.encode  # The one function, so that its readers share frames.
    return functools.partial(encoder.encode, continues=continues, waiting=frozenset(waiting))


def _stream(
    call: Call, subscription: AnySubscription | None, encode: Encoder, opening: Iterable[bytes] = ()
) -> EventStream:
    return EventStream(
        call.options,
        subscription,
        encode,
        opening=opening,
        heartbeat=lambda: b": heartbeat\n\n",  # Any data frame would fail the client.
        headers=_HEADERS,
    )


PROTOCOL = Protocol(
    "/api/chat",
    [
        Route("POST", "/", _send),
        Route("GET", "/{id}/stream", _resume),
        Route("POST", "/{id}/stop", _stop),
        Route("GET", "/{id}/messages", _messages),
    ],
    error_body,
)
