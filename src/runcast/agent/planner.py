"""One structured call that proposes the steps of a run. The plan guides; it binds nothing."""

import functools
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from msgspec.structs import replace

from runcast import events as ev
from runcast.agent.middleware import ModelCall, NextModel
from runcast.agent.output import Output
from runcast.agent.run import Run
from runcast.errors import ModelError, RunError
from runcast.messages import new_id
from runcast.models.base import Delta, Emit, OutputSchema, Request

log = logging.getLogger("runcast")

MAX_STEPS = 5
_TASK = (
    "Do not answer yet. Plan the tool calls needed for the user's last message: at most "
    f"{MAX_STEPS} steps, and none if no tool is needed. Reply with JSON only: "
    '{"steps": [{"action": TOOL_NAME, "reason": WHY}], "summary": ONE_SENTENCE}. '
    'The summary starts with "I will" and says what you will do, never the answer. The tools:'
)


@dataclass
class PlannedStep:
    action: str
    reason: str


@dataclass
class Plan:
    steps: list[PlannedStep]
    summary: str


@functools.cache
def _plan_output() -> Output:
    return Output(Plan)


async def make_plan(
    run: Run, request: Request, model_call: Callable[[Request, Emit], ModelCall], ask: NextModel
) -> str:
    """Emit a plan and return it as guidance for the model, or "" if there is no usable one."""
    pieces: list[str] = []

    async def collect(deltas: list[Delta]) -> None:
        pieces.extend(delta for delta in deltas if isinstance(delta, str))
        if len(pieces) > 10_000:
            raise RunError("The plan does not end.", "invalid_output")

    names = [tool.name for tool in request.tools]
    listing = "".join(f"\n- {tool.name}: {tool.description}" for tool in request.tools)
    instructions = f"{request.instructions}\n\n{_TASK}{listing}".lstrip()
    planning = replace(request, instructions=instructions, tools=[], output=_schema(names))
    try:
        reply = await ask(model_call(planning, collect))
        run.transcript.add_usage(reply.usage)
        plan: Plan = _plan_output().parse("".join(pieces))
    except (ModelError, RunError) as error:
        log.info("Run %r goes on without a plan: %s", run.input.run_id, error.code)
        return ""
    steps = [step for step in plan.steps if step.action in names][:MAX_STEPS]
    if not steps:
        return ""
    numbered = [{"step": number, **asdict(step)} for number, step in enumerate(steps, 1)]
    run.emit(ev.Activity(new_id(), "plan", {"steps": numbered, "summary": plan.summary}))
    lines = (f"{step['step']}. {step['action']}: {step['reason']}" for step in numbered)
    return "\n".join(["A suggested plan. Depart from it if the results call for that:", *lines])


def _schema(tool_names: list[str]) -> OutputSchema:
    def closed(**properties: Any) -> dict[str, Any]:
        shape = {"properties": properties, "required": [*properties], "additionalProperties": False}
        return {"type": "object", **shape}

    text = {"type": "string"}
    step = closed(action={**text, "enum": tool_names}, reason=text)
    return OutputSchema("plan", closed(steps={"type": "array", "items": step}, summary=text))
