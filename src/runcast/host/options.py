"""The host's options, checked when it is built."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from runcast import events as ev
from runcast.agent.run import RunInput
from runcast.errors import ConfigError
from runcast.host.records import RunRef
from runcast.messages import Message

Transform = Callable[[RunInput], RunInput | Awaitable[RunInput | None] | None]
"""Changes a run's input in place, or returns another."""


@dataclass(frozen=True)
class FinishedRun:
    run: RunRef
    outcome: ev.Outcome
    messages: list[Message]
    """What the run added to its thread."""
    first_token_seconds: float | None = None
    tool_names: frozenset[str] = frozenset()
    """The tools that it really had, as opposed to names that a model made up."""


@dataclass(frozen=True, kw_only=True)
class HostOptions:
    """Times are in seconds. The manual's hosting page explains each."""

    on_busy: Literal["reject", "supersede"] = "reject"
    orphan_timeout: float | None = None
    on_run_end: Callable[[FinishedRun], Any] | None = None
    clock: Callable[[], float] = time.time
    replay_cache_bytes: int = 4 << 20
    replay_cache_seconds: float = 300
    replay_cache_threads: int = 256
    event_retention: float = 3600
    lease: float = 10
    shutdown_grace: float = 5
    max_runs: int = 2000
    max_subscribers: int = 2000
    max_messages: int = 10_000

    def __post_init__(self) -> None:
        if self.on_busy not in ("reject", "supersede"):
            raise ConfigError(f'on_busy must be "reject" or "supersede", not {self.on_busy!r}.')
        for name in ("lease", "max_runs", "max_subscribers", "max_messages", "event_retention"):
            check_number(name, getattr(self, name))
        for name in ("replay_cache_bytes", "replay_cache_seconds", "replay_cache_threads"):
            check_number(name, getattr(self, name), zero=True)
        check_number("shutdown_grace", self.shutdown_grace, zero=True)
        if self.orphan_timeout is not None:
            check_number("orphan_timeout", self.orphan_timeout)
        check_function("clock", self.clock)
        if self.on_run_end is not None:
            check_function("on_run_end", self.on_run_end)


def check_number(name: str, value: object, *, zero: bool = False) -> None:
    number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if not (number and isinstance(value, int | float) and (value > 0 or (zero and value == 0))):
        wanted = "zero or a positive number" if zero else "a positive number"
        raise ConfigError(f"{name} must be {wanted}, not {value!r}.")


def check_function(name: str, value: object) -> None:
    if not callable(value):
        raise ConfigError(f"{name} must be a function, not {value!r}.")
