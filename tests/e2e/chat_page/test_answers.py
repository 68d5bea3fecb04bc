"""Asking, and all that can come back."""

import asyncio
import json
import re

import pytest
from playwright.async_api import expect

from runcast import Agent, ModelError, ScriptedModel, calculator, tool
from runcast.messages import Usage
from runcast.models import call
from runcast.models.base import Reply, Thought
from tests.support.chat_page import ChatPage
from tests.support.servers import until

PLAN = {"steps": [{"action": "calculator", "reason": "Multiply"}], "summary": "One product"}


@pytest.fixture(params=["streamed", "synchronous"])
def start_either_way(request, start, chat):
    async def start_either_way(*arguments, **options):
        await start(*arguments, **options)
        await chat.page.get_by_role("switch").set_checked(request.param == "streamed")

    return start_either_way


async def test_an_answer_grows_and_ends_with_its_facts(chat, start, model):
    await start(model)
    await chat.send("Hello")
    model.say(Thought("Be polite."))
    await expect(chat.answer.locator(".reasoning .markdown")).to_be_visible()
    model.say("Good ")
    await chat.shows("Good")
    await expect(chat.answer.locator(".reasoning .markdown")).to_be_hidden()
    model.say("**day**")
    await expect(chat.text.locator("strong")).to_have_text("day")
    await expect(chat.page.get_by_role("status")).to_have_text("Answering.")
    model.say(Reply(usage=Usage(1200, 2)))
    await chat.finished("Good day")
    facts = re.compile(r"^[\d.]+ m?s · live · tokens: 1,200 in, 2 out$")
    await expect(chat.answer.locator(".facts")).to_have_text(facts)
    await expect(chat.page.get_by_role("status")).to_have_text("Good day")


async def test_the_plan_and_steps_show_before_the_answer_and_after_a_reload(chat, start):
    release = asyncio.Event()

    async def answer(request):
        await release.wait()
        return "It is 5461."

    steps = [call("calculator", expression="127*43")], [call("calculator", expression="1/0")]
    await start(ScriptedModel(json.dumps(PLAN), *steps, answer), tools=[calculator], plan=True)
    await chat.send("127*43?")

    async def check():
        await expect(chat.answer.locator(".plan li")).to_have_text("calculator Multiply")
        good, bad = (chat.answer.locator(".step").nth(n) for n in (0, 1))
        await expect(good.locator(".duration")).to_have_text(re.compile(r"\d m?s"))
        await expect(bad.locator(".mark")).to_have_text("error")
        await expect(good.get_by_text("5461")).to_be_hidden()
        await good.locator("summary").press("Enter")
        await expect(good.get_by_text("5461")).to_be_visible()

    await check()
    release.set()
    await chat.finished("It is 5461.")
    await chat.page.reload()
    await check()


async def test_stop_keeps_and_marks_the_text(chat, start_either_way, model):
    await start_either_way(model)
    model.say("Once upon")
    await chat.send("A story")
    await until(lambda: model.calls)
    await chat.button("Stop").click()
    await chat.finished("Once upon")
    await expect(chat.answer.locator(".mark")).to_have_text("Stopped")
    await chat.page.reload()
    await expect(chat.answer.locator(".mark")).to_have_text("Stopped")


async def test_a_stop_that_overtakes_its_run_still_stops_it(chat, start, model):
    await start(model)
    held = asyncio.Queue()
    await chat.page.route("**/chat/stream", held.put)
    await chat.send("A story")
    async with chat.page.expect_response("**/stop"):
        await chat.box.press("Escape")
    await (await held.get()).continue_()
    await expect(chat.answer.locator(".mark")).to_have_text("Stopped")


async def test_only_approved_calls_run(chat, start_either_way):
    refunded = []

    @tool(approval=True)
    def refund(order: int) -> str:
        refunded.append(order)
        return "refunded"

    big = 2**63 + 1  # A JavaScript number would round it.
    calls = [call("refund", order=big), call("refund", order=2)]
    await start_either_way(ScriptedModel(calls, "One refunded."), tools=[refund])
    await chat.ask("Refund both")
    await expect(chat.page.get_by_role("status")).to_contain_text("waiting for approval")
    await chat.page.reload()
    await expect(chat.page.locator(".approval").first).to_contain_text(str(big))
    await chat.button("Approve").first.click()
    assert refunded == []
    await chat.button("Deny").click()
    await chat.finished("One refunded.")
    assert refunded == [big]
    await expect(chat.page.locator(".step .mark")).to_have_text("denied")
    await expect(chat.page.locator(".approval")).to_have_count(0)


