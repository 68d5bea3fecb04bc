"""A2UI v0.9: surfaces that the model lays out from the client's components, and their clicks."""

import graphlib
import hashlib
from collections.abc import Collection, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from runcast import events as ev
from runcast.agent.context import Context
from runcast.agent.run import Run, RunInput
from runcast.agent.state import to_json
from runcast.agent.tools import Tool
from runcast.errors import InvalidRequest, ToolError
from runcast.host.records import check_nesting
from runcast.host.registry import Plugin
from runcast.messages import AssistantMessage, Message, ToolCall, ToolMessage
from runcast.models.base import ToolSpec

BASIC_CATALOG = "https://a2ui.org/specification/v0_9/basic_catalog.json"
_KIND = "a2ui-surface"
_OPERATIONS = "a2ui_operations"
_CLICK_TOOL = "log_a2ui_event"
_RENDER = ToolSpec(
    "render_a2ui",
    "Show the user an interactive card or form. List its components flat: each has an `id`, a "
    "`component` type from the catalog, and its properties, and names others by id in `child` "
    'or `children`. The outermost has the id "root". A Button takes a `child` and '
    '`"action": {"event": {"name": "...", "context": {...}}}`, and you are told when it is '
    'pressed. A property of the form {"path": "/key"} reads from `data`.',
    {
        "type": "object",
        "properties": {
            "surfaceId": {"type": "string", "description": "A new name for this surface."},
            "components": {"type": "array", "items": {"type": "object"}},
            "data": {"type": "object", "description": "Values for components to read."},
        },
        "required": ["surfaceId", "components"],
    },
)


class _Surface(Struct, rename="camel"):
    surface_id: str
    components: list[dict[str, Any]]
    data: dict[str, Any] | None = None


class _Catalog(Struct, rename="camel"):
    catalog_id: str
    components: dict[str, Any] = {}


class _Drawing(Struct):
    a2ui_operations: list[dict[str, Any]]


class A2UI(Plugin):
    """Offers `render_a2ui`, draws the operations in any tool's result, and passes clicks on.

    `catalog_id` is for clients that do not describe their catalog. With `tool=False`, only your
    own tools draw.
    """

    def __init__(self, *, tool: bool = True, catalog_id: str = BASIC_CATALOG) -> None:
        self._offers_tool = tool
        self._catalog = _Catalog(catalog_id)

    async def prepare(self, input: RunInput) -> None:
        if not input.stored:
            return
        surfaces = _Surfaces(_clients_catalog(input) or self._catalog, self._offers_tool)
        # An agent's own A2UI takes the place of the host's.
        input.listeners = [*(f for f in input.listeners if not isinstance(f, _Surfaces)), surfaces]
        input.tools = [tool for tool in input.tools if tool.spec is not _RENDER]
        if self._offers_tool:
            input.tools.append(Tool(_RENDER, surfaces.render))
        input.messages += _click(input)

    def announce(self, info: dict[str, Any], agent_ids: list[str]) -> None:
        known = info.get("a2ui", {}).get("agents", [])
        info["a2ui"] = {"enabled": True, "agents": sorted({*known, *agent_ids})}
        info["a2uiEnabled"] = True


def _clients_catalog(input: RunInput) -> _Catalog | None:
    schemas = (value for name, value in input.context if name.startswith("A2UI Component Schema"))
    try:
        return msgspec.json.decode(next(schemas, ""), type=_Catalog)
    except (msgspec.DecodeError, RecursionError):
        return None


def _click(input: RunInput) -> list[Message]:
    """A click as a call and its result, which no merge can take for a regenerate.

    The ids come from the click, since a client sends it again with every follow-up run.
    """
    match input.props.get("a2uiAction"):
        case {"userAction": {"name": str()} as action}:
            pass
        case None:
            return []
        case _:
            raise InvalidRequest("forwardedProps.a2uiAction needs a userAction with a name.")
    moment = action.get("timestamp") or input.run_id
    digest = hashlib.sha256(msgspec.json.encode([action, moment], order="sorted")).hexdigest()
    call = ToolCall(f"click_{digest[:24]}", _CLICK_TOOL, to_json(action).decode())
    told = f"The user acted on a surface. Respond to this action: {call.arguments}"
    return [
        AssistantMessage(tool_calls=[call], id=f"{call.id}-call"),
        ToolMessage(call.id, told, name=call.name, id=f"{call.id}-result"),
    ]


