"""A source for what code says to a thread with no model involved."""

from collections.abc import AsyncIterable, Iterable

from runcast import events as ev
from runcast.agent.history import open_approvals
from runcast.agent.run import Run
from runcast.agent.state import checked

Content = str | Iterable[ev.Event] | AsyncIterable[ev.Event]


class Publication:
    def __init__(self, content: Content) -> None:
        self._content = content

    async def drive(self, run: Run) -> ev.Outcome:
        content = self._content
        if isinstance(content, str):
            message_id = run.started.message_id
            run.emit(ev.TextStarted(message_id), ev.TextDelta(message_id, content))
        elif isinstance(content, AsyncIterable):
            async for event in content:
                await _emit(run, event)
        else:
            for event in content:
                await _emit(run, event)
        run.emit(*run.transcript.end_parts())
        # A client takes the end of any run as the whole list of what its thread waits on.
        waiting = open_approvals(run.input.messages)
        return ev.Outcome("completed", approvals=waiting, interrupts=run.input.interrupts)


async def _emit(run: Run, event: ev.Event) -> None:
    if not isinstance(event, ev.Event) or isinstance(event, ev.RunStarted | ev.RunEnded):
        raise TypeError(
            f"{type(event).__name__} is not an event that can be published. "
            "For AG-UI events, publish an ExternalAgent."
        )
    run.emit(checked(event))
    if run.outlet.behind:
        await run.outlet.flush()
