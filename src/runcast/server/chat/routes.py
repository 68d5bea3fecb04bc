"""The chat API's routes over HTTP."""

import asyncio

import msgspec
from starlette.responses import Response
from starlette.types import ASGIApp

from runcast import events as ev
from runcast.errors import InvalidRequest
from runcast.host.subscription import AnySubscription
from runcast.server.chat import actions, encoder, payloads, shapes, websocket
from runcast.server.chat.errors import error_body, error_of, error_response
from runcast.server.chat.openapi import openapi
from runcast.server.http import Call, decode, json_response
from runcast.server.options import ServerOptions
from runcast.server.routing import Protocol, Route
from runcast.server.sse import EventStream


def protocol(options: ServerOptions) -> Protocol:
    routes = [
        Route("POST", "/stream", _stream),
        Route("POST", "/", _answer),
        Route("GET", "/{sessionId}/stream", _resume),
        Route("POST", "/{sessionId}/stop", _stop),
        Route("POST", "/{sessionId}/approvals", _approvals),
        Route("GET", "/{sessionId}/messages", _messages),
        Route("WEBSOCKET", "/ws", websocket.connect),
        Route("GET", "/openapi.json", openapi),
    ]
    if options.debug:
        routes.append(Route("GET", "/stream", _debug_stream))
    return Protocol("/api/v1/chat", routes, error_body)


async def _answer(call: Call) -> Response:
    return await _as_json(call, await actions.ask(call, await call.json(shapes.ChatRequest)))


async def _stream(call: Call) -> ASGIApp:
    request = await call.json(shapes.ChatRequest)
    if call.headers.get("last-event-id"):  # Some libraries reconnect by posting again.
        return await _after_cursor(call, request.session_id, request.stream_id)
    return _as_stream(call, await actions.ask(call, request))


async def _debug_stream(call: Call) -> ASGIApp:
    request = decode(msgspec.json.encode(dict(call.query)), shapes.ChatRequest)
    if call.headers.get("last-event-id"):
        return await _after_cursor(call, request.session_id, request.stream_id)
    subscription = await actions.ask(call, request)
    # An `EventSource` that lost its connection with no cursor in hand would ask again.
    return _as_stream(call, subscription, encoder.cursor_frame(subscription.ref, 0))


async def _resume(call: Call) -> ASGIApp:
    session_id, stream_id = call.params["sessionId"], call.query.get("streamId")
    if call.headers.get("last-event-id"):
        return await _after_cursor(call, session_id, stream_id)
    return _as_stream(call, await actions.resume(call, session_id, stream_id))


async def _after_cursor(call: Call, session_id: str | None, stream_id: str | None) -> ASGIApp:
    run_id, after = encoder.read_cursor(call.headers["last-event-id"])
    if stream_id not in (None, run_id):
        raise InvalidRequest("Last-Event-ID belongs to another run than streamId.")
    return _as_stream(call, await actions.resume(call, session_id or run_id, run_id, after))


async def _approvals(call: Call) -> ASGIApp:
    session_id, request = call.params["sessionId"], await call.json(shapes.ApprovalsRequest)
    if "text/event-stream" not in call.headers.get("accept", ""):
        return await _as_json(call, await actions.decide(call, session_id, request))
    if call.headers.get("last-event-id"):
        return await _after_cursor(call, session_id, request.stream_id)
    return _as_stream(call, await actions.decide(call, session_id, request))


async def _stop(call: Call) -> Response:
    request = await call.json(shapes.StopRequest)
    return json_response(await actions.stop(call, call.params["sessionId"], request))


async def _messages(call: Call) -> Response:
    return json_response(await actions.history(call, call.params["sessionId"]))


def _as_stream(call: Call, subscription: AnySubscription | None, first: bytes = b"") -> ASGIApp:
    if subscription is None:
        return Response(status_code=204, headers={"cache-control": "no-store"})
    run, start = subscription.ref, subscription.position
    connected = shapes.Connected(run.thread.id, run.id)
    return EventStream(
        call.options,
        subscription,
        encoder.encode,
        opening=[first + encoder.connection_frame("connected", run, start, connected)],
        heartbeat=lambda: encoder.connection_frame("heartbeat", run, subscription.position, {}),
    )


async def _as_json(call: Call, subscription: AnySubscription) -> Response:
    ending = asyncio.create_task(_last_event(subscription))
    leaving = asyncio.create_task(_disconnect(call))
    try:
        await asyncio.wait([ending, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        ending.cancel()
        leaving.cancel()
        subscription.release()
    if not ending.done():
        return Response(status_code=499)  # For the access log: nobody is there to read it.
    if (failure := ending.result().outcome.error) is not None:
        return error_response(error_of(failure))
    return json_response(payloads.done_of(subscription.ref.thread.id, ending.result()))


async def _last_event(subscription: AnySubscription) -> ev.RunEnded:
    while not isinstance(last := (await subscription.read())[-1], ev.RunEnded):
        pass
    return last


async def _disconnect(call: Call) -> None:
    while (await call.receive())["type"] != "http.disconnect":
        pass
