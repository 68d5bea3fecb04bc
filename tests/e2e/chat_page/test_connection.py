"""Reloads, broken networks, proxies and prefixes. None may ask the model twice."""

import pytest
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from runcast import Agent
from runcast.server import create_app
from tests.support.chat_page import Proxy
from tests.support.servers import free_port, runcast_serve, serving, until


@pytest.fixture
async def proxy(chat, serve, model):
    async with Proxy((await serve(Agent(model))).url).serving() as proxy:
        await chat.open(proxy.url)
        yield proxy


def posts(proxy):
    return [r.path.removeprefix("/prefix/api/v1") for r in proxy.seen if r.method == "POST"]


async def begin(chat, model):
    await chat.send("Count")
    model.say("one ")
    await chat.shows("one")


async def complete(chat, model, *pieces):
    model.end(*pieces)
    await chat.finished("one two three")
    await expect(chat.page.get_by_role("article")).to_have_count(2)
    await expect(chat.notice).to_be_empty()
    assert model.calls == 1


async def test_a_reload_mid_answer_carries_on(chat, start, model):
    await start(model)
    await begin(chat, model)
    await chat.page.reload()
    await chat.shows("one")
    model.say("two ")
    await chat.shows("one two")
    await complete(chat, model, "three")


async def test_a_dropped_connection_resumes_where_it_was(chat, proxy, model):
    await begin(chat, model)
    proxy.down = True
    proxy.cut()
    await expect(chat.notice).to_contain_text("Reconnecting")
    model.say("two ")
    proxy.down = False
    await chat.shows("one two")
    await complete(chat, model, "three")


async def test_a_run_that_ends_during_an_outage_is_shown_whole(chat, proxy, model):
    await begin(chat, model)
    proxy.down = True
    proxy.cut()
    await expect(chat.notice).to_contain_text("Reconnecting")
    proxy.streams, proxy.down = "refuse", False
    await complete(chat, model, "two three")


async def test_an_answer_whose_server_was_killed_is_kept_and_marked(chat, tmp_path):
    (tmp_path / "served.py").write_text(
        "from runcast import Agent, ScriptedModel\n"
        "from runcast.server import create_app\n"
        "model = ScriptedModel('Seen and never finished', delay=600)\n"
        "app = create_app(Agent(model), store='chat.db', lease=3)\n"
    )
    port = free_port()
    with runcast_serve("served:app", port=port, cwd=tmp_path) as server:
        await chat.open(server.url)
        await chat.send("Go")
        await chat.shows("Seen")
        server.kill()
    await expect(chat.notice).to_contain_text("Reconnecting")
    with runcast_serve("served:app", port=port, cwd=tmp_path):
        await chat.finished("Seen")
        await expect(chat.answer.locator(".failure")).to_contain_text("RUN_LOST")
        await expect(chat.answer.locator(".mark")).to_have_text("Cut off")
        await expect(chat.button("Retry")).to_be_visible()


async def test_the_switch_uses_the_synchronous_route_and_is_remembered(chat, proxy, model):
    await chat.page.get_by_role("switch", name="Stream answers").uncheck()
    await chat.open(proxy.url)
    await chat.send("Count")
    await until(lambda: model.calls)
    await chat.page.reload()
    await expect(chat.button("Stop")).to_be_visible()
    await complete(chat, model, "one two three")
    assert posts(proxy) == ["/chat"]
    assert not any(request.path.endswith("/stream") for request in proxy.seen)


@pytest.mark.parametrize("streams", ["refuse", "lose", "buffer"])
async def test_where_streams_fail_the_synchronous_route_takes_over(chat, proxy, model, streams):
    proxy.streams = streams
    await chat.send("Count")
    await until(lambda: "/chat" in posts(proxy))
    await complete(chat, model, "one two three")
    assert posts(proxy) == ["/chat/stream", "/chat"]


async def test_a_synchronous_request_that_is_cut_still_gets_its_answer(chat, proxy, model):
    await chat.page.get_by_role("switch").uncheck()
    await chat.send("Count")
    await until(lambda: model.calls)
    proxy.cut()
    await complete(chat, model, "one two three")


async def test_a_message_that_never_arrived_can_be_retried(chat, proxy, model):
    proxy.down = True
    await chat.ask("Count")
    await expect(chat.answer).to_contain_text("status 502")
    proxy.down = False
    await chat.button("Retry").click()
    await complete(chat, model, "one two three")


@pytest.mark.parametrize("path", ["/a/b", "/a/b/"])
async def test_the_page_works_under_a_mount(chat, model, store_path, path):
    app = create_app(Agent(model), store=store_path)
    async with serving(Starlette(routes=[Mount("/a/b", app)])) as url, app.host:
        await chat.open(url + path)
        await begin(chat, model)
        await chat.page.goto(chat.page.url.replace("/#", "#"))
        await chat.shows("one")
        await complete(chat, model, "two three")
