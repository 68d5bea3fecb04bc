"""Whole scripts, as users write them, under `python -X dev`: they end, and warn of nothing."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from runcast import Agent, ScriptedModel, dump_messages, tool
from runcast.models import call
from tests.support.servers import until

PRELUDE = """
import asyncio, sys, time
from runcast import Agent, Host
agent = Agent("openai:gpt-5")
host = Host(agent)
"""


@pytest.fixture
def start(tmp_path, upstream):
    def start(*sources):
        (tmp_path / "main.py").write_text("".join(map(textwrap.dedent, sources)))
        return subprocess.Popen(
            [sys.executable, "-X", "dev", "main.py"],
            cwd=tmp_path,
            env={**os.environ, "OPENAI_BASE_URL": upstream.base_url, "OPENAI_API_KEY": "none"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


@pytest.fixture
def run(start):
    def run(*sources):
        with start(*sources) as child:
            try:
                out, errors = child.communicate(timeout=90)
            finally:
                child.kill()
        # On a busy machine, asyncio's debug mode calls any step slow.
        assert [line for line in errors.splitlines() if not line.startswith("Executing <")] == []
        assert child.returncode == 0
        return out

    return run


NO_FRAMEWORK = 'assert not {"starlette", "uvicorn", "fastapi", "aiohttp.web"} & sys.modules.keys()'
WITH_AN_APP = "from runcast.server import create_app; app = create_app(agent)"


@pytest.mark.parametrize("line", [NO_FRAMEWORK, WITH_AN_APP], ids=["alone", "with an app"])
def test_the_first_example(run, line):
    out = run(f'''
        import asyncio, sys
        from runcast import Agent, tool

        def add(a: int, b: int) -> int:
            """Add two integers."""
            return a + b

        @tool(approval=True)
        async def refund(order_id: str) -> str: ...

        agent = Agent("openai:gpt-5", instructions="Be brief.", tools=[add, refund])

        async def main():
            result = await agent.run('call add {{"a": 2, "b": 3}}')
            print(result.text, result.status, len(result.messages), len(result.steps))
            async with agent.stream("2 + 3?") as stream:
                async for text in stream.text():
                    print(text, end="")

        {line}
        asyncio.run(main())
        {line}
    ''')
    assert out == "result: 5 completed 4 1\necho: 2 + 3?"


def test_a_host_needs_no_opening_however_it_is_called(run):
    out = run(
        PRELUDE,
        """
        asyncio.run(host.run("one", thread_id="t"))
        asyncio.run(host.run("two", thread_id="t"))
        host.run_sync("three", thread_id="t")
        asyncio.run(host.run("four", thread_id="t"))
        print(*(m.text for m in host.run_sync("five", thread_id="t").messages[::2]))
        """,
    )
    assert out == "one two three four five\n"


@pytest.mark.parametrize("source", ["agent", "host"])
@pytest.mark.parametrize("way", ["future()", "listen(None, lambda end: print(end.status))"])
def test_a_script_may_end_during_a_run(run, upstream, source, way):
    wait = f"""
        import json, urllib.request
        while not json.load(urllib.request.urlopen("{upstream.url}/stats"))["open"]:
            time.sleep(0.01)
    """
    out = run(PRELUDE, f'{source}.stream("stall after 1", thread_id="t").{way}', wait)
    assert out == ("" if way == "future()" else "stopped\n")
    out = run(PRELUDE, 'print(host.run_sync("next", thread_id="t").text)')
    assert out == "echo: next\n"


def test_a_stuck_tool_does_not_hold_up_the_exit(run):
    out = run(
        PRELUDE,
        """
        from runcast import tool
        stuck = tool(lambda: time.sleep(3600), name="stuck", timeout=0.01)
        print(Agent("openai:gpt-5", tools=[stuck]).run_sync("call stuck {}").text)
        """,
    )
    assert "timed out" in out


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize("source", ["agent", "host"])
async def test_ctrl_c_stops_a_blocking_run(start, upstream, source):
    script = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            {source}.run_sync("stall after 1")
        except KeyboardInterrupt:
            time.sleep(3600)
    """
    with start(PRELUDE, script) as child:
        try:
            await until(lambda: upstream.stats()["open"])
            child.send_signal(signal.SIGINT)
            await until(lambda: not upstream.stats()["open"])
            assert child.poll() is None
        finally:
            child.kill()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_forked_worker_gets_its_own_loop(run):
    out = run(
        PRELUDE,
        """
        import os, warnings
        warnings.filterwarnings("ignore", ".*fork")
        agent.run_sync("before")
        if os.fork() == 0:
            print(agent.run_sync("child").text, flush=True)
            os._exit(0)
        os.wait()
        print(agent.run_sync("parent").text)
        """,
    )
    assert out == "echo: child\necho: parent\n"


def test_a_paused_run_resumes_in_another_process(run, tmp_path):
    refund = tool(lambda order: "wrong process", name="refund", approval=True)
    model = ScriptedModel(call("refund", order="A1"))
    paused = Agent(model, tools=[refund]).run_sync("Refund A1")
    (tmp_path / "paused.json").write_text(dump_messages(paused.messages))
    out = run(f"""
        from pathlib import Path
        from runcast import Agent, load_messages, tool

        @tool(approval=True)
        def refund(order: str):
            return "refunded " + order

        history = load_messages(Path("paused.json").read_text())
        decisions = {{{json.dumps(paused.approvals[0].id)}: True}}
        agent = Agent("openai:gpt-5", tools=[refund])
        print(agent.run_sync(history=history, decisions=decisions).text)
    """)
    assert out == "result: refunded A1\n"
