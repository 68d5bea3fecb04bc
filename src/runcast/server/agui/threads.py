"""The `/threads` routes."""

from msgspec import Struct
from starlette.responses import Response

from runcast.errors import InvalidRequest, NotFound
from runcast.host.records import ThreadInfo
from runcast.host.thread import Thread
from runcast.server.agui.encoder import Json
from runcast.server.agui.runs import stored_events
from runcast.server.agui.snapshot import in_client_order, write_messages
from runcast.server.http import Call, iso_time, json_response


class _Change(Struct):
    name: str | None = None
    archived: bool | None = None


async def listing(call: Call) -> Response:
    call.require_listing()
    query = call.query
    limit = query.get("limit", "100")
    if not (limit.isascii() and limit.isdigit() and len(limit) < 10):
        raise InvalidRequest("limit must be a whole number.")
    threads, cursor = await call.host.threads.page(
        user=call.user,
        agent=query.get("agentId") or None,
        with_archived=query.get("includeArchived") == "true",
        limit=int(limit),
        cursor=query.get("cursor") or None,
    )
    return json_response({"threads": [_record(call, t) for t in threads], "nextCursor": cursor})


def _record(call: Call, info: ThreadInfo) -> Json:
    return {
        "id": info.id,
        "agentId": info.agent_id,
        "name": info.name,
        "archived": info.archived,
        "createdAt": iso_time(info.created_at),
        "updatedAt": iso_time(info.updated_at),
        "lastRunAt": iso_time(info.updated_at),
        "organizationId": "",
        "createdById": call.user or "",
    }


async def _thread(call: Call) -> Thread | None:
    return await call.host.threads.get(call.params["thread"], user=call.user)


async def messages(call: Call) -> Response:
    thread = await _thread(call)
    written = list(write_messages(in_client_order(thread.messages if thread else ())))
    for message in written:
        if "toolCalls" in message:
            message["toolCalls"] = [
                {"id": c["id"], "name": c["function"]["name"], "args": c["function"]["arguments"]}
                for c in message["toolCalls"]
            ]
    return json_response({"messages": written})


async def events(call: Call) -> Response:
    thread = await _thread(call)
    return json_response({"events": list(stored_events(thread)) if thread else []})


async def state(call: Call) -> Response:
    thread = await _thread(call)
    return json_response({"state": thread.state if thread else None})


async def _update(call: Call, change: _Change) -> ThreadInfo:
    info = await call.host.threads.update(
        call.params["thread"], user=call.user, name=change.name, archived=change.archived
    )
    if info is None:
        raise NotFound("There is no such thread.")
    return info


async def update(call: Call) -> Response:
    return json_response(_record(call, await _update(call, await call.json(_Change))))


async def archive(call: Call) -> Response:
    await call.json(_Change)
    info = await _update(call, _Change(archived=True))
    return json_response({"threadId": info.id, "archived": True})


async def delete(call: Call) -> Response:
    await call.json(_Change)
    if not await call.host.threads.delete(call.params["thread"], user=call.user):
        raise NotFound("There is no such thread.")
    return json_response({"threadId": call.params["thread"], "deleted": True})


async def clear(call: Call) -> Response:
    call.require_listing()
    await call.json(_Change)
    await call.host.threads.clear(user=call.user)
    return Response(status_code=204)
