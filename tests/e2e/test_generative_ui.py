"""The generative UI example in Chromium, on the real CopilotKit packages and a real MCP server."""

import contextlib
import re
import sys

import pytest
from playwright.async_api import expect

from tests.support.agui import Client
from tests.support.node import npm, npm_install
from tests.support.servers import ROOT, free_port, process, runcast_serve, until

EXAMPLE = ROOT / "examples" / "generative-ui"
PATIENT = {"timeout": 90_000}

# The example's host, with a model that stops in mid-chart until the file `go` exists.
GATED = """
import asyncio, os
from server import agent, host

generate = agent.model.generate

async def gated(request, emit):
    written = ""

    async def hold(deltas):
        nonlocal written
        await emit(deltas)
        written += "".join(getattr(delta, "text", "") for delta in deltas)
        while "Summer 90</p>" in written and not os.path.exists("go"):
            await asyncio.sleep(0.02)

    return await generate(request, hold)

agent.model.generate = gated
"""


@pytest.fixture(scope="module")
def built():
    npm_install(EXAMPLE)
    npm(EXAMPLE, "run", "build", "--", "--logLevel", "error")


@pytest.fixture
async def site(built, page, tmp_path):
    """The open page's server. `restart()` kills it and starts another."""
    (tmp_path / "gated.py").write_text(GATED)
    port, mcp_port, web_port = free_port(), free_port(), free_port()
    url = f"http://127.0.0.1:{port}"
    env = {"PYTHONPATH": str(EXAMPLE), "MCP_URL": f"http://127.0.0.1:{mcp_port}/mcp", "MODEL": ""}
    vite = ("node", "node_modules/vite/bin/vite.js", "preview", "--host", "127.0.0.1")
    with contextlib.ExitStack() as stack:

        class Site:
            server = None

            def restart(self):
                if self.server:
                    self.server.kill()
                    self.server.wait()
                serve = runcast_serve("gated:host", port=port, env=env, cwd=tmp_path)
                self.server = stack.enter_context(serve)

        counter = (sys.executable, EXAMPLE / "counter_server.py", mcp_port)
        stack.enter_context(process(*counter, port=mcp_port))
        web = stack.enter_context(
            process(*vite, "--port", web_port, port=web_port, cwd=EXAMPLE, env={"RUNCAST_URL": url})
        )
        site = Site()
        site.restart()
        errors = []
        page.on("pageerror", errors.append)
        page.set_default_timeout(PATIENT["timeout"])
        await page.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), lambda r: r.abort())
        async with page.expect_response("**/connect"):
            await page.goto(f"{web.url}/?thread=t")
        yield site
        assert not errors


async def say(page, text):
    await page.get_by_test_id("copilot-chat-textarea").fill(text)
    await page.get_by_test_id("copilot-send-button").click()


async def answered(page, text, times=1):
    await expect(page.get_by_text(text)).to_have_count(times, **PATIENT)
    await idle(page)


async def idle(page):
    await expect(page.locator("[data-copilot-running=true]")).to_have_count(0, **PATIENT)


def sandbox(page):
    return page.frame_locator("iframe.websandbox__frame")


def widget(page):
    return page.get_by_test_id("mcp-app-iframe").content_frame.frame_locator("iframe")


async def visible(locator):
    await expect(locator).to_be_visible(**PATIENT)


async def test_all_three_work_and_come_back(site, page, http, tmp_path):
    await page.set_viewport_size({"width": 900, "height": 1600})
    await say(page, "A booking, please")
    await answered(page, "There it is.")
    await page.get_by_label("Name").fill("Grace")
    await page.get_by_role("button", name="Book it").click()
    await answered(page, "Booked for Grace.")

    await say(page, "A chart")
    await visible(sandbox(page).get_by_text("Summer 90"))
    await expect(sandbox(page).get_by_text("Winter 25")).to_have_count(0)
    await page.reload()
    await visible(sandbox(page).get_by_text("Summer 90"))
    (tmp_path / "go").touch()
    await visible(sandbox(page).get_by_text("Total 220"))
    await answered(page, "There it is.", 2)

    await say(page, "The counter")
    await answered(page, "There it is.", 3)
    await visible(widget(page).get_by_text("Count: 0"))
    await widget(page).get_by_role("button").click()
    await visible(widget(page).get_by_text("Count: 1"))

    for count, before in ((2, lambda: None), (3, site.restart)):
        before()
        await page.reload()
        await visible(page.get_by_text("A table for two at 19:30"))
        await visible(sandbox(page).get_by_text("Total 220"))
        await visible(widget(page).get_by_text("Count: 0"))
        await widget(page).get_by_role("button").click()
        await visible(widget(page).get_by_text(f"Count: {count}"))
    await page.get_by_role("button", name="Book it").click()
    await answered(page, "Booked for Ada.")

    _, stored = await Client(http, site.server.url).request("GET", "/agui/threads/t/messages")
    calls = [call["name"] for m in stored["messages"] for call in m.get("toolCalls", ())]
    assert calls == [
        "render_a2ui",
        "log_a2ui_event",
        "generateSandboxedUi",
        "counter__show",
        "log_a2ui_event",
    ]


async def test_a_page_cut_off_by_a_crash_stops_spinning(site, page, http):
    spinner = page.locator("svg[style*=ck-spin]")
    await say(page, "A chart")
    await visible(sandbox(page).get_by_text("Summer 90"))
    await visible(spinner)
    site.restart()
    client = Client(http, site.server.url)
    await until(lambda: client.connect("t"), 90)  # It ends once the run is found to be lost.
    await page.reload()
    await visible(sandbox(page).get_by_text("Summer 90"))
    await expect(spinner).to_have_count(0)
