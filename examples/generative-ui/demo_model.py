"""A script in place of a model, so that the example runs with no key. It looks for keywords."""

import json
from uuid import uuid4

from runcast import ScriptedModel
from runcast.messages import ToolMessage
from runcast.models import call
from runcast.models.base import CallArguments, CallOpened

BOOKING = [
    {"id": "root", "component": "Card", "child": "column"},
    {"id": "column", "component": "Column", "children": ["title", "guest", "book"]},
    {"id": "title", "component": "Text", "text": "A table for two at 19:30", "variant": "h3"},
    {"id": "guest", "component": "TextField", "label": "Name", "value": {"path": "/guest"}},
    {
        "id": "book",
        "component": "Button",
        "child": "label",
        "action": {"event": {"name": "book", "context": {"guest": {"path": "/guest"}}}},
    },
    {"id": "label", "component": "Text", "text": "Book it"},
]
SALES = {"Spring": 40, "Summer": 90, "Autumn": 65, "Winter": 25}
CHART = {
    "initialHeight": 260,
    "placeholderMessages": ["Drawing the chart"],
    "css": "body { font: 15px system-ui } p { margin: 6px 0; padding: 6px; background: #bfdbfe }",
    "html": "<body><h3>Sales by season</h3>"
    + "".join(f'<p style="width: {n}%">{season} {n}</p>' for season, n in SALES.items())
    + '<b id="total"></b></body>',
    "jsFunctions": "function show(n) { document.getElementById('total').append('Total ' + n) }",
    "jsExpressions": [f"show({sum(SALES.values())})"],
}


def answer(request):
    last = request.messages[-1]
    if isinstance(last, ToolMessage):
        if last.name == "log_a2ui_event":
            action = json.loads(request.messages[-2].tool_calls[0].arguments)
            return f"Booked for {action['context']['guest']}."
        return "There it is." if last.status == "ok" else last.output
    asked = last.text.lower()
    if "book" in asked:
        return call("render_a2ui", surfaceId="booking", components=BOOKING, data={"guest": "Ada"})
    if "chart" in asked:
        text, id = json.dumps(CHART), f"call_{uuid4().hex}"
        pieces = [CallArguments(id, text[at : at + 8]) for at in range(0, len(text), 8)]
        return [CallOpened(id, "generateSandboxedUi"), *pieces]
    if "count" in asked:
        return call("counter__show")
    return "Ask me for a booking, a chart or the counter."


def demo_model():
    return ScriptedModel(answer, repeat=True, delay=0.06)
