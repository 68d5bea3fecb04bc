"""Clients that keep chatting through any fault, and remember all that they were shown."""

import asyncio
import contextlib
import itertools
import json
import random
import time
from collections import Counter
from dataclasses import dataclass, field

import aiohttp

from bench.faults.rig import Rig, Worker
from runcast.host.subscription import CONNECTION_FAILURES

SETTLE_SECONDS = 60


@dataclass
class Seen:
    """A run's longest stream. All its other streams were checked to be beginnings of this one."""

    thread: str
    events: list[dict] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(e["delta"] for e in self.events if e["type"] == "TEXT_MESSAGE_CONTENT")

    @property
    def ended(self) -> bool:
        return bool(self.events) and self.events[-1]["type"] in ("RUN_FINISHED", "RUN_ERROR")


class Traffic:
    def __init__(self, rig: Rig, workers: list[Worker]) -> None:
        self.runs: dict[str, Seen] = {}
        self.completed = 0
        self.refusals: Counter[str] = Counter()
        """By code: error responses, and streams that the server broke off."""
        self.longest_wait = 0.0
        """The longest that any request went without a byte."""
        self._rig, self._workers = rig, workers
        self._stopping = False

    @contextlib.asynccontextmanager
    async def of(self, clients: int):
        """On leaving, each client sees its last run to the end, and then starts one more."""
        tasks = [asyncio.create_task(self._client(number)) for number in range(clients)]
        try:
            await self.recovery()
            yield self
            self._stopping = True
            done, stuck = await asyncio.wait(tasks, timeout=SETTLE_SECONDS)
            self._rig.expect(not stuck, f"{len(stuck)} threads are stuck.")
            for task in done:
                task.result()
        finally:
            for task in tasks:
                task.cancel()

    async def recovery(self) -> float:
        """The seconds until some run completes."""
        began, before = time.monotonic(), self.completed
        async with asyncio.timeout(SETTLE_SECONDS):
            while self.completed == before:
                await asyncio.sleep(0.01)
        return time.monotonic() - began

    async def _client(self, number: int) -> None:
        choices = random.Random(f"{self._rig.seed} {number}")
        for turn in itertools.count():
            thread, run, last = f"t{number}-{turn // 5}", f"r{number}-{turn}", self._stopping
            order = json.dumps({"order": run})
            tokens = f"tokens {choices.randint(5, 120)} every 5"
            prompts = [tokens, tokens, "tokens 700 every 0", f"call ship {order}"]
            prompt = choices.choice([*prompts, f"call refund {order}"])
            end = await self._see_through(thread, run, prompt)
            if interrupts := end.get("outcome", {}).get("interrupts"):
                yes = {"interruptId": interrupts[0]["id"], "status": "resolved", "payload": True}
                for again in "ab":  # As a user does who is unsure that the first click counted.
                    await self._see_through(thread, run + again, None, resume=[yes])
            if last:
                return

    async def _see_through(self, thread: str, run: str, prompt: str | None, **fields) -> dict:
        """Post the run to any worker, again and again, until its end has been seen."""
        seen = self.runs[run] = Seen(thread)
        while not seen.ended:
            events: list[dict] = []
            url, waited = random.choice(self._workers).url, _Stopwatch(self)
            with contextlib.suppress(aiohttp.ClientError):
                async with self._rig.run_request(url, thread, run, prompt, **fields) as response:
                    await self._read(response, events, waited)
            shorter, seen.events = sorted((events, seen.events), key=len)
            same = seen.events[: len(shorter)] == shorter
            self._rig.expect(same, f"Two streams of run {run} differ.")
            if not seen.ended:
                await asyncio.sleep(0.1)
        self.completed += seen.events[-1]["type"] == "RUN_FINISHED"
        return seen.events[-1]

    async def _read(self, response: aiohttp.ClientResponse, events: list[dict], waited) -> None:
        if response.status != 200:
            code = (await response.json())["error"]
            waited.lap()
            self.refusals[code] += 1
            # Never 409: this client has seen the end of the thread's previous run.
            self._rig.expect(response.status == 503, f"A run was refused with {code}.")
            return
        async for line in response.content:
            if line.startswith(b"data: ") and line.endswith(b"\n"):
                waited.lap()
                event = json.loads(line[6:])
                if event["type"] == "RUN_ERROR" and event["code"] in CONNECTION_FAILURES:
                    self.refusals[event["code"]] += 1
                    return
                events.append(event)


class _Stopwatch:
    def __init__(self, traffic: Traffic) -> None:
        self._traffic, self._since = traffic, time.monotonic()

    def lap(self) -> None:
        since, self._since = self._since, time.monotonic()
        self._traffic.longest_wait = max(self._traffic.longest_wait, self._since - since)
