"""The two kinds of external agent: a function in this process, and a URL."""

import asyncio
import contextlib
import inspect
import os
import re
from collections.abc import AsyncIterable, Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

from runcast import events as ev
from runcast.agent.context import Context
from runcast.agent.run import Run
from runcast.agent.state import to_json
from runcast.agent.tools import resolved
from runcast.errors import ConfigError, ModelError, RunError
from runcast.host.options import check_function
from runcast.models.presets import Preset
from runcast.models.settings import Timeouts
from runcast.models.sse import EventSplitter
from runcast.server.agui.external.session import Session
from runcast.server.agui.external.wire import breach

if TYPE_CHECKING:
    from runcast.models.transport import Endpoint

WIND_DOWN_SECONDS = 1
"""How long a function may go on after its last event, to save its work, say."""


class ExternalAgent:
    """`function(input)` or `function(input, context)` returns an async iterator of AG-UI events.

    The input is AG-UI's `RunAgentInput` as a JSON dict, with the thread's whole history. Events
    are dicts or pydantic models. Stopping the run cancels the iterator.
    """

    def __init__(self, function: Callable[..., Any], *, description: str = "") -> None:
        check_function("function", function)
        self.description = description
        self._function = function
        parameters = inspect.signature(function).parameters.values()
        self._takes_context = (
            sum(p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in parameters) > 1
        )

    async def drive(self, run: Run) -> ev.Outcome:
        session = Session(run)
        if (input := await session.begin()) is None:
            return session.result()
        context = [Context(run)] if self._takes_context else []
        events = await resolved(self._function(input, *context))
        if not isinstance(events, AsyncIterable):
            raise breach(f"it returned {type(events).__name__}, not an async iterator.")
        events = aiter(events)
        try:
            async for event in events:
                await session.take([_as_json(event)])
                if session.outcome is not None or run.ended is not None:
                    break
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(WIND_DOWN_SECONDS):
                    await anext(events, None) if session.outcome else None
        finally:
            if hasattr(events, "aclose"):
                await events.aclose()
        return session.result()


def _as_json(event: Any) -> bytes:
    if hasattr(event, "model_dump_json"):
        return str(event.model_dump_json(by_alias=True, exclude_none=True)).encode()
    try:
        return to_json(event)
    except (TypeError, ValueError, RecursionError):
        raise breach("an event has no JSON form.") from None


class RemoteAgent:
    """An agent that answers a POST of `RunAgentInput` to `url` with AG-UI events.

    Stopping the run closes the connection.
    """

    def __init__(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        description: str = "",
        timeouts: Timeouts | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if not _is_address(url):
            raise ConfigError("url must be http(s)://host[:port][/path], with no user or password.")
        self._headers = dict(headers or {})
        if not all(
            isinstance(value, str) and re.fullmatch(r"[\w-]+\n[ -~]*", f"{name}\n{value}", re.ASCII)
            for name, value in self._headers.items()
        ):
            raise ConfigError("headers must map header names to single lines of ASCII.")
        self.description = description
        self._url = url
        self._timeouts = timeouts or Timeouts()
        self._ca_file = ca_file

    @cached_property
    def _endpoint(self) -> "Endpoint":
        from runcast.models.transport import Endpoint

        headers = {"Accept": "text/event-stream", **self._headers}
        # Unlike a model, an agent may have run a tool by the time that its connection breaks.
        return Endpoint(self._url, headers, self._timeouts, self._ca_file, repeatable=False)

    async def drive(self, run: Run) -> ev.Outcome:
        from runcast.models.failures import publishable

        if "_endpoint" not in self.__dict__:  # Importing aiohttp would hold up other streams.
            await asyncio.to_thread(lambda: self._endpoint)
        session = Session(run)
        if (input := await session.begin()) is None:
            return session.result()
        slash = "/" if urlsplit(self._url).path.endswith("/") else ""
        body, take = cast(Any, _Body(session)), cast(Any, session.take)
        try:
            await self._endpoint.exchange(slash, to_json(input), body, take)
        except ModelError as error:
            secrets = [value.rpartition(" ")[2] for value in self._headers.values()]
            told = publishable(error, "The remote agent", secrets)
            raise RunError(str(told), f"agent_{error.kind}", error.retryable) from None
        return session.result()


class _Body:
    """Stands in for a dialect's decoder in the transport, and hands on whole events."""

    preset = Preset()

    def __init__(self, session: Session) -> None:
        self._session = session
        self._splitter = EventSplitter()

    def feed(self, data: bytes) -> list[bytes]:
        return self._splitter.feed(data)

    def end(self) -> list[bytes]:
        return []

    def reply(self) -> None:
        if self._splitter.stray and not self.whole:
            raise ModelError("the answer is not a stream of events (check the URL)", "protocol")

    @property
    def whole(self) -> bool:
        return self._session.outcome is not None

    done = whole


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except (ValueError, AttributeError):
        return False
    return bool(usable) and "@" not in parts.netloc
