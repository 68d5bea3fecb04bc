"""The CopilotKit example in Chromium, against the scripted provider."""

import re
import sys

import pytest
from playwright.async_api import expect

from tests.support.node import npm, npm_install
from tests.support.servers import ROOT, free_port, process
from tests.support.upstream import words

EXAMPLE = ROOT / "examples" / "copilotkit"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def built():
    npm_install(EXAMPLE)
    npm(EXAMPLE, "run", "build", "--", "--logLevel", "error")


@pytest.fixture
def server(built, upstream, tmp_path):
    port = free_port()
    command = (sys.executable, "-m", "uvicorn", "server:app", "--app-dir", EXAMPLE, "--port", port)
    env = {"RUNCAST_MODEL": "openai-compatible:mock", "RUNCAST_BASE_URL": upstream.base_url}
    with process(*command, port=port, env=env, cwd=tmp_path) as child:
        yield child


class Tab:
    def __init__(self, page):
        self.page = page
        self.questions = page.get_by_test_id("copilot-user-message")
        self.answers = page.get_by_test_id("copilot-assistant-message")
        self.button = page.get_by_test_id("copilot-send-button")
        self.approval = page.get_by_role("group", name="Approval")
        self.todos = page.get_by_role("complementary", name="To do")
        self.threads = page.get_by_role("navigation", name="Threads").get_by_role("listitem")

    async def open(self, url):
        async with self.page.expect_response(re.compile("/connect$")):
            await self.page.goto(url)
        return self

    async def idle(self):
        await expect(self.page.locator("[data-copilot-running=false]")).to_be_visible()

    async def sees_the_answer_grow(self):
        """From its first word, with none missing and none doubled."""
        await expect(self.answers).to_contain_text("w3 ")
        seen = len((await self.answers.inner_text()).split())
        await expect(self.answers).to_contain_text(re.compile(f"^{words(seen + 10)}"))

    async def say(self, text, answer):
        await self.idle()
        await self.page.get_by_test_id("copilot-chat-textarea").fill(text)
        await self.button.click()
        if answer:
            await expect(self.answers.last).to_contain_text(answer)


@pytest.fixture
async def tab(page, server):
    """Fails its test if a page throws, warns about the protocol or asks for another host."""
    problems = []

    def check_console(message):
        if message.text.startswith("[ag-ui]"):
            problems.append(message.text)

    async def refuse(route):
        problems.append(route.request.url)
        await route.abort()

    page.context.on("weberror", lambda thrown: problems.append(str(thrown.error)))
    page.context.on("console", check_console)
    await page.context.route(re.compile(f"^(?!{re.escape(server.url)}/)"), refuse)
    yield await Tab(page).open(server.url)
    assert not problems


async def test_chat_and_history_after_a_reload(tab):
    await tab.say("hello", "echo: hello")
    await tab.say("你好 👋", "echo: 你好 👋")
    await tab.page.reload()
    await expect(tab.questions).to_have_text(["hello", "你好 👋"])
    await expect(tab.answers).to_have_text(["echo: hello", "echo: 你好 👋"])


async def test_a_reload_in_the_middle_of_an_answer_loses_nothing(tab, upstream):
    before = upstream.stats()["requests"]
    await tab.say("tokens 2000 every 60", "w3 ")
    await tab.page.reload()
    await tab.sees_the_answer_grow()
    await expect(tab.questions).to_have_count(1)
    assert upstream.stats()["requests"] == before + 1


async def test_a_second_tab_follows_the_answer_and_can_stop_it(tab):
    await tab.say("tokens 2000 every 60", "w3 ")
    other = await Tab(await tab.page.context.new_page()).open(tab.page.url)
    await other.sees_the_answer_grow()
    await other.button.click()
    await other.idle()
    await tab.idle()
    await other.page.reload()
    await expect(other.answers).to_contain_text("w3 ")
    await expect(tab.answers).to_have_text([await other.answers.inner_text()])


async def test_stop_ends_the_answer_and_the_chat_goes_on(tab, upstream):
    aborted = upstream.stats()["aborted"]
    await tab.say("stall after 3", "w2")
    await tab.button.click()
    await tab.say("next", "echo: next")
    await expect(tab.answers).to_have_text([words(3), "echo: next"])
    assert upstream.stats()["aborted"] == aborted + 1


async def test_a_frontend_tool_runs_in_the_page(tab):
    await tab.say('call set_color {"color": "lightblue"}', "result: The list is now lightblue.")
    await expect(tab.todos).to_have_css("background-color", "rgb(173, 216, 230)")


async def test_state_is_shared_both_ways_and_survives_a_reload(tab):
    await tab.say('call add_todo {"title": "milk"}', "result: Added.")
    await tab.idle()
    await tab.todos.get_by_label("milk").click()
    await tab.say("call list_todos {}", '"done":true')
    await tab.page.reload()
    await expect(tab.todos.get_by_label("milk")).to_be_checked()


@pytest.mark.parametrize(("choice", "told", "left"), [("Allow", "Cleared", 0), ("Deny", "decl", 1)])
async def test_an_approval_is_answered_after_a_reload(tab, choice, told, left):
    await tab.say('call add_todo {"title": "milk"}', "result: Added.")
    await tab.say("call clear_todos {}", None)
    await expect(tab.approval).to_contain_text("clear_todos")
    await tab.page.reload()
    await expect(tab.todos.get_by_role("checkbox")).to_have_count(1)
    await tab.approval.get_by_role("button", name=choice).click()
    await expect(tab.answers.last).to_contain_text(told)
    await expect(tab.todos.get_by_role("checkbox")).to_have_count(left)
    await tab.page.reload()
    await expect(tab.answers.last).to_contain_text(told)
    await expect(tab.approval).to_have_count(0)


async def test_the_thread_list_opens_renames_and_deletes(tab):
    await tab.say("first", "echo: first")
    await tab.page.get_by_role("button", name="New thread").click()
    await expect(tab.answers).to_have_count(0)
    await tab.say("second", "echo: second")
    names = tab.threads.locator(".name")
    await expect(names).to_have_text(["second", "first"])
    await names.last.click()
    await expect(tab.answers).to_have_text(["echo: first"])

    tab.page.once("dialog", lambda dialog: dialog.accept("<b>renamed</b>"))
    for row, action in ((tab.threads.last, "Rename"), (tab.threads.first, "Delete")):
        async with tab.page.expect_response(re.compile("/threads/")):
            await row.get_by_role("button", name=action, exact=True).click()
    await expect(names).to_have_text(["<b>renamed</b>"])
    await tab.page.reload()
    await expect(names).to_have_text(["<b>renamed</b>"])
