import asyncio

import jsonpatch

from runcast.models.base import CallArguments, CallOpened, Reply


def activities(events):
    """The content of each activity, by id, that a client holds after these events."""
    held = {}
    for event in events:
        if event["type"] == "MESSAGES_SNAPSHOT":
            held = {m["id"]: m["content"] for m in event["messages"] if m["role"] == "activity"}
        elif event["type"] == "ACTIVITY_SNAPSHOT":
            held[event["messageId"]] = event["content"]
        elif event["type"] == "ACTIVITY_DELTA":
            id = event["messageId"]
            held[id] = jsonpatch.apply_patch(held[id], event["patch"])
    return held


class CutOff:
    """A model that writes the start of the call `c`, and then meets the given ending."""

    name = "cut-off"

    def __init__(self, tool, start, ending):
        self._deltas, self._ending = [CallOpened("c", tool), CallArguments("c", start)], ending

    async def generate(self, request, emit):
        await emit(self._deltas)
        if self._ending == "stop":
            await asyncio.Event().wait()
        if self._ending == "failure":
            raise RuntimeError("The provider went away.")
        return Reply("length")


async def run_cut_off(client, ending, **fields):
    """The activities after such a run, which are the same live and after a reload."""
    async with client.open("run", "t", "hi", **fields) as reader:
        await reader.until("ACTIVITY_SNAPSHOT")
        if ending == "stop":
            await client.stop("t")
        live = activities(await reader.rest())
    assert live == activities(await client.connect("t"))
    return live
