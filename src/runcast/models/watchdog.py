"""The timeouts of one exchange with a provider."""

import asyncio
from collections.abc import Callable
from math import inf
from time import monotonic

from runcast.models.settings import Timeouts

TICK_SECONDS = 2


class Watchdog:
    """One timer a request. Reads only note the time; the timer looks at it when it fires."""

    def __init__(self, deadline: asyncio.Timeout, timeouts: Timeouts) -> None:
        self.heard = self.advanced = self._started = monotonic()
        self.verdict = ""
        self.on_tick: Callable[[], None] | None = None
        self._deadline = deadline
        self._silence = timeouts.silence or inf
        self._progress = timeouts.progress or inf
        self._total = timeouts.total or inf
        self._arm(min(self._silence, self._progress, self._total))

    def wind_down(self, seconds: float) -> None:
        """From now on, allow only `seconds` without output, whatever else keeps arriving."""
        if seconds < self._progress and not self.verdict:
            self._progress, self.advanced = seconds, monotonic()
            self._timer.cancel()
            self._arm(min(seconds, self._silence, self._total))

    def cancel(self) -> None:
        self._timer.cancel()

    def _arm(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(min(seconds, TICK_SECONDS), self._check)

    def _check(self) -> None:
        if self.on_tick is not None and self.heard != inf:
            self.on_tick()
        now = monotonic()
        heard, advanced = (now, now) if self.heard == inf else (self.heard, self.advanced)
        due, verdict = min(
            (heard + self._silence, f"the provider sent nothing for {self._silence:g} s"),
            (advanced + self._progress, f"the provider gave no output for {self._progress:g} s"),
            (self._started + self._total, f"the answer took more than {self._total:g} s"),
        )
        if due > now:
            self._arm(due - now)
        elif self.heard == inf:
            self._arm(0.05)  # cutting into `emit` could leave the consumer half done
        else:
            self.verdict = verdict
            self._deadline.reschedule(0)