async def test_an_approval_settled_in_another_tab_is_not_applied_again(chat, start):
    ran = []
    launch = tool(lambda: ran.append(1), name="launch", approval=True)
    await start(ScriptedModel([call("launch")], "Launched."), tools=[launch])
    await chat.ask("Go")
    other = ChatPage(await chat.page.context.new_page())
    await other.page.goto(chat.page.url)
    for tab in (other, chat):
        await tab.button("Approve").click()
        await tab.finished("Launched.")
    assert ran == [1]


async def test_retry_and_regenerate_replace_the_answer(chat, start_either_way):
    model = ScriptedModel(["Half", ModelError("The provider hung up.")], "Whole.", "Another.")
    await start_either_way(model)
    await chat.ask("Hello")
    await expect(chat.answer.locator(".failure")).to_contain_text("The provider hung up.")
    await expect(chat.answer.locator(".mark")).to_have_text("Cut off")
    await chat.button("Retry").click()
    await chat.finished("Whole.")
    await chat.button("Regenerate").click()
    await chat.finished("Another.")
    assert [len(request.messages) for request in model.requests] == [1, 1, 1]
    await expect(chat.page.get_by_role("article")).to_have_count(2)
    await chat.page.reload()
    await expect(chat.page.get_by_role("article")).to_have_count(2)


async def test_capped_answers_are_marked(chat, start):
    step = [call("calculator", expression="1")]
    await start(ScriptedModel(["So", Reply("length")], step, step), tools=[calculator], max_steps=1)
    await chat.ask("Write")
    await chat.ask("Count")
    marks = ["Cut off at the length limit", "Capped at the step limit"]
    await expect(chat.page.locator(".ending .mark")).to_have_text(marks)
    await expect(chat.button("Regenerate")).to_have_count(0)


async def test_a_refused_request_says_why(chat, serve, model):
    await chat.open((await serve(Agent(model), max_body_bytes=1000)).url)
    await chat.ask("x" * 1000)
    await expect(chat.answer.locator(".failure")).to_contain_text("limit of 1000 bytes")


async def test_a_message_for_a_busy_thread_is_kept_and_the_run_is_joined(chat, start, model):
    await start(model)
    model.end("One.")
    await chat.ask("First")
    other = ChatPage(await chat.page.context.new_page())
    await other.page.goto(chat.page.url)
    await other.send("Second")
    model.say("Two")
    await other.shows("Two")
    await chat.send("Third")
    await chat.shows("Two")
    await expect(chat.box).to_have_value("Third")
    await expect(chat.notice).to_contain_text("not sent")
    await expect(chat.questions).to_have_text(["First", "Second"])


async def test_enter_belongs_to_an_input_method_while_it_composes(chat, start):
    model = ScriptedModel("好")
    await start(model)
    devtools = await chat.page.context.new_cdp_session(chat.page)
    await chat.box.focus()
    composition = {"text": "nihao", "selectionStart": 5, "selectionEnd": 5}
    await devtools.send("Input.imeSetComposition", composition)
    enter = {"type": "rawKeyDown", "key": "Enter"}
    await devtools.send("Input.dispatchKeyEvent", enter | {"windowsVirtualKeyCode": 13})
    await devtools.send("Input.insertText", {"text": "你好"})
    # Safari's order: the composition has already ended.
    await devtools.send("Input.dispatchKeyEvent", enter | {"windowsVirtualKeyCode": 229})
    await chat.box.press("Shift+Enter")
    await devtools.send("Input.insertText", {"text": "世界"})
    await chat.box.press("Enter")
    await chat.finished("好")
    assert model.requests[0].messages[0].text == "你好\n世界"


async def test_the_view_follows_the_answer_until_the_reader_scrolls_up(chat, start, model):
    await start(model)
    await chat.send("Go")
    model.say("Line\n\n" * 100, "First end\n\n")
    await expect(chat.text.get_by_text("First end")).to_be_in_viewport()
    await chat.page.mouse.move(700, 300)
    await chat.page.mouse.wheel(0, -9000)
    await expect(chat.questions).to_be_in_viewport()
    model.end("Line\n\n" * 100, "Second end")
    await chat.finished()
    await expect(chat.questions).to_be_in_viewport()
    await chat.button("Go to the latest message").click()
    await expect(chat.text.get_by_text("Second end")).to_be_in_viewport()
    model.end("Line\n\n" * 100, "Third end")
    await chat.ask("Again")
    await chat.page.reload()
    await expect(chat.text.get_by_text("Third end")).to_be_in_viewport()
