"""SSE and a WebSocket on FastAPI. Run: python examples/fastapi_streaming.py"""

import asyncio
import json
import os
from contextlib import aclosing, suppress

import uvicorn
from fastapi import FastAPI, WebSocket, WebSocketDisconnect
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from runcast import Agent, RuncastError

agent = Agent(os.environ.get("RUNCAST_MODEL", "local"))
app = FastAPI()


class Question(BaseModel):
    prompt: str


async def answer(prompt):
    """Cancelling or closing this leaves the `async with`, which closes the upstream."""
    try:
        async with agent.stream(prompt) as stream:
            async for text in stream.text():
                yield {"text": text}
        yield {"status": stream.result.status}
    except RuncastError as error:  # Only these are safe to show.
        yield {"error": str(error)}


@app.post("/sse")
async def sse(question: Question):
    frames = (f"data: {json.dumps(item)}\n\n" async for item in answer(question.prompt))
    return StreamingResponse(frames, media_type="text/event-stream")


@app.websocket("/ws")
async def websocket(socket: WebSocket):
    host, origin = socket.headers["host"], socket.headers.get("origin")
    if origin and origin.partition("://")[2] != host:
        await socket.close()
        return

    async def send(prompt):
        with suppress(WebSocketDisconnect):
            async with aclosing(answer(prompt)) as items:
                async for item in items:
                    await socket.send_json(item)

    await socket.accept()
    with suppress(WebSocketDisconnect):
        sending = asyncio.create_task(send(await socket.receive_text()))
        try:
            await socket.receive()  # Only reading notices a client that leaves during a silence.
        finally:
            sending.cancel()


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", 8000)))
