"""What a tool, a middleware or an instructions function can know and do."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from runcast import events as ev
from runcast.agent.state import checked
from runcast.messages import new_id

if TYPE_CHECKING:
    from runcast.agent.run import Run

_first_use_of_state = threading.Lock()
"""Two tools' threads must not each make their own copy."""


class Context:
    """Annotate a tool's parameter with this to receive it. Its methods work from any thread."""

    def __init__(self, run: "Run", call_id: str = "") -> None:
        self._run = run
        self._loop_thread = threading.get_ident()
        self.call_id = call_id
        self.user = run.input.user
        self.thread_id = run.input.thread_id
        self.run_id = run.input.run_id
        self.deps = run.input.deps
        self.props = run.input.props
        self.memo = run.memo
        """Scratch space that lives as long as the run."""
        self.abandoned = False

    @property
    def stopped(self) -> bool:
        """True once nobody waits for this call. A long synchronous tool should check it."""
        return self.abandoned or self._run.ended is not None

    @property
    def state(self) -> Any:
        """State shared with the client. Changes go out when the call ends."""
        with _first_use_of_state:
            return self._run.state

    @state.setter
    def state(self, value: Any) -> None:
        self._run.state = value

    def publish_state(self) -> None:
        """Send the changes to `state` now."""
        self._on_loop(self._run.publish_state)

    def progress(self, data: Any) -> None:
        """Tell subscribers how this call is going, as any JSON value."""
        self._on_loop(self._run.emit, checked(ev.ToolProgress(self.call_id, data)))

    def activity(self, kind: str, content: dict[str, Any], id: str | None = None) -> None:
        """Show structured output that stays in the thread. The same `id` again replaces it."""
        self._on_loop(self._run.emit, checked(ev.Activity(id or new_id(), kind, content)))

    def _on_loop(self, function: Callable[..., None], *arguments: Any) -> None:
        if self.stopped:
            return
        if threading.get_ident() == self._loop_thread:
            function(*arguments)
        else:
            # Through here again, since the call may time out meanwhile.
            self._run.loop.call_soon_threadsafe(self._on_loop, function, *arguments)
