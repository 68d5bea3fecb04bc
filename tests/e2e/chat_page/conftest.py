import pytest

from runcast import Agent
from tests.support.chat_page import ChatPage, LiveModel


@pytest.fixture
async def chat(page):
    """Every test fails on an uncaught exception, or on anything that the page's policy blocks."""
    problems = []
    page.on("pageerror", problems.append)
    page.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))
    yield ChatPage(page)
    assert problems == []


@pytest.fixture
def model():
    return LiveModel()


@pytest.fixture
def start(chat, serve):
    """`await start(model, **agent_options)` serves an agent and opens its page."""

    async def start(model, **options):
        server = await serve(Agent(model, **options))
        await chat.open(server.url)
        return server

    return start
