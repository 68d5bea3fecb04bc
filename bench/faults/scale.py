"""Many workers, many subscribers and many runs."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import time
import zlib
from collections import Counter

from bench.faults.rig import Rig, Worker
from tests.support.node import QUIET, npm_install
from tests.support.servers import ROOT, free_port, process, until
from tests.support.sockets import never_reading
from tests.support.upstream import words

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log nginx.log; events {}
http {
  log_format chosen $upstream_addr; access_log chosen.log chosen;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
  uwsgi_temp_path .; scgi_temp_path .;
  upstream workers { %s }
  server {
    listen 127.0.0.1:%d;
    proxy_http_version 1.1; proxy_set_header Host $http_host;
    location / { proxy_pass http://workers; }
  }
}
"""
MEGABYTES_A_SUBSCRIBER = 0.15
"""A connection and its write buffer. Queueing for those who never read would add 0.2 more."""
MEGABYTES_OF_DRIFT = 10


async def simultaneous_starts(rig: Rig) -> str:
    """50 starts at once on one thread, over three workers"""
    rounds, single = rig.size(20, 4), 0

    async def start(worker: Worker, thread: str, run: str) -> int:
        async with rig.run_request(worker.url, thread, run, "stall after 1") as response:
            return response.status

    async with rig.workers(3) as workers:
        for number in range(rounds):
            thread = f"t{number // 2}"  # Half the rounds also race to create the thread.
            starts = (start(workers[n % 3], thread, f"{number}-{n}") for n in range(50))
            statuses = Counter(await asyncio.gather(*starts))
            single += rig.expect(statuses == {200: 1, 409: 49}, f"50 starts gave {statuses}.")
            stop = f"{rig.random.choice(workers).url}/agui/agent/default/stop/{thread}"
            async with rig.http.post(stop) as response:
                rig.expect((await response.json())["stopped"], "The winner could not be stopped.")
    return f"one winner in {single} of {rounds} rounds"


async def round_robin(rig: Rig) -> str:
    """The real clients, through round-robin nginx to three workers"""
    clients, port = ROOT / "tests" / "e2e" / "clients", free_port()
    npm_install(clients)
    async with rig.workers(3) as workers:
        servers = " ".join(f"server 127.0.0.1:{worker.port};" for worker in workers)
        (rig.folder / "nginx.conf").write_text(NGINX % (servers, port))
        command = ("nginx", "-p", rig.folder, "-e", "nginx.log", "-c", "nginx.conf")
        with process(*command, port=port) as nginx:
            check = subprocess.run(
                ["node", "client_check.mjs", f"{nginx.url}/agui", "default"],
                cwd=clients,
                env=os.environ | QUIET,
                capture_output=True,
                text=True,
                timeout=600,
            )
    verdicts = re.findall("^(?:PASS|FAIL) .*", check.stdout, re.MULTILINE)
    failed = [line for line in verdicts if line.startswith("FAIL")]
    rig.expect(verdicts and check.returncode == 0, f"The clients failed: {failed or check.stderr}")
    chosen = Counter((rig.folder / "chosen.log").read_text().split())
    rig.expect(len(chosen) == 3, f"nginx used these workers: {chosen}.")
    return f"{len(verdicts) - len(failed)} of {len(verdicts)} checks, {chosen.total()} requests"


async def subscribers(rig: Rig) -> str:
    """Subscribers on one run, a tenth never reading"""
    count, tokens = rig.size(1000, 200), rig.size(20_000, 5000)
    prompt, peak = f"tokens {tokens} every 1", 0.0

    async def read(worker: Worker, keep: list[bytes] | None = None) -> tuple[float, int]:
        async with rig.run_request(worker.url, "t", "r", prompt) as response:
            joined, checksum = time.monotonic(), 0
            async for data in response.content.iter_any():
                checksum = zlib.crc32(data, checksum)
                if keep is not None:
                    keep.append(data)
        return joined, checksum

    def megabytes() -> float:
        return sum(worker.process.memory_info().rss for worker in workers) / 1e6

    def dropped() -> bool:
        open_to = (c.raddr for worker in workers for c in worker.process.net_connections())
        return addresses.isdisjoint(open_to)

    async with rig.workers(2, send_timeout=rig.size(15, 5), heartbeat=0) as workers:
        for worker in workers:
            async with rig.run_request(worker.url, "warm", str(worker.port), "Hi") as response:
                await response.read()
        before, reference, began = megabytes(), [], time.monotonic()
        message = {"id": "r", "role": "user", "content": prompt}
        body = {"threadId": "t", "runId": "r", "messages": [message], "protocolVersion": "1.0"}
        with contextlib.ExitStack() as stack:
            addresses = {
                stack.enter_context(
                    never_reading(workers[n % 2].url, "/agui/agent/default/run", body)
                ).getsockname()
                for n in range(count // 10)
            }
            others = (read(workers[n % 2]) for n in range(count - len(addresses) - 1))
            reading = asyncio.gather(read(workers[0], reference), *others)
            while not reading.done():
                peak = max(peak, megabytes() - before)
                await asyncio.sleep(0.1)
            with contextlib.suppress(TimeoutError):
                await until(dropped)
            rig.expect(dropped(), "Clients that never read kept their sockets.")
    events = [json.loads(line[6:]) for line in b"".join(reference).splitlines() if line]
    text = "".join(e["delta"] for e in events if e["type"] == "TEXT_MESSAGE_CONTENT")
    rig.expect(text == words(tokens), "A reader missed tokens.")
    joined, checksums = zip(*reading.result(), strict=True)
    rig.expect(len(set(checksums)) == 1, "Readers got different streams.")
    rig.expect(max(joined) < began + tokens / 1000, "Some joined only after the end.")
    rig.expect(peak < MEGABYTES_A_SUBSCRIBER * count, f"Memory grew by {peak:.0f} MB.")
    return (
        f"{checksums.count(checksums[0])} of {count:,} read all {tokens:,} tokens, "
        f"{len(addresses)} never read; two workers grew by {peak:.0f} MB at most"
    )


async def short_runs(rig: Rig) -> str:
    """Short runs on one worker"""
    count, clients = rig.size(100_000, 3000), 32

    async def client(numbers) -> None:
        for number in numbers:
            async with rig.run_request(worker.url, f"t{number}", "r", "tokens 3 every 0") as reply:
                rig.expect(b"RUN_FINISHED" in await reply.read(), f"Run {number} failed.")

    async def vitals_after(numbers) -> dict[str, float]:
        await asyncio.gather(*(client(numbers) for _ in range(clients)))
        await asyncio.sleep(0.3)
        return await worker.vitals()

    async with rig.workers(1, event_retention=5) as [worker]:
        early = await vitals_after(iter(range(count // 5)))
        late = await vitals_after(iter(range(count // 5, count)))
    # Pools keep up to one connection for each client, and upkeep is at times in mid-query.
    for name, slack in (("megabytes", MEGABYTES_OF_DRIFT), ("tasks", 5), ("descriptors", clients)):
        rig.expect(late[name] <= early[name] + slack, f"{name}: {early[name]} to {late[name]}.")
    changes = ", ".join(f"{early[name]:.0f} to {late[name]:.0f} {name}" for name in early)
    return f"from run {count // 5:,} to run {count:,}: {changes.replace('megabytes', 'MB')}"
