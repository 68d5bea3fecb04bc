"""SSE and a WebSocket on aiohttp. Run: python examples/aiohttp_streaming.py"""

import asyncio
import json
import os
from contextlib import suppress

from aiohttp import WSMsgType, web

from runcast import Agent, RuncastError

agent = Agent(os.environ.get("RUNCAST_MODEL", "local"))


async def answer(prompt, send):
    """Cancelling this, or a failed `send`, leaves the `async with` and closes the upstream."""
    with suppress(ConnectionError):
        try:
            async with agent.stream(prompt) as stream:
                async for text in stream.text():
                    await send({"text": text})
            await send({"status": stream.result.status})
        except RuncastError as error:  # Only these are safe to show.
            await send({"error": str(error)})


async def sse(request):
    try:
        prompt = (await request.json())["prompt"]
    except (ValueError, LookupError, TypeError):
        prompt = None
    if request.content_type != "application/json" or not isinstance(prompt, str):
        raise web.HTTPBadRequest(text='Send JSON: {"prompt": "..."}')
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await answer(prompt, lambda item: response.write(f"data: {json.dumps(item)}\n\n".encode()))
    return response


async def websocket(request):
    origin = request.headers.get("origin")
    if origin and origin.partition("://")[2] != request.host:
        raise web.HTTPForbidden
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    if (message := await socket.receive()).type is WSMsgType.TEXT:
        sending = asyncio.create_task(answer(message.data, socket.send_json))
        try:
            await socket.receive()  # Only reading notices a client that leaves during a silence.
        finally:
            sending.cancel()
    return socket


app = web.Application()
app.add_routes([web.post("/sse", sse), web.get("/ws", websocket)])

if __name__ == "__main__":
    # Without handler_cancellation, aiohttp lets a handler run on after its client has gone.
    port = int(os.environ.get("PORT", 8000))
    web.run_app(app, host="127.0.0.1", port=port, handler_cancellation=True)
