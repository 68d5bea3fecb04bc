"""Errors whose text is safe to show to a client. Any other exception goes to the log only."""

from typing import Any, Literal

ModelErrorKind = Literal[
    "auth",  # no key, or a refused one
    "quota",
    "rate",
    "transient",  # the provider's own fault, or a failed connection
    "timeout",
    "truncated",  # the stream ended before the answer did
    "overflow",  # the request does not fit the context window
    "filtered",
    "invalid",  # the provider refused the request
    "protocol",  # the provider's bytes made no sense, or were past a limit
]


class RuncastError(Exception):
    """The base of every error that Runcast raises on purpose."""

    code = "internal_error"
    retryable = False
    result: Any = None
    """When a run raises this error: its `Result`, with whatever it had produced."""


class ConfigError(RuncastError, ValueError):
    """The application is set up wrongly. The message says what to change."""

    code = "not_configured"


class ModelError(RuncastError):
    """A model call failed, whichever provider it went to."""

    def __init__(
        self,
        message: str,
        kind: ModelErrorKind = "transient",
        *,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.retry_after = retry_after
        self.code = f"model_{kind}"
        self.retryable = kind in ("rate", "transient", "timeout", "truncated")


class ToolError(RuncastError):
    """Raise this in a tool to tell the model, and so the user, what went wrong."""

    code = "tool_error"


class RunError(RuncastError):
    """A run failed for a reason of its own, which `code` names."""

    def __init__(self, message: str, code: str = "internal_error", retryable: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.retryable = retryable


class InvalidRequest(RuncastError, ValueError):
    code = "invalid_request"


class NotFound(RuncastError, LookupError):
    code = "not_found"


class ThreadBusy(RuncastError):
    code = "thread_running"
    retryable = True


class Overloaded(RuncastError):
    """Past a limit on concurrent work, or shutting down."""

    code = "overloaded"
    retryable = True


class StoreError(RuncastError):
    """The store is locked, full or away. `__cause__` has the details."""

    code = "store_unavailable"
    retryable = True


class ReplayUnavailable(RuncastError):
    """The events after a cursor are gone. Read the thread's messages instead."""

    code = "replay_unavailable"


def missing_extra(extra: str, purpose: str) -> ConfigError:
    return ConfigError(
        f'{purpose} needs the "{extra}" extra: in the Runcast folder, run pip install ".[{extra}]"'
    )
