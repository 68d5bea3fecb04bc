"""SSE and a WebSocket on Tornado, with callbacks. Run: python examples/tornado_streaming.py"""

import asyncio
import json
import logging
import os
from contextlib import suppress

from tornado.iostream import StreamClosedError
from tornado.web import Application, HTTPError, RequestHandler
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from runcast import Agent, RuncastError

agent = Agent(os.environ.get("RUNCAST_MODEL", "local"))


def answer(prompt, write):
    """Start a run. Cancelling the handle closes the upstream."""

    async def send(**item):
        with suppress(StreamClosedError, WebSocketClosedError):
            await write(json.dumps(item))

    async def on_error(error):
        logging.warning("The run failed: %r", error)
        # Only Runcast's own errors are safe to show.
        await send(error=str(error) if isinstance(error, RuncastError) else "The run failed.")

    return agent.stream(prompt).listen(
        on_token=lambda text: send(text=text),
        on_complete=lambda result: send(status=result.status),
        on_error=on_error,
    )


class Events(RequestHandler):
    handle = None

    async def post(self):
        if not self.request.headers.get("content-type", "").startswith("application/json"):
            raise HTTPError(415)
        self.set_header("content-type", "text/event-stream")
        try:
            self.handle = answer(json.loads(self.request.body)["prompt"], self.write_frame)
        except (ValueError, LookupError, TypeError):
            raise HTTPError(400) from None
        await self.handle

    def write_frame(self, data):
        self.write(f"data: {data}\n\n")
        return self.flush()

    def on_connection_close(self):
        if self.handle:
            self.handle.cancel()


class Socket(WebSocketHandler):
    handle = None

    def on_message(self, prompt):
        try:
            self.handle = self.handle or answer(prompt, self.write_message)
        except (ValueError, TypeError):
            self.close(1003, "Send a prompt as text.")

    def on_close(self):
        if self.handle:
            self.handle.cancel()


async def main():
    app = Application([("/sse", Events), ("/ws", Socket)])
    app.listen(int(os.environ.get("PORT", 8000)), "127.0.0.1")
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