class _Surfaces:
    """One run's surfaces."""

    def __init__(self, catalog: _Catalog, offers_tool: bool) -> None:
        self._catalog = catalog
        self._offers_tool = offers_tool
        self._building: dict[str, str] = {}
        """Activity ids, by the id of the call that is to fill each."""
        self._refused: list[str] = []
        """Activities whose call was refused. The model's next try takes the place of one."""

    def __call__(self, run: Run, event: ev.Event) -> None:
        if type(event) is ev.CallStarted and event.name == _RENDER.name and self._offers_tool:
            place = self._refused.pop(0) if self._refused else _activity_id(event.call_id)
            self._building[event.call_id] = place
            at_end = {"status": "failed", "error": "The run ended before the surface was whole."}
            run.emit(ev.Activity(place, _KIND, {"status": "building"}, at_end=at_end))
        elif type(event) is ev.ToolFinished:
            step = event.step
            if step.status != "ok" and step.call_id in self._building:
                self._refused.append(place := self._building.pop(step.call_id))
                at_end = {"status": "failed", "error": step.output}
                run.emit(ev.Activity(place, _KIND, {"status": "retrying"}, at_end=at_end))
            elif step.status == "ok" and (operations := _operations_in(step.output)):
                run.emit(ev.Activity(_activity_id(step.call_id), _KIND, {_OPERATIONS: operations}))

    async def render(self, arguments: dict[str, Any], context: Context) -> dict[str, str]:
        try:
            check_nesting(arguments)
            surface = msgspec.convert(arguments, _Surface)
        except (msgspec.ValidationError, InvalidRequest) as error:
            raise ToolError(f"Invalid arguments: {error}") from None
        _check_components(surface.components, self._catalog.components.keys())
        steps: dict[str, dict[str, Any]] = {
            "createSurface": {"catalogId": self._catalog.catalog_id},
            "updateComponents": {"components": surface.components},
        }
        if surface.data:
            steps["updateDataModel"] = {"path": "/", "value": surface.data}
        operations = [
            {"version": "v0.9", name: {"surfaceId": surface.surface_id, **fields}}
            for name, fields in steps.items()
        ]
        place = self._building.pop(context.call_id, _activity_id(context.call_id))
        context.activity(_KIND, {_OPERATIONS: operations}, place)
        return {"status": "rendered"}


def _activity_id(call_id: str) -> str:
    return f"{_KIND}-{call_id}"


def _operations_in(output: str) -> list[dict[str, Any]]:
    if _OPERATIONS not in output:
        return []
    try:
        operations = msgspec.json.decode(output, type=_Drawing).a2ui_operations
        check_nesting(operations)
    except (msgspec.DecodeError, RecursionError, InvalidRequest):
        return []
    return operations


def _check_components(components: list[dict[str, Any]], known: Collection[str]) -> None:
    """Refuse what a client would show as an endless placeholder, so that the model can mend it."""
    children: dict[str, list[str]] = {}
    for component in components:
        id, kind = component.get("id"), component.get("component")
        if not isinstance(id, str) or not isinstance(kind, str):
            raise ToolError('Every component needs the strings "id" and "component".')
        if known and kind not in known:
            raise ToolError(f"The catalog has no {kind!r}. It has: {', '.join(known)}.")
        if id in children:
            raise ToolError(f"Two components have the id {id!r}.")
        children[id] = [*_children(component)]
    named = {"root", *(child for ids in children.values() for child in ids)}
    if missing := named - children.keys():
        raise ToolError(f"Add a component with the id {min(missing)!r}.")
    try:
        graphlib.TopologicalSorter(children).prepare()
    except graphlib.CycleError as error:
        raise ToolError(f"The component {error.args[1][0]!r} contains itself.") from None


def _children(component: dict[str, Any]) -> Iterator[str]:
    for value in (component.get("child"), component.get("children")):
        match value:
            case str(id) | {"componentId": str(id)}:
                yield id
            case list(ids):
                yield from (id for id in ids if isinstance(id, str))
