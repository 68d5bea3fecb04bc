"""The OpenAPI description, against the route table and real responses."""

import jsonschema
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from runcast import Agent, calculator, tool
from runcast.errors import ModelError
from runcast.models import ScriptedModel, call
from runcast.models.base import Thought
from runcast.server import create_app
from tests.support.chat import Chat
from tests.support.servers import serving


@pytest.mark.parametrize("debug", [False, True])
async def test_it_lists_the_routes_that_exist(serve, debug):
    chat = Chat.of(await serve(Agent(ScriptedModel()), debug=debug))
    document = await chat.call("GET", f"{chat.url}/openapi.json")
    described = {(m.upper(), path) for path, item in document["paths"].items() for m in item}
    served = {(route.method, route.path) for route in chat.app.protocols["chat"].routes}
    assert served ^ described == {("WEBSOCKET", "/ws"), ("GET", "/openapi.json")}


async def test_real_responses_fit_their_schemas(serve):
    @tool(approval=True)
    def refund() -> str:
        return "refunded"

    plan = '{"steps": [{"action": "refund", "reason": "Asked."}], "summary": "Refund."}'
    turn = [Thought("Hm."), "So.", call("calculator", expression="1/0"), call("refund")]
    model = ScriptedModel(plan, turn, "Done.", "No plan.", ModelError("Down."))
    chat = Chat.of(await serve(Agent(model, tools=[calculator, refund], plan=True)))
    document = await chat.call("GET", f"{chat.url}/openapi.json")

    def check(value, path, method, status="200", media_type="application/json"):
        content = document["paths"][path][method]["responses"][status]["content"]
        jsonschema.validate(value, {**content[media_type]["schema"], **document})

    frames = await chat.stream("Refund.")
    decision = {"id": frames[-1]["data"]["approvals"][0]["id"], "approved": True}
    check(await chat.decide(decision), "/{sessionId}/approvals", "post")
    frames += await chat.stream("Again.")
    assert len({frame["event"] for frame in frames}) == 7
    for frame in frames:
        check(frame, "/stream", "post", media_type="text/event-stream")
    check(await chat.history(), "/{sessionId}/messages", "get")
    check(await chat.ask("", status=400), "/", "post", "default")
    with pytest.raises(jsonschema.ValidationError):
        check({**frames[0], "event": "token"}, "/stream", "post", media_type="text/event-stream")


async def test_each_protocol_works_alone_under_a_prefix(http, store_path):
    app = create_app(Agent(ScriptedModel("Hi.")), store=store_path)
    mounts = [Mount(f"/x/{name}", app.only(name)) for name in ("chat", "ai-sdk", "site")]
    async with app.host, serving(Starlette(routes=mounts)) as url:
        chat = Chat(http, url)
        [server] = (await chat.call("GET", f"{url}/x/chat/openapi.json"))["servers"]
        chat.url = url + server["url"]
        await chat.stream("hi")
        assert len((await chat.call("GET", f"{url}/x/ai-sdk/s/messages"))["messages"]) == 2
        assert await chat.call("GET", f"{url}/x/site/health") == {"status": "ok"}
        await chat.call("GET", f"{url}/x/chat/health", 404)
