"""The host under test, for `runcast serve bench.wide.app:host`."""

import json
import os
from typing import Any

from runcast import Agent, Context, Host, Model, tool


def measure(text: str) -> int:
    """Count the characters of a text."""
    return len(text)


async def tick(context: Context) -> int:
    """Mark the last item of the shared list as done."""
    context.state["items"][-1]["done"] = True
    return len(context.state["items"])


def find(query: str, limit: int = 10, tags: list[str] | None = None) -> str:
    """Find the records that match a query, the newest first."""
    return query


def agent(preset: str = "openai-compatible", url: str = "PROVIDER", **options: Any) -> Agent:
    return Agent(Model(f"{preset}:mock", base_url=os.environ[url], api_key="mock"), **options)


host = Host(
    {
        "default": agent(tools=[measure, tick]),
        "paced": agent(url="UPSTREAM"),
        "unbounded": agent(window=None),
        **{name: agent(name) for name in ("openai-responses", "anthropic", "dashscope-native")},
        **{
            f"tools-{count}": agent(tools=[tool(find, name=f"find_{n}") for n in range(count)])
            for count in (100, 1000)
        },
    },
    **json.loads(os.environ["HOST_OPTIONS"]),
)
