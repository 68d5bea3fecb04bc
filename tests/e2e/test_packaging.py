"""Each way of installing, outside the checkout, then the main job."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.support.agui import Client, text_of
from tests.support.servers import ROOT, free_port, process


def run(*command, **options):
    done = subprocess.run([*map(str, command)], text=True, capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def install(folder, requirement):
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", "-c", ROOT / "constraints.txt", requirement)
    return folder / "venv/bin"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", dist, ROOT)
    [wheel], [sdist] = dist.glob("*.whl"), dist.glob("*.tar.gz")
    git = f"git+file://localhost{ROOT}"  # Older pips refuse a URL with no host.
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": git}


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
async def test_an_install_serves_an_answer_and_the_page(
    kind, sources, tmp_path, upstream, http, page
):
    bin, port = install(tmp_path, f"runcast[server] @ {sources[kind]}"), free_port()
    command = (bin / "runcast", "serve", "--port", port, *upstream.flags)
    with process(*command, port=port, cwd=tmp_path) as server:
        events = await Client(http, server.url).run("t", 'call calculator {"expression": "127*43"}')
        assert text_of(events) == "result: 5461"
        await page.goto(server.url)
        await page.get_by_role("textbox", name="Message").fill("from the page")
        await page.keyboard.press("Enter")
        await page.get_by_text("echo: from the page").first.wait_for()
    assert list(tmp_path.glob("venv/lib/*/site-packages/runcast/py.typed"))


def test_the_base_install_runs_the_first_example_with_no_warning(sources, tmp_path, upstream):
    bin = install(tmp_path, sources["wheel"])
    installed = run(bin / "pip", "freeze").stdout.lower()
    assert "aiohttp" in installed
    assert not [name for name in ("starlette", "uvicorn", "mcp", "asyncpg") if name in installed]
    (tmp_path / "main.py").write_text(
        textwrap.dedent('''
            import asyncio
            from runcast import Agent, tool
            from runcast.server import create_app

            def add(a: int, b: int) -> int:
                """Add two integers."""
                return a + b

            @tool(approval=True)
            async def refund(order_id: str) -> str: ...

            agent = Agent("openai:gpt-5", instructions="Be brief.", tools=[add, refund])
            app = create_app(agent)

            async def main():
                print((await agent.run("2 + 3?")).text)
                async with agent.stream("2 + 3?") as stream:
                    async for text in stream.text():
                        print(text, end="")

            if __name__ == "__main__":
                asyncio.run(main())
        ''')
    )
    env = {**os.environ, "OPENAI_BASE_URL": upstream.base_url}
    done = run(bin / "python", "-X", "dev", "main.py", cwd=tmp_path, env=env)
    assert done.stdout == "echo: 2 + 3?\necho: 2 + 3?"
    # On a busy machine, asyncio's debug mode calls any step slow.
    assert [line for line in done.stderr.splitlines() if not line.startswith("Executing <")] == []

    run(bin / "pip", "install", "uvicorn")
    command = [bin / "uvicorn", "main:app", "--port", "0"]
    served = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True, timeout=60)
    assert served.returncode != 0
    assert 'pip install ".[server]"' in served.stderr
