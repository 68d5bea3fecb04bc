"""One run: what it is given, where its events go, and how it ends exactly once."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct, field

from runcast import events as ev
from runcast.agent.state import diff, json_copy
from runcast.agent.tools import Tool
from runcast.agent.transcript import Transcript
from runcast.errors import RuncastError, RunError
from runcast.messages import Message, new_id
from runcast.models.base import ToolSpec

log = logging.getLogger("runcast")

MAX_OUTPUT_BYTES = 32 << 20
_UNEXPECTED = ev.Failure("internal_error", "The run failed unexpectedly.")


class Decision(Struct):
    """An answer to a call that waits for approval. Only `approved is True` approves."""

    approved: bool
    arguments: dict[str, Any] | None = None
    """Run the call with these in place of the model's."""
    reason: str | None = None
    """Told to the model with a denial."""
    resume: dict[str, Any] | None = None
    """The AG-UI client's own entry, which an external agent is given as it is."""


class RunInput(Struct, kw_only=True):
    """Everything that a run starts from. An input transform may change any of it."""

    messages: list[Message] = []
    thread_id: str = field(default_factory=new_id)
    run_id: str = field(default_factory=new_id)
    agent_id: str = "default"
    user: str | None = None
    state: Any = None
    decisions: dict[str, Decision] = {}
    instructions: str = ""
    """For this run alone, after the agent's own. They are neither stored nor shown."""
    context: list[tuple[str, str]] = []
    """Descriptions and values, added to the instructions."""
    tools: list[Tool] = []
    """Tools for this run, beside the agent's own."""
    client_tools: list[ToolSpec] = []
    """Tools that the client runs. A call to one ends the run."""
    tool_choice: str | None = None
    props: dict[str, Any] = {}
    """The client's own fields: AG-UI's `forwardedProps`."""
    deps: Any = None
    listeners: list[Callable[["Run", ev.Event], None]] = []
    """Called with each event but the last ones. They may emit more."""
    source: "Source | None" = None
    """What produces the run, in place of the agent that was asked."""
    stored: bool = True
    """False for a run that belongs to no thread, and ends when its reader leaves."""
    retired_call_ids: set[str] = set()
    """Calls that an edit hid. No new call takes their ids, so no old approval can match one."""
    brings_results: bool = False
    """Whether the request ended in the result of a client's tool. The host sets this."""
    interrupts: list[dict[str, Any]] = []
    """What an external agent left open in the thread. The host sets this."""


@runtime_checkable
class Source(Protocol):
    """Whatever can produce a run: an `Agent`, or an adapter for someone else's."""

    async def drive(self, run: "Run") -> ev.Outcome:
        """Emit the run's events and return how it ended. Stopping cancels this."""
        ...


class Outlet(Protocol):
    """Where a run's events go: a reader's buffer, or the host's log."""

    behind: bool

    def put(self, events: Sequence[ev.Event]) -> None: ...

    async def flush(self) -> None:
        """Wait until all that was put is delivered, or committed."""
        ...


class Run:
    def __init__(
        self, input: RunInput, outlet: Outlet, clock: Callable[[], float] = time.time
    ) -> None:
        self.input = input
        self.outlet = outlet
        self.clock = clock
        self.transcript = Transcript(input.state)
        self.loop = asyncio.get_running_loop()
        self.model: str | None = None
        self.tools: dict[str, Tool] = {}
        self.memo: dict[Any, Any] = {}
        self.ended: ev.RunEnded | None = None
        self.error: BaseException | None = None
        self.output: Any = None
        self.first_token_at: float | None = None

    def start(self, source: Source, started: ev.RunStarted) -> None:
        """Begin, after `started`, which the caller has already delivered."""
        self.started = started
        self.task = self.loop.create_task(source.drive(self))
        # Not a `finally`: a task that is cancelled before its first step never reaches one.
        self.task.add_done_callback(self._task_done)

    @property
    def history(self) -> list[Message]:
        return [*self.input.messages, *self.transcript.messages.values()]

    def emit(self, *events: ev.Event) -> None:
        if self.ended is not None or not events:
            return
        self.transcript.add(events, int(self.clock() * 1000))
        self.outlet.put(events)
        for listener in self.input.listeners:
            for event in events:
                listener(self, event)
        if self.transcript.size > MAX_OUTPUT_BYTES:
            limit = f"The run's output is past the limit of {MAX_OUTPUT_BYTES >> 20} MiB."
            self.fail(RunError(limit, "output_too_large"))

    @cached_property
    def state(self) -> Any:
        """The shared state, for tools to change. `publish_state` sends their changes."""
        return json_copy(self.transcript.state)

    def publish_state(self) -> None:
        if "state" not in self.__dict__:
            return
        try:
            patch = diff(self.transcript.state, self.state)
        except (TypeError, ValueError):
            del self.state  # Back to what was last published, or every later call would fail too.
            raise
        if patch:
            self.emit(ev.StateChanged(patch))

    def stop(self, reason: str = "user") -> None:
        self.end(ev.Outcome("stopped", reason=reason))

    def fail(self, error: BaseException) -> None:
        if self.ended is not None:
            return
        self.error = error
        if isinstance(error, RuncastError):
            failure = ev.Failure(error.code, str(error), error.retryable)
        else:
            log.error("Run %r failed", self.input.run_id, exc_info=error)
            failure = _UNEXPECTED
        self.end(ev.Outcome("failed", error=failure))

    def end(self, outcome: ev.Outcome) -> None:
        """End now, without waiting for the task: a tool that is slow to stop delays nobody."""
        if self.ended is not None:
            return
        self.task.cancel()
        now = int(self.clock() * 1000)
        outcome.model = outcome.model or self.model
        outcome.duration_ms = max(now - self.started.at, 0)
        try:
            closing, self.ended = self.transcript.close(outcome, now)
        except Exception:  # Whatever a source has emitted, the run must end.
            log.exception("Run %r cannot be closed", self.input.run_id)
            closing, self.ended = [], ev.RunEnded(ev.Outcome("failed", error=_UNEXPECTED), at=now)
        self.outlet.put([*closing, self.ended])

    def _task_done(self, task: "asyncio.Task[ev.Outcome]") -> None:
        if task.cancelled():
            self.stop("shutdown")
        elif (error := task.exception()) is not None:
            self.fail(error)
        elif isinstance(outcome := task.result(), ev.Outcome):
            self.end(outcome)
        else:
            self.fail(TypeError(f"drive must return an Outcome, not {type(outcome).__name__}"))
