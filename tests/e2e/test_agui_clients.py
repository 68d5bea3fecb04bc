"""The real AG-UI and CopilotKit clients, in Node."""

import asyncio
import os
from pathlib import Path

import pytest

from runcast import Agent, Context, ScriptedModel, tool
from runcast.models import Thought, call
from tests.support.external import EVERY_TYPE, HANG, LEFT_OPEN, Script
from tests.support.node import QUIET, npm_install

CLIENTS = Path(__file__).parent / "clients"


@tool(approval=True)
def refund(order: int) -> str:
    return f"refunded {order}"


def count(context: Context) -> None:
    context.state["count"] = context.state.get("count", 0) + 1


def show(context: Context) -> None:
    context.activity("card", {"title": "Shown"})


def agents(upstream):
    thinker = ScriptedModel([Thought("hmm"), call("show")], [Thought("so"), "Done."], repeat=True)
    suggestion = call(
        "copilotkitSuggest", suggestions=[{"title": "More", "message": "Tell me more"}]
    )
    agent = Agent(upstream.model(), tools=[refund, count])
    return {
        **dict.fromkeys(("default", "threads-rest", "threads-single"), agent),
        "thinker": Agent(thinker, tools=[show]),
        "suggester": Agent(ScriptedModel(suggestion, repeat=True)),
        "every-type": Script(EVERY_TYPE).agent,
        "left-open": Script([*LEFT_OPEN, HANG]).agent,
    }


@pytest.mark.parametrize(
    "cache", [{}, {"replay_cache_bytes": 3, "replay_cache_threads": 0}], ids=str
)
@pytest.mark.parametrize(("script", "checks"), [("client_check", 30), ("feature_check", 29)])
async def test_the_real_clients(serve, upstream, script, checks, cache):
    npm_install(CLIENTS)
    client = await serve(agents(upstream), **cache)
    node = await asyncio.create_subprocess_exec(
        *("node", CLIENTS / f"{script}.mjs", f"{client.url}/agui", "default"),
        stdout=asyncio.subprocess.PIPE,
        env={**os.environ, **QUIET},
    )
    report = (await node.communicate())[0].decode()
    remarks = "\n".join(line for line in report.splitlines() if not line.startswith("PASS"))
    assert remarks == f"{checks} of {checks} checks pass", remarks
