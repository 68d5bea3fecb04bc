"""SSE on Django 5 under ASGI, and a WebSocket on Channels.

Run: python examples/django_streaming.py
"""

import asyncio
import json
import os
from contextlib import aclosing

import uvicorn
from channels.generic.websocket import AsyncWebsocketConsumer
from channels.routing import ProtocolTypeRouter, URLRouter
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import HttpResponseBadRequest, StreamingHttpResponse
from django.urls import path

from runcast import Agent, RuncastError

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1", "localhost"])
agent = Agent(os.environ.get("RUNCAST_MODEL", "local"))


async def answer(prompt):
    """Cancelling or closing this leaves the `async with`, which closes the upstream."""
    try:
        async with agent.stream(prompt) as stream:
            async for text in stream.text():
                yield json.dumps({"text": text})
        yield json.dumps({"status": stream.result.status})
    except RuncastError as error:  # Only these are safe to show.
        yield json.dumps({"error": str(error)})


async def sse(request):
    try:
        prompt = json.loads(request.body)["prompt"]
    except (ValueError, LookupError, TypeError):
        prompt = None
    if request.content_type != "application/json" or not isinstance(prompt, str):
        return HttpResponseBadRequest('Send JSON: {"prompt": "..."}')
    frames = (f"data: {item}\n\n" async for item in answer(prompt))
    return StreamingHttpResponse(frames, content_type="text/event-stream")


class Socket(AsyncWebsocketConsumer):
    sending = None

    async def connect(self):
        headers = dict(self.scope["headers"])
        foreign = b"origin" in headers and headers[b"origin"].split(b"://")[-1] != headers[b"host"]
        await (self.close() if foreign else self.accept())

    async def receive(self, text_data="", bytes_data=None):
        # In a task, since Channels delivers no disconnect until this method has returned.
        self.sending = self.sending or asyncio.create_task(self.send_answer(text_data))

    async def send_answer(self, prompt):
        async with aclosing(answer(prompt)) as items:
            async for item in items:
                await self.send(item)

    async def disconnect(self, code):
        if self.sending:
            self.sending.cancel()
            await asyncio.gather(self.sending, return_exceptions=True)


urlpatterns = [path("sse", sse)]
app = ProtocolTypeRouter(
    {"http": get_asgi_application(), "websocket": URLRouter([path("ws", Socket.as_asgi())])}
)

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", 8000)), lifespan="off")
