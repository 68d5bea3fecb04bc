"""The `Host`: durable runs and threads, for a server or for a plain script."""

import asyncio
import copy
import dataclasses
import inspect
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, Self, Unpack

from runcast import events as ev
from runcast.agent.agent import Prompt, RunOptions, check_decisions, make_input
from runcast.agent.feed import Feed
from runcast.agent.result import Result
from runcast.agent.run import Run, RunInput, Source
from runcast.agent.stream import Stream
from runcast.errors import ConfigError, InvalidRequest, NotFound, ThreadBusy
from runcast.host import lifecycle
from runcast.host.options import FinishedRun, HostOptions, Transform
from runcast.host.publish import Content, Publication
from runcast.host.records import MAX_ID_LENGTH, RunRef, ThreadKey, check_id, check_nesting
from runcast.host.registry import Agents, Plugin, Registry, transformed
from runcast.host.store import Store, resolve_store, threads
from runcast.host.subscription import AnySubscription, Subscription
from runcast.host.threads import Threads
from runcast.host.worker import Worker
from runcast.messages import Message

logger = logging.getLogger("runcast")


class Host:
    """Opens on first use. `async with host` opens it at once and closes it gracefully."""

    def __init__(
        self,
        agents: Agents,
        *,
        store: str | os.PathLike[str] | Store = "runcast.db",
        transform: Transform | None = None,
        plugins: Sequence[Plugin] = (),
        **options: Any,
    ) -> None:
        if unknown := options.keys() - {field.name for field in dataclasses.fields(HostOptions)}:
            raise ConfigError(f"There is no option named {min(unknown)}.")
        self.options = HostOptions(**options)
        self.agents = Registry(agents, transform, plugins)
        self.store = resolve_store(store)
        self.threads = Threads(self.open, self.agents)
        self.on_start: list[Callable[[RunRef], None]] = []
        self.on_end = [hook for hook in (self.options.on_run_end,) if hook is not None]
        self.draining = False
        self._worker: Worker | None = None
        self._life: asyncio.Task[None] | None = None
        self._hooks: set[asyncio.Future[Any]] = set()

    async def open(self) -> Worker:
        loop = asyncio.get_running_loop()
        if self._life is None or self._life.done() or self._life.get_loop().is_closed():
            self._worker = Worker(self.store, self.options, self._began, self._finished)
            self._worker.draining = self._worker.drained = self.draining
            self._process = os.getpid()
            self._life, self._opened = lifecycle.begin(self._worker)
        elif self._life.get_loop() is not loop:
            raise ConfigError("This host is open on another event loop. Give each loop its own.")
        return self._opened.result() if self._opened.done() else await asyncio.shield(self._opened)

    async def drain(self, grace: float | None = None) -> None:
        """Refuse new runs, wait out the grace period, and stop the rest."""
        self.draining = True
        if self._worker is not None:
            grace = self.options.shutdown_grace if grace is None else grace
            await lifecycle.drain(self._worker, grace)

    def resume(self) -> None:
        """Accept runs again after `drain`."""
        self.draining = False
        if self._worker is not None:
            self._worker.draining = self._worker.drained = False

    async def close(self) -> None:
        try:
            if (life := self._life) is not None and not life.done():
                try:
                    await self.drain()
                finally:
                    if not life.cancelling():
                        life.cancel()
                    await asyncio.wait([life])
        finally:
            self.draining = False
        if life is None:
            return
        if self._life is life:
            self._life = self._worker = None
        if self._hooks:
            await asyncio.wait(self._hooks, timeout=self.options.shutdown_grace)
        for plugin in self.agents.plugins():
            await plugin.close()

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def stream(
        self, prompt: Prompt = None, *, agent: str | None = None, **options: Unpack[RunOptions]
    ) -> Stream:
        """Like `Agent.stream`, with the history of `thread_id`, to which the run is added."""
        input = make_input(prompt, options)
        input.agent_id = agent or self.agents.default_id

        async def start() -> Feed:
            if input.decisions:
                thread = await self.threads.get(input.thread_id, user=input.user)
                check_decisions(input.decisions, thread.messages if thread else input.messages)
                if agent is None and thread and thread.latest_run:
                    input.agent_id = thread.latest_run.agent_id
            return await self.start(input)

        life = self._life
        if life and not life.done() and self._process != os.getpid():
            raise ConfigError("This host was open before a fork. Build one in each process.")
        return Stream(start, life.get_loop() if life and not life.done() else None)

    async def run(
        self, prompt: Prompt = None, *, agent: str | None = None, **options: Unpack[RunOptions]
    ) -> Result:
        return await self.stream(prompt, agent=agent, **options).collect()

    def run_sync(
        self, prompt: Prompt = None, *, agent: str | None = None, **options: Unpack[RunOptions]
    ) -> Result:
        return self.stream(prompt, agent=agent, **options).collect_sync()

    async def publish(
        self,
        thread_id: str,
        content: Content | Source,
        *,
        user: str | None = None,
        agent: str | None = None,
    ) -> Result:
        """Add an assistant's text, or any events, to a thread as a run, after any live one."""
        source = content if isinstance(content, Source) else Publication(content)
        input = RunInput(thread_id=thread_id, user=user, agent_id=agent or self.agents.default_id)
        self._check(input)

        async def start() -> Feed:
            worker, key = await self.open(), ThreadKey.of(thread_id, user)
            # The thread stays with its agent, to which any open approvals will go.
            if agent is None and (latest := await self.find_run(thread_id, user=user)):
                input.agent_id = latest.agent_id
            while (ref := await worker.start(key, source, input, {}, None)).id != input.run_id:
                await worker.wait_for_end(ref, self.options.lease)
            return await worker.subscribe(ref)

        return await Stream(start).collect()

    async def start(self, input: RunInput, orphan_timeout: float | None = None) -> AnySubscription:
        """Start a run and subscribe to it. A run id that the thread has seen only subscribes."""
        self._check(input)
        worker, source = await self.open(), self.agents[input.agent_id].agent
        sent: dict[str, Message] = {}
        if steps := self.agents.steps(input.agent_id):
            sent = {m.id: copy.deepcopy(m) for m in input.messages if m.role == "user"}
            input = await transformed(input, steps)
        key, source = ThreadKey.of(input.thread_id, input.user), input.source or source
        if not input.stored:
            return worker.start_unstored(key, source, input)
        orphan_timeout = orphan_timeout or self.options.orphan_timeout
        deadline = worker.loop.time() + self.options.lease * 2
        while True:
            ref = await worker.start(key, source, input, sent, orphan_timeout)
            if ref.id == input.run_id:
                return await worker.subscribe(ref)
            if self.options.on_busy == "reject" or worker.loop.time() > deadline:
                raise ThreadBusy("This thread already has a run in flight. Wait, or stop it.")
            await worker.stop(ref, "superseded")

    def _check(self, input: RunInput) -> None:
        if input.agent_id not in self.agents:
            raise NotFound(f"There is no such agent. The agents are: {', '.join(self.agents)}.")
        check_id("The run id", input.run_id)
        ThreadKey.of(input.thread_id, input.user)
        if len(input.messages) > self.options.max_messages:
            raise InvalidRequest(f"A request holds at most {self.options.max_messages} messages.")
        schemas = [spec.parameters for spec in input.client_tools]
        edits = [decision.arguments for decision in input.decisions.values()]
        check_nesting(*filter(None, (input.state, input.props, *schemas, *edits)))
        if not all(0 < len(message.id) <= MAX_ID_LENGTH for message in input.messages):
            raise InvalidRequest(f"A message id must have 1 to {MAX_ID_LENGTH} characters.")

    async def subscribe(self, run: RunRef, after: int = 0) -> Subscription:
        """Read a run's events from after number `after`, then follow it to its end."""
        return await (await self.open()).subscribe(run, after)

    async def find_run(
        self, thread_id: str, *, user: str | None = None, run_id: str | None = None
    ) -> RunRef | None:
        """The thread's latest run or a named one, on whichever worker. See its `live`."""
        key = ThreadKey.of(thread_id, user)
        if run_id is not None:
            check_id("The run id", run_id)
        return await (await self.open()).store.read(threads.find_run, key, run_id)

    async def stop(
        self,
        thread_id: str,
        *,
        user: str | None = None,
        run_id: str | None = None,
        reason: str = "user",
    ) -> bool:
        """Stop the thread's live run, unless `run_id` names another. True if there was one."""
        check_id("The reason", reason)
        run = await self.find_run(thread_id, user=user, run_id=run_id)
        return run is not None and run.live and await (await self.open()).stop(run, reason)

    def runs(self) -> list[RunRef]:
        """This worker's runs in flight, suggestions included."""
        return list(self._worker.runs().values()) if self._worker else []

    async def stop_all(self, reason: str = "user") -> int:
        """Stop this worker's runs, and return how many there were."""
        worker = await self.open()
        runs = worker.runs()
        for run in runs:
            run.stop(reason)
        for run, ref in runs.items():
            if run.input.stored:
                await worker.wait_for_end(ref, self.options.lease)
        return len(runs)

    def _began(self, ref: RunRef) -> None:
        for hook in self.on_start:
            hook(ref)

    def _finished(self, ref: RunRef, ended: ev.RunEnded, run: Run | None) -> None:
        outcome = ended.outcome
        logger.info(
            "run=%r thread=%r agent=%s status=%s cause=%r steps=%d duration_ms=%d",
            *(ref.id, ref.thread.id, ref.agent_id, outcome.status),
            outcome.error.code if outcome.error else outcome.reason or outcome.finish_reason,
            *(len(ended.steps), outcome.duration_ms),
        )
        first_token = run and run.first_token_at and run.first_token_at - run.started.at / 1000
        tools = frozenset(run.tools if run else ())
        finished = FinishedRun(ref, outcome, ended.messages, first_token or None, tools)
        for hook in self.on_end:
            try:
                if inspect.isawaitable(pending := hook(finished)):
                    task = asyncio.ensure_future(pending)
                    self._hooks.add(task)
                    task.add_done_callback(self._hook_done)
            except Exception:
                logger.exception("A hook for finished runs failed")

    def _hook_done(self, task: asyncio.Future[Any]) -> None:
        self._hooks.discard(task)
        if not task.cancelled() and task.exception() is not None:
            logger.error("A hook for finished runs failed", exc_info=task.exception())
