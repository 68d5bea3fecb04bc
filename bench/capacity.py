"""The most paced streams that one core carries, in few probes."""

import math
from collections.abc import Callable

from bench.processes import Failed, note
from bench.servers import Server

MOST = 2000
"""Runcast's default limit on runs, and more than the rig can drive."""
STEP = 1.12
MAX_P99_MS = 100
RAMP_SECONDS, SLACK_SECONDS = 2, 0.7
TOKENS_A_SECOND = 50


def estimate(paced_us_per_token: float) -> int:
    return round(1e6 / TOKENS_A_SECOND / paced_us_per_token)


def carries(server: Server, streams: int, tokens: int) -> bool:
    try:
        result = server.load(streams=streams, tokens=tokens, ramp=RAMP_SECONDS, warmup=0)
    except Failed as failure:
        raise Failed(f"at {streams} streams, {failure}") from None
    p99, wall = result["latency_p99_ms"], result["wall_s"]
    note(f"    {streams} streams: p99 {p99} ms, done in {wall} s")
    return p99 < MAX_P99_MS and wall <= RAMP_SECONDS + tokens / TOKENS_A_SECOND + SLACK_SECONDS


def search(passes: Callable[[int], bool], guess: int, step: float = STEP) -> int:
    """The highest count seen to pass, within `step` of one that failed. A good guess takes two."""
    good, bad, stride = 0, MOST + 1, step
    streams = min(max(guess, 1), MOST)
    while True:
        if passes(streams):
            good = streams
        else:
            bad = streams
        if bad <= math.ceil(good * step) + 1 and (bad <= MOST or good == MOST):
            return good
        if bad > MOST:
            streams = min(math.ceil(good * stride), MOST)
        elif not good:
            streams = max(int(bad / stride), 1)
        else:
            streams = round(math.sqrt(good * bad))
        stride *= stride
