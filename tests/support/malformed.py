"""Seeded damage to every valid request."""

import asyncio
import json
import random
import re
from urllib.parse import quote

from tests.support.probes import probes, send

_TEXTS = ["", " ", "a\0b", "\ud800", "a/b/", "a\r\nb", "%", "?#", "😀" * 256, "x" * 5000, "-1", "²"]
_VALUES = [*_TEXTS, None, True, -1, 2**64, 10**400, 1e308, float("nan"), [], {}, [[]], {"\0": {}}]
_NESTED = [b"[" * depth + b"]" * depth for depth in (101, 400, 900, 100_000)]
_FAILED_IN_STREAM = re.compile('"code":"internal_error"|failed unexpectedly', re.IGNORECASE)
_HEADERS = ["last-event-id", "origin", "referer", "content-type", "accept", "authorization"]


def _with_one_value_replaced(value, new, choices):
    if not isinstance(value, dict | list) or not value or choices.random() < 0.15:
        return new
    key = choices.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy = value.copy()
    copy[key] = _with_one_value_replaced(value[key], new, choices)
    return copy


def _damaged(probe, thread, choices):
    body, raw = probe.body or {}, json.dumps(probe.body or {}).encode()
    escaped, cut = quote(choices.choice(_TEXTS), "", errors="surrogatepass"), len(raw)
    match choices.randrange(8):
        case 0:
            return probe._replace(path=probe.path.replace(thread, escaped))
        case 1:
            name = choices.choice(["limit", "cursor", "agentId", "streamId", "message"])
            joint = "&" if "?" in probe.path else "?"
            return probe._replace(path=f"{probe.path}{joint}{name}={escaped}")
        case 2:
            value = choices.choice([escaped, f"{escaped}:1", "r:" + "9" * 5000, "http://[", "é"])
            return probe._replace(headers={choices.choice(_HEADERS): value})
        case 3:
            junk, at = choices.randbytes(choices.randrange(3)), choices.randrange(cut)
            return probe._replace(body=raw[:at] + junk + raw[choices.choice([at, cut]) :])
        case 4:
            marked = json.dumps(_with_one_value_replaced(body, "HERE", choices)).encode()
            return probe._replace(body=marked.replace(b'"HERE"', choices.choice(_NESTED)))
    return probe._replace(body=_with_one_value_replaced(body, choices.choice(_VALUES), choices))


async def bombard(http, url, rounds, seed=1):
    """Each round damages every probe. Returns the number sent, and what failed or hung."""
    choices, failures, count = random.Random(seed), [], 0

    async def attempt(probe):
        try:
            status, text = await asyncio.wait_for(send(http, url, probe), 30)
        except TimeoutError:
            status, text = 500, "no answer"
        if status == 500 or _FAILED_IN_STREAM.search(text):
            failures.append(f"{probe!r:.400} gave {status} {text[-200:]}")

    for number in range(rounds):
        thread = f"thread{number}"
        damaged = [_damaged(probe, thread, choices) for probe in probes(thread)]
        await asyncio.gather(*map(attempt, damaged))
        count += len(damaged)
    return count, failures
