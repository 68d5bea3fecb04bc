"""AG-UI events for a scripted external agent."""

import asyncio

from runcast.server import ExternalAgent


def event(type, **fields):
    return {"type": type, **fields}


STARTED = event("RUN_STARTED", threadId="theirs", runId="theirs")
FINISHED = event("RUN_FINISHED", threadId="theirs", runId="theirs")
HANG = object()


def text(id, delta, **fields):
    return [
        event("TEXT_MESSAGE_START", messageId=id, **fields),
        event("TEXT_MESSAGE_CONTENT", messageId=id, delta=delta),
        event("TEXT_MESSAGE_END", messageId=id),
    ]


def tool_call(id, name, arguments="{}", **fields):
    return [
        event("TOOL_CALL_START", toolCallId=id, toolCallName=name, **fields),
        event("TOOL_CALL_ARGS", toolCallId=id, delta=arguments),
        event("TOOL_CALL_END", toolCallId=id),
    ]


def result(call_id, content, **fields):
    ids = {"messageId": f"{call_id}-result", "toolCallId": call_id}
    return event("TOOL_CALL_RESULT", **ids, content=content, **fields)


def interrupted(*interrupts):
    return {**FINISHED, "outcome": {"type": "interrupt", "interrupts": [*interrupts]}}


class Script:
    """Plays one list of events for each run, and the last one from then on."""

    def __init__(self, *runs):
        self.runs = runs
        self.inputs = []
        self.closed = 0
        self.agent = ExternalAgent(self.play)

    async def play(self, input):
        self.inputs.append(input)
        try:
            for step in self.runs[min(len(self.inputs), len(self.runs)) - 1]:
                if step is HANG:
                    await asyncio.Event().wait()
                if isinstance(step, Exception):
                    raise step
                yield step
        finally:
            self.closed += 1


_SUB = {"subagentRunId": "sub"}
_PLAN = {"messageId": "plan", "activityType": "plan"}
_SECRET = "REASONING_ENCRYPTED_VALUE"

EVERY_TYPE = [
    STARTED,
    event("STEP_STARTED", stepName="think"),
    event("REASONING_START", messageId="span"),
    event("REASONING_MESSAGE_START", messageId="r1", role="reasoning"),
    event("REASONING_MESSAGE_CONTENT", messageId="r1", delta="hmm"),
    event("REASONING_MESSAGE_END", messageId="r1"),
    event(_SECRET, subtype="message", entityId="r1", encryptedValue="sealed thought"),
    event("REASONING_END", messageId="span"),
    event("REASONING_MESSAGE_CHUNK", messageId="r2", delta="ah"),
    event("REASONING_MESSAGE_CHUNK", delta="a"),
    event("STEP_FINISHED", stepName="think"),
    *text("m1", "Looking.", name="scout", metadata={"k": 1}),
    *tool_call("c1", "search", '{"q":1}', parentMessageId="m1"),
    event(_SECRET, subtype="tool-call", entityId="c1", encryptedValue="sealed call"),
    result("c1", [{"type": "text", "text": "found"}]),
    event("SUBAGENT_STARTED", name="researcher", parentToolCallId="c1", **_SUB),
    event("STEP_STARTED", stepName="dig", **_SUB),
    *text("m2", "Dug.", **_SUB),
    event("TOOL_CALL_CHUNK", toolCallId="c2", toolCallName="dig", delta="{", **_SUB),
    event("TOOL_CALL_CHUNK", delta="}"),
    result("c2", "deep", **_SUB),
    event("STEP_FINISHED", stepName="dig", **_SUB),
    event("SUBAGENT_STARTED", subagentRunId="inner", name="helper", parentSubagentRunId="sub"),
    event("SUBAGENT_ERROR", subagentRunId="inner", message="gave up"),
    event("SUBAGENT_FINISHED", result=3, outcome={"type": "success"}, **_SUB),
    event("STATE_SNAPSHOT", snapshot={"n": 1, "gone": None}),
    event("STATE_DELTA", delta=[{"op": "replace", "path": "/n", "value": 2}]),
    event("ACTIVITY_SNAPSHOT", **_PLAN, content={"done": 0}),
    event("ACTIVITY_SNAPSHOT", **_PLAN, content={"done": 9}, replace=False),
    event("ACTIVITY_DELTA", **_PLAN, patch=[{"op": "add", "path": "/ok", "value": True}]),
    event("CUSTOM", name="ping", value=None),
    event("RAW", event={"vendor": 1}, source="graph"),
    event("TEXT_MESSAGE_CHUNK", messageId="m3", delta="Do"),
    event("TEXT_MESSAGE_CHUNK", delta="ne."),
    event("MESSAGES_SNAPSHOT", messages=[{"id": "m4", "role": "assistant", "content": "Bye."}]),
    {**FINISHED, "result": 7, "usage": [{"inputTokens": 2}, {"inputTokens": 3, "outputTokens": 1}]},
]

LEFT_OPEN = [
    STARTED,
    event("STEP_STARTED", stepName="work"),
    event("SUBAGENT_STARTED", name="outer", **_SUB),
    event("SUBAGENT_STARTED", subagentRunId="inner", name="inner", parentSubagentRunId="sub"),
    *tool_call("running", "pay"),
    *tool_call("half", "search", '{"q":', **_SUB)[:2],
    event("REASONING_MESSAGE_CHUNK", messageId="r", delta="hm", subagentRunId="inner"),
    *text("m", "half an ans")[:2],
]
