"""The thread list, agents, access, and the page's settings."""

import os
import shutil

import pytest
from playwright.async_api import expect
from starlette.exceptions import HTTPException

from runcast import Agent, ScriptedModel
from runcast.server import PUBLIC
from tests.support.chat_page import ChatPage


def echo(prefix="Re"):
    return Agent(ScriptedModel(lambda r: f"{prefix}: {r.messages[-1].text}", repeat=True))


@pytest.mark.parametrize("auth", [None, PUBLIC], ids=["server's list", "browser's list"])
async def test_threads_are_listed_opened_renamed_and_deleted(chat, serve, auth):
    server = await serve(echo(), auth=auth)
    await chat.open(server.url)
    await chat.ask("First")
    first = chat.page.url
    await chat.box.fill("A draft")
    await chat.new()
    await chat.ask("Second")
    await expect(chat.threads).to_have_text(["Second", "First"])
    await chat.page.go_back()
    await chat.finished("Re: First")
    await expect(chat.box).to_have_value("A draft")

    await chat.button("Rename First").press("Enter")
    await chat.dialog.get_by_label("Name").fill("<b>Renamed</b>")
    await chat.page.keyboard.press("Enter")
    await expect(chat.page).to_have_title("<b>Renamed</b> · Runcast")
    await chat.page.reload()
    await expect(chat.threads).to_have_text(["Second", "<b>Renamed</b>"])

    for choice in ("Cancel", "Delete"):
        await chat.button("Delete <b>Renamed</b>").press("Enter")
        await chat.button(choice).click()
    await chat.is_new()
    await expect(chat.threads).to_have_text(["Second"])
    assert await server.app.host.threads.get(first.partition("#thread=")[2]) is None


async def test_leaving_a_thread_leaves_its_run_going(chat, start, model):
    await start(model)
    await chat.send("Count")
    model.say("one ")
    await chat.shows("one")
    await chat.new()
    model.say("two")
    await expect(chat.button("Stop")).to_be_hidden()
    await chat.threads.click()
    await chat.shows("one two")
    await expect(chat.button("Stop")).to_be_visible()


async def test_deleting_a_thread_mid_answer_leaves_nothing(chat, start, model):
    await start(model)
    await chat.send("Count")
    model.say("one")
    await chat.shows("one")
    await chat.button("Delete Count").press("Enter")
    await chat.button("Delete").click()
    await chat.is_new()
    await expect(chat.threads).to_have_count(0)


async def test_older_threads_and_those_of_other_protocols_open(chat, serve):
    server = await serve(echo())
    for number in range(52):
        await server.run(f"a/b #{number}&?", f"Number {number}")
    await chat.open(server.url)
    await expect(chat.threads).to_have_count(50)
    await chat.button("Show older chats").click()
    await expect(chat.threads).to_have_count(52)
    await chat.threads.last.click()
    await chat.finished("Re: Number 0")
    await expect(chat.button("Show older chats")).to_be_hidden()


async def test_each_agent_has_its_own_threads(chat, serve):
    await chat.open((await serve({"billing": echo("Billing"), "default": echo()})).url)
    await chat.ask("One")
    await chat.shows("Re: One")
    first, picker = chat.page.url, chat.page.get_by_label("Agent")
    await picker.select_option("billing")
    await chat.ask("Two")
    await chat.shows("Billing: Two")
    await expect(chat.threads).to_have_text(["Two"])
    await chat.page.goto(first)
    await expect(picker).to_have_value("default")
    await expect(chat.threads).to_have_text(["One"])


async def test_the_token_is_asked_for_until_it_is_right(chat, serve):
    await chat.page.goto((await serve(echo(), auth="secret")).url)
    await chat.button("Cancel").click()
    await chat.notice.get_by_role("button", name="Retry").click()
    await chat.dialog.get_by_label("Token").fill("wrong")
    await chat.button("Continue").click()
    await expect(chat.dialog).to_contain_text("not accepted")
    await chat.dialog.get_by_label("Token").fill("secret")
    await chat.button("Continue").click()
    await chat.ask("Hello")
    await chat.page.reload()
    await chat.finished("Re: Hello")


async def test_a_login_function_that_wants_a_token_gets_one(chat, serve):
    users = {"Bearer ada": "ada"}
    client = await serve(echo(), auth=lambda r: users.get(r.headers.get("authorization")))
    await chat.page.goto(client.url)
    await chat.dialog.get_by_label("Token").fill("ada")
    await chat.button("Continue").click()
    await chat.ask("Hello")
    await chat.finished("Re: Hello")


async def test_another_refusal_shows_its_message(chat, serve):
    def by_cookie(request):
        raise HTTPException(401, "Sign in first.")

    await chat.page.goto((await serve(echo(), auth=by_cookie)).url)
    await expect(chat.notice).to_contain_text("Sign in first.")
    await expect(chat.dialog).to_have_count(0)


@pytest.mark.parametrize("host", ["127.0.0.1", "chat.test"])
async def test_copying_works_on_secure_and_plain_origins(browser, serve, host):
    answer = "Run **this**:\n\n```sh\nls -l\n```"
    url = (await serve(Agent(ScriptedModel(answer)), auth=PUBLIC)).url
    mapped = await browser.browser_type.launch(
        executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"),
        args=[
            "--host-resolver-rules=MAP chat.test 127.0.0.1",
            "--no-proxy-server",
            "--disable-background-networking",
        ],
    )
    async with mapped:
        chat = await ChatPage(await mapped.new_page()).open(url.replace("127.0.0.1", host))
        assert await chat.page.evaluate("isSecureContext") == (host == "127.0.0.1")
        await chat.ask("How?")
        for label, copied in (("Copy code", "ls -l"), ("Copy answer", answer)):
            await chat.button(label).click()
            await expect(chat.button(label).locator(".check")).to_be_visible()
            await chat.box.clear()
            await chat.box.press("ControlOrMeta+v")
            await expect(chat.box).to_have_value(copied)


async def test_the_theme_follows_the_system_until_one_is_chosen(chat, start, model):
    await start(model)
    body, white = chat.page.locator("body"), "rgb(255, 255, 255)"
    await expect(body).to_have_css("background-color", white)
    await chat.page.emulate_media(color_scheme="dark")
    await expect(body).not_to_have_css("background-color", white)
    await chat.page.get_by_label("Theme").select_option("Light")
    await chat.page.reload()
    await expect(body).to_have_css("background-color", white)


async def test_on_a_phone_nothing_overflows_and_the_list_is_a_drawer(browser, serve):
    context = await browser.new_context(
        viewport={"width": 340, "height": 640}, is_mobile=True, has_touch=True
    )
    wide = "w" * 300
    model = ScriptedModel(f"{wide}\n\n```\n{wide}\n```\n\n|{wide}|\n|-|\n|a|")
    chat = await ChatPage(await context.new_page()).open((await serve(Agent(model))).url)
    await chat.box.fill(wide)
    await chat.button("Send").tap()
    await chat.finished()
    for selector in ("body", "#scroller"):
        assert await chat.page.locator(selector).evaluate("e => e.scrollWidth") <= 340
    await expect(chat.threads).to_be_hidden()
    await chat.button("Chats").tap()
    await chat.new()
    await expect(chat.threads).to_be_hidden()
