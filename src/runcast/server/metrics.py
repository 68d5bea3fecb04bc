"""Prometheus metrics. They are taken from finished runs, so a token costs nothing."""

import asyncio
import os
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, multiprocess
from prometheus_client.exposition import choose_encoder
from starlette.responses import Response

from runcast.host.host import Host
from runcast.host.options import FinishedRun
from runcast.host.records import RunRef
from runcast.messages import ToolMessage
from runcast.server.chat.errors import code_of
from runcast.server.http import Call

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_COUNT_SECONDS = 0.25


class Metrics:
    """One app's metrics. With `PROMETHEUS_MULTIPROC_DIR`, a scrape adds up all the workers'."""

    def __init__(self, host: Host) -> None:
        self.registry = registry = CollectorRegistry()
        self._host = host
        self._folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        self._counting: asyncio.Task[None] | None = None

        def histogram(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(name, text, labels, registry=registry, buckets=_SECONDS)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, registry=registry)

        self._duration = histogram("ai_chat_stream_duration_seconds", "How long runs took.")
        self._first_token = histogram("ai_chat_first_token_seconds", "From a run's start to text.")
        self._tool_duration = histogram("ai_tool_duration_seconds", "How long tools took.", "tool")
        self._errors = counter("ai_chat_stream_errors", "Runs that failed or were lost.", "type")
        self._tool_calls = counter("ai_tool_calls", "Finished tool calls.", "tool", "status")
        self._tokens = counter("ai_tokens", "Tokens, as providers reported them.", "kind")
        self._active = Gauge(
            "ai_chat_stream_active",
            "Runs in flight.",
            registry=registry,
            multiprocess_mode="livesum",
        )
        host.on_end.append(self._record)
        if self._folder:
            self._active.set(0)  # A dead worker may have had this process id.
            host.on_start.append(self._begin_counting)
        else:
            self._active.set_function(lambda: len(host.runs()))

    def _record(self, run: FinishedRun) -> None:
        outcome = run.outcome
        self._duration.observe(outcome.duration_ms / 1000)
        if run.first_token_seconds is not None:
            self._first_token.observe(run.first_token_seconds)
        if outcome.error is not None:
            self._errors.labels(code_of(outcome.error.code)).inc()
        if (usage := outcome.usage) is not None:
            for field in usage.__struct_fields__:
                if (count := getattr(usage, field) or 0) > 0:
                    self._tokens.labels(field.removesuffix("_tokens")).inc(count)
        for step in run.messages:
            if isinstance(step, ToolMessage):
                known = step.name in run.tool_names
                self._tool_calls.labels(step.name if known else "(unknown)", step.status).inc()
                if known and step.status in ("ok", "error"):
                    self._tool_duration.labels(step.name).observe(step.duration_ms / 1000)

    def _begin_counting(self, _: RunRef) -> None:
        if self._counting is None or self._counting.done():
            self._counting = asyncio.create_task(self._count_runs())

    async def _count_runs(self) -> None:
        """Counted, not added up: a run that this worker loses ends on another."""
        try:
            while count := len(self._host.runs()):
                self._active.set(count)
                await asyncio.sleep(_COUNT_SECONDS)
        finally:
            self._active.set(0)

    async def scrape(self, call: Call) -> Response:
        registry = self.registry
        if self._folder:
            _forget_dead_workers(self._folder)
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry, self._folder)  # type: ignore[no-untyped-call]
        encode, media_type = choose_encoder(call.headers.get("accept", ""))
        return Response(encode(registry), 200, {"cache-control": "no-store"}, media_type)


def _forget_dead_workers(folder: str) -> None:
    """A killed worker leaves its count of active runs behind."""
    if os.name != "posix":  # Elsewhere, signal 0 is not a mere question.
        return
    for file in Path(folder).glob("gauge_livesum_*.db"):
        try:
            os.kill(int(file.stem.rpartition("_")[2]), 0)
        except ProcessLookupError:
            file.unlink(missing_ok=True)
        except PermissionError:
            continue
