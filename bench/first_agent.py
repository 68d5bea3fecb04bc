"""Print the ms from before the import to a first agent with one tool, and to its first answer.

python first_agent.py runcast|pydantic-ai BASE_URL
"""

import sys
import time


def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def runcast(base_url):
    from runcast import Agent, Model

    agent = Agent(Model("openai-compatible:mock", base_url=base_url), tools=[add])
    return lambda prompt: agent.run_sync(prompt).text


def pydantic_ai(base_url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=base_url, api_key="mock")
    agent = Agent(OpenAIChatModel("mock", provider=provider), tools=[add])
    return lambda prompt: agent.run_stream_sync(prompt).get_output()


if __name__ == "__main__":
    started = time.perf_counter()
    ask = {"runcast": runcast, "pydantic-ai": pydantic_ai}[sys.argv[1]](sys.argv[2])
    built = time.perf_counter()
    if (answer := ask("hi")) != "echo: hi":
        sys.exit(f"The answer was {answer!r}")
    print((built - started) * 1000, (time.perf_counter() - started) * 1000)
