"""For the chat page's browser tests: the page as a user works it, and a model that waits."""

import asyncio
import contextlib

import aiohttp
from aiohttp import web
from playwright.async_api import expect

from runcast.models.base import Reply

expect.set_options(timeout=30_000)


class ChatPage:
    def __init__(self, page):
        self.page = page
        self.box = page.get_by_role("textbox", name="Message")
        self.questions = page.get_by_role("article", name="You")
        self.answers = page.get_by_role("article", name="Assistant")
        self.answer = self.answers.last
        self.text = self.answer.locator("> .markdown")
        self.threads = page.locator("#threads a")
        self.dialog = page.get_by_role("dialog")
        self.notice = page.get_by_role("alert")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def open(self, url):
        await self.page.goto(url)
        await self.is_new()
        return self

    async def is_new(self):
        await expect(self.page.locator("#welcome")).to_be_visible()

    async def new(self):
        await self.page.get_by_role("link", name="New chat").click()
        await self.is_new()

    async def send(self, message):
        await self.box.fill(message)
        await expect(self.button("Send")).to_be_enabled()
        await self.box.press("Enter")

    async def ask(self, message):
        await self.send(message)
        await self.finished()

    async def shows(self, text):
        await expect(self.text).to_have_text(text)

    async def finished(self, text=None):
        await expect(self.answer).to_have_attribute("aria-busy", "false")
        if text is not None:
            await self.shows(text)


class LiveModel:
    """Says what the test tells it to, when it does."""

    name = "live"

    def __init__(self):
        self.calls = 0
        self._pieces = asyncio.Queue()

    def say(self, *pieces):
        for piece in pieces:
            self._pieces.put_nowait(piece)

    def end(self, *pieces):
        self.say(*pieces, Reply())

    async def generate(self, request, emit):
        self.calls += 1
        while not isinstance(piece := await self._pieces.get(), Reply):
            await emit([piece])
        return piece


class Proxy:
    """Strips `/prefix`, adds no header, and treats event streams as `streams` says."""

    def __init__(self, target):
        self.target = target
        self.streams = "pass"
        self.down = False
        self.seen = []
        self._open = set()

    def cut(self):
        for transport in self._open:
            transport.abort()

    @contextlib.asynccontextmanager
    async def serving(self):
        runner = web.ServerRunner(
            web.Server(self._forward, handler_cancellation=True), shutdown_timeout=0.1
        )
        async with aiohttp.ClientSession(auto_decompress=False) as self._client:
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}/prefix"
            try:
                yield self
            finally:
                await runner.cleanup()

    async def _forward(self, request):
        streams = self.streams if request.headers.get("accept") == "text/event-stream" else "pass"
        self.seen.append(request)
        if not request.path.startswith("/prefix"):
            return web.Response(status=404)
        if self.down or streams == "refuse":
            return web.Response(status=502, text="<h1>Bad Gateway</h1>")
        url, body = self.target + request.raw_path.removeprefix("/prefix"), await request.read()
        self._open.add(request.transport)
        async with self._client.request(
            request.method, url, headers=request.headers, data=body or None
        ) as upstream:
            if streams == "lose":
                return web.Response(status=504)
            if streams == "buffer":
                return web.Response(body=await upstream.read(), content_type=upstream.content_type)
            response = web.StreamResponse(status=upstream.status, headers=upstream.headers)
            await response.prepare(request)
            async for chunk in upstream.content.iter_any():
                await response.write(chunk)
            return response
