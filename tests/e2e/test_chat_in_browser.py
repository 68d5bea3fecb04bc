"""The chat API through Chromium's own `EventSource` and `WebSocket`."""

from runcast import Agent
from runcast.models import ScriptedModel

READ_UNTIL_CLOSED = """() => new Promise((resolve) => {
    const source = new EventSource("/api/v1/chat/stream?message=hi"), seen = [];
    source.addEventListener("token", ({ data }) => seen.push(JSON.parse(data).data.content));
    source.onerror = () => source.readyState === EventSource.CLOSED && resolve(seen.join(""));
})"""
ASK_OVER_A_SOCKET = """() => new Promise((resolve) => {
    const socket = new WebSocket(`ws://${location.host}/api/v1/chat/ws`, ["bearer.sesame"]);
    socket.onopen = () => socket.send(JSON.stringify({ message: "hi" }));
    socket.onmessage = (message) => {
        const { event, data } = JSON.parse(message.data);
        if (event === "done") resolve(data.answer);
    };
    socket.onclose = ({ code }) => resolve(code);
})"""


async def test_an_event_source_reconnects_without_asking_again(serve, page):
    model = ScriptedModel("One two.", repeat=True)
    await page.goto((await serve(Agent(model), debug=True)).url + "/health")
    assert await page.evaluate(READ_UNTIL_CLOSED) == "One two."
    assert len(model.requests) == 1


async def test_a_websocket_gets_in_with_the_token(serve, page):
    await page.goto((await serve(Agent(ScriptedModel("Hello.")), auth="sesame")).url + "/health")
    assert await page.evaluate(ASK_OVER_A_SOCKET) == "Hello."
