import json

import pytest

from runcast import Agent, Hosted, ScriptedModel
from runcast.messages import ToolCall
from runcast.models import call
from runcast.plugins import A2UI
from runcast.plugins.a2ui import BASIC_CATALOG
from tests.plugins.support import CutOff, activities, run_cut_off
from tests.support.agui import of_type, text_of, user

TEXT = {"id": "root", "component": "Text", "text": "Hi"}
SCHEMA = {"catalogId": "mine", "components": {"Text": {}, "Row": {}}}
CONTEXT = [{"description": "A2UI Component Schema: what I draw", "value": json.dumps(SCHEMA)}]


def render(*components, id="", **more):
    arguments = {"surfaceId": "s", "components": components, **more}
    return ToolCall(id, "render_a2ui", json.dumps(arguments))


def click(**fields):
    action = {"name": "book", "surfaceId": "s", "context": {"seats": 2}, **fields}
    return {"a2uiAction": {"userAction": action}}


async def roles(client):
    _, stored = await client.request("GET", "/agui/threads/t/messages")
    return [message["role"] for message in stored["messages"]]


@pytest.mark.parametrize(("context", "catalog"), [(CONTEXT, "mine"), ([], BASIC_CATALOG)])
async def test_a_surface_is_built_drawn_and_stored(serve, context, catalog):
    model = ScriptedModel(render(TEXT, id="c", data={"a": 1}), "Done.")
    client = await serve(Agent(model), plugins=[A2UI()])
    events = await client.run("t", "hi", context=context)
    building, drawn = of_type(events, "ACTIVITY_SNAPSHOT")
    assert (building["activityType"], building["content"]) == (
        "a2ui-surface",
        {"status": "building"},
    )
    assert drawn["content"]["a2ui_operations"] == [
        {"version": "v0.9", "createSurface": {"surfaceId": "s", "catalogId": catalog}},
        {"version": "v0.9", "updateComponents": {"surfaceId": "s", "components": [TEXT]}},
        {"version": "v0.9", "updateDataModel": {"surfaceId": "s", "path": "/", "value": {"a": 1}}},
    ]
    assert of_type(events, "TOOL_CALL_RESULT")[0]["content"] == '{"status":"rendered"}'
    assert activities(await client.connect("t")) == {"a2ui-surface-c": drawn["content"]}


@pytest.mark.parametrize(
    ("wrong", "told"),
    [
        (render(), "Add a component with the id 'root'"),
        (render(TEXT, TEXT), "Two components"),
        (render({"id": "root"}), "needs the strings"),
        (render({"id": "root", "component": "Map"}), "no 'Map'. It has: Text, Row"),
        (render({"id": "root", "component": "Row", "children": ["a"]}), "the id 'a'"),
        (render({**TEXT, "children": {"componentId": "root"}}), "contains itself"),
        (render(TEXT, data=json.loads("[" * 300 + "]" * 300)), "Invalid arguments"),
        (call("render_a2ui", surfaceId="s"), "components"),
        (ToolCall("", "render_a2ui", "{oops"), "Invalid arguments"),
    ],
)
async def test_the_model_is_told_its_mistake_and_its_next_try_takes_the_place(serve, wrong, told):
    model = ScriptedModel(wrong, render(TEXT), "Done.")
    client = await serve(Agent(model), plugins=[A2UI()])
    (content,) = activities(await client.run("t", "hi", context=CONTEXT)).values()
    assert told in model.requests[1].messages[-1].output
    assert list(content) == ["a2ui_operations"]


async def test_a_mistake_that_is_not_mended_ends_as_failed(serve):
    client = await serve(Agent(ScriptedModel(render(), "Sorry.")), plugins=[A2UI()])
    (content,) = activities(await client.run("t", "hi")).values()
    assert content["status"] == "failed" and "root" in content["error"]


@pytest.mark.parametrize("ending", ["stop", "failure", "length"])
async def test_a_surface_that_is_cut_off_is_not_left_building(serve, ending):
    client = await serve(Agent(CutOff("render_a2ui", '{"surf', ending)), plugins=[A2UI()])
    assert (await run_cut_off(client, ending))["a2ui-surface-c"]["status"] == "failed"


async def test_your_own_tools_can_draw(serve):
    operations = [{"version": "v0.9", "createSurface": {"surfaceId": "s", "catalogId": "c"}}]

    def card():
        return {"a2ui_operations": operations}

    def prose():
        return "a2ui_operations is a key."

    model = ScriptedModel([call("card"), call("prose")], "Done.")
    hosted = Hosted(Agent(model, tools=[card, prose]), plugins=[A2UI(tool=False)])
    client = await serve(hosted, plugins=[A2UI()])
    (drawn,) = of_type(await client.run("t", "hi"), "ACTIVITY_SNAPSHOT")
    assert drawn["content"] == {"a2ui_operations": operations}
    assert [spec.name for spec in model.requests[0].tools] == ["card", "prose"]


async def test_a_click_reaches_the_model_and_is_stored_once(serve):
    model = ScriptedModel("Hello.", call("confirm"), "Booked.", "Again.")
    client = await serve(Agent(model), plugins=[A2UI()])
    hi, tools, first = user("hi"), [{"name": "confirm"}], click(timestamp="1")
    await client.run("t", hi)
    # A history that ends on a known user message would otherwise mean "regenerate".
    events = await client.run("t", hi, forwardedProps=first, tools=tools)
    assert model.requests[1].messages[1].text == "Hello."
    assert '"seats":2' in model.requests[1].messages[-1].output
    # CopilotKit sends the click again with the result of a frontend tool.
    (pending,) = events[-1]["outcome"]["pendingToolCallIds"]
    result = {"id": "r", "role": "tool", "toolCallId": pending, "content": "yes"}
    assert text_of(await client.run("t", hi, result, forwardedProps=first)) == "Booked."
    exchange = ["assistant", "tool"]
    assert await roles(client) == ["user", "assistant", *exchange * 2, "assistant"]
    await client.run("t", forwardedProps=click(timestamp="2"))
    assert (await roles(client))[7:] == [*exchange, "assistant"]


async def test_clicks_with_no_time_are_told_apart_by_their_runs(serve):
    client = await serve(Agent(ScriptedModel("Yes.", repeat=True)), plugins=[A2UI()])
    for run_id in ("a", "a", "b"):
        await client.run("t", forwardedProps=click(), runId=run_id)
    assert await roles(client) == ["assistant", "tool", "assistant"] * 2


async def test_a_malformed_click_is_refused(serve):
    client = await serve(Agent(ScriptedModel()), plugins=[A2UI()])
    async with client.post("run", client.body("t", forwardedProps={"a2uiAction": 1})) as response:
        assert response.status == 400 and "userAction" in await response.text()


async def test_only_the_server_turns_it_on_and_never_for_suggestions(serve):
    model = ScriptedModel("Plain.", repeat=True)
    drawing = {name: Hosted(Agent(model), plugins=[A2UI()]) for name in ("a", "b")}
    client = await serve({"default": Agent(model), **drawing})
    _, info = await client.request("GET", "/agui/info")
    assert info["a2ui"] == {"enabled": True, "agents": ["a", "b"]}
    asking = {"forwardedProps": {"a2uiCatalogAvailable": True, **click()}, "context": CONTEXT}
    await client.run("t", "hi", **asking)
    client.agent = "a"
    async with client.open("suggest", "s", "hi", **asking) as reader:
        await reader.rest()
    assert [(request.tools, len(request.messages)) for request in model.requests] == [([], 1)] * 2
