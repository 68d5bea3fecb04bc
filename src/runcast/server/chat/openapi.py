"""The chat API's OpenAPI description, made from the types that its routes read and write."""

from typing import Any

import msgspec
from starlette.responses import Response

from runcast.server.chat import shapes
from runcast.server.chat.errors import STATUS_OF_CODE
from runcast.server.http import Call, json_response
from runcast.server.options import ServerOptions

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_DATA_OF_EVENT = {
    "connected": shapes.Connected,
    "plan": shapes.Plan,
    "thinking": shapes.Thinking,
    "step": shapes.Step,
    "token": shapes.Token,
    "heartbeat": None,
    "done": shapes.Done,
    "error": shapes.Error,
}
_BODIES = (shapes.ChatRequest, shapes.ApprovalsRequest, shapes.StopRequest)
_ANSWERS = (shapes.Stopped, shapes.History)


async def openapi(call: Call) -> Response:
    base = call.scope["path"].rstrip("/").removesuffix("/openapi.json")
    return json_response(describe(call.options, base or "/"))


def describe(options: ServerOptions, base: str) -> Json:
    kinds = [*filter(None, _DATA_OF_EVENT.values()), *_BODIES, *_ANSWERS]
    _, schemas = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    schemas["Error"]["properties"]["code"]["enum"] = [*STATUS_OF_CODE]
    schemas["Envelope"] = {"oneOf": [_envelope(*pair) for pair in _DATA_OF_EVENT.items()]}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Runcast chat API",
            "version": options.version,
            "description": "The WebSocket at /ws takes the same requests and sends Envelopes.",
        },
        "servers": [{"url": base}],
        "security": [{"token": []}] if isinstance(options.auth, str) else [],
        "paths": _paths(options.debug),
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _paths(debug: bool) -> Json:
    session = _parameter("sessionId", "path", required=True)
    cursor = _parameter("Last-Event-ID", "header")
    events, done = {"text/event-stream": {"schema": _ref("Envelope")}}, _json("Done")
    paths = {
        "/": {"post": _operation("ask", "Ask, and wait for the answer", done, "ChatRequest")},
        "/stream": {
            "post": _operation("stream", "Ask, and stream", events, "ChatRequest", cursor),
        },
        "/{sessionId}/stream": {
            "get": _operation(
                *("resume", "Read a run from its start, or after an event", events, None),
                *(session, cursor, _parameter("streamId", "query")),
            )
        },
        "/{sessionId}/stop": {
            "post": _operation("stop", "Stop the run", _json("Stopped"), "StopRequest", session)
        },
        "/{sessionId}/approvals": {
            "post": _operation(
                *("decide", "Approve or deny calls, and carry on", done | events),
                *("ApprovalsRequest", session, cursor),
            )
        },
        "/{sessionId}/messages": {
            "get": _operation("messages", "Read the history", _json("History"), None, session)
        },
    }
    if debug:
        query = _parameter("message", "query", required=True), _parameter("sessionId", "query")
        paths["/stream"]["get"] = _operation(
            "debugStream", "Ask from curl or an EventSource", events, None, *query, cursor
        )
    return paths


def _operation(name: str, summary: str, content: Json, body: str | None, *parameters: Json) -> Json:
    responses: Json = {
        "200": {"description": "Success.", "content": content},
        "default": {"description": "An error.", "content": _json("Error")},
    }
    if "text/event-stream" in content:
        responses["200"]["description"] += " In a stream, the data of each event is an Envelope."
        responses["204"] = {"description": "There is nothing to send."}
    operation: Json = {"operationId": name, "summary": summary, "parameters": parameters}
    if body is not None:
        operation["requestBody"] = {"required": body != "StopRequest", "content": _json(body)}
    return operation | {"responses": responses}


def _envelope(event: str, data: type | None) -> Json:
    properties = {
        "event": {"const": event},
        "sessionId": {"type": ["string", "null"]},
        "seq": {"type": "integer"},
        "timestamp": {"type": "string", "format": "date-time"},
        "data": _ref(data.__name__) if data else {"type": "object"},
    }
    return {"title": event, "type": "object", "properties": properties, "required": [*properties]}


def _parameter(name: str, place: str, required: bool = False) -> Json:
    return {"name": name, "in": place, "required": required, "schema": {"type": "string"}}


def _json(name: str) -> Json:
    return {"application/json": {"schema": _ref(name)}}


def _ref(name: str) -> Json:
    return {"$ref": _REFERENCE.format(name=name)}
