"""Open Generative UI: a page that the model writes, shown in a sandbox while it is written."""

from typing import Any

from runcast import events as ev
from runcast.agent.run import Run, RunInput
from runcast.host.registry import Plugin
from runcast.plugins.arguments import ArgumentReader, Found, well_formed

TOOL = "generateSandboxedUi"
_KIND = "open-generative-ui"
_MAX_HEIGHT = 100_000


class OpenGenerativeUI(Plugin):
    """Mirrors the arguments of `generateSandboxedUi`, a tool of the client's, into an activity."""

    async def prepare(self, input: RunInput) -> None:
        if not input.stored:
            input.client_tools = [spec for spec in input.client_tools if spec.name != TOOL]
        elif not any(isinstance(listener, _Mirror) for listener in input.listeners):
            input.listeners.append(_Mirror())

    def announce(self, info: dict[str, Any], agent_ids: list[str]) -> None:
        info["openGenerativeUIEnabled"] = True


class _Mirror:
    def __init__(self) -> None:
        self._pages: dict[str, _Page] = {}

    def __call__(self, run: Run, event: ev.Event) -> None:
        if type(event) is ev.CallDelta and event.call_id in self._pages:
            self._pages[event.call_id].feed(event.text)
        elif type(event) is ev.CallStarted and event.name == TOOL:
            self._pages[event.call_id] = _Page(run, f"{event.call_id}-activity")
        elif type(event) is ev.CallEnded and event.call.id in self._pages:
            self._pages.pop(event.call.id).end()


class _Page:
    def __init__(self, run: Run, activity_id: str) -> None:
        self._run = run
        self._id = activity_id
        self._reader = ArgumentReader()
        self._shown = False
        self._growing = False
        """Whether the current member's array has been begun."""

    def feed(self, text: str) -> None:
        changes = [change for found in self._reader.feed(text) for change in self._changes(found)]
        if changes and not self._shown:
            self._shown = True
            height = [changes.pop(0)] if changes[0][0] == "initialHeight" else []
            content = {**dict(height), "generating": True}
            self._run.emit(ev.Activity(self._id, _KIND, content, at_end={"generating": False}))
        self._add(changes)

    def end(self) -> None:
        if self._shown:
            self._add([("generating", False)])

    def _changes(self, found: Found) -> list[tuple[str, Any]]:
        """Values of the wrong type are left out, since the client would refuse the whole page."""
        grown = self._growing
        if found[0] == "value":
            self._growing = False
        match found:
            case ("text", "html" as key, piece) | ("item", "jsExpressions" as key, piece):
                self._growing = True
                return [(f"{key}/-", piece)] if grown else [(key, [piece])]
            case ("value", "html" as key, str()) | ("value", "jsExpressions" as key, list()):
                return [*([] if grown else [(key, [])]), (f"{key}Complete", True)]
            case ("value", "css" | "jsFunctions" as key, str(code)):
                return [(key, well_formed(code)), (f"{key}Complete", True)]
            case ("value", "placeholderMessages" as key, list(lines)):
                return [(key, [well_formed(line) for line in lines if isinstance(line, str)])]
            case ("value", "initialHeight" as key, height) if type(height) in (int, float):
                return [(key, height)] if 0 <= height <= _MAX_HEIGHT else []
        return []

    def _add(self, changes: list[tuple[str, Any]]) -> None:
        if patch := [{"op": "add", "path": f"/{path}", "value": value} for path, value in changes]:
            self._run.emit(ev.ActivityChanged(self._id, _KIND, patch))
