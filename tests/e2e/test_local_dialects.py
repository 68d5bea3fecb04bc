"""A real model behind a real server, in each protocol that the server speaks."""

import asyncio
import json

import pytest

from runcast.messages import ToolMessage, UserMessage
from runcast.models import Model, Request, ToolSpec
from runcast.models.local import LocalModel
from tests.models.support import generate

pytestmark = pytest.mark.timeout(900)  # the first run downloads the model

CALCULATOR = ToolSpec(
    "calculator",
    "Evaluate an arithmetic expression.",
    {
        "type": "object",
        "properties": {"expression": {"type": "string"}},
        "required": ["expression"],
    },
)


@pytest.fixture(scope="module")
def local():
    model = LocalModel()
    asyncio.run(model.start())
    return model


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("preset", ["openai-compatible", "openai-responses", "anthropic"])
async def test_a_tool_round_trip(local, preset, stream):
    model = Model(
        f"{preset}:local",
        base_url=local.base_url.removesuffix("/v1") if preset == "anthropic" else local.base_url,
        api_key=local.api_key,
        temperature=0,
        max_tokens=100,
        stream=stream,
    )
    request = Request([UserMessage("What is 127 times 43?")], tools=[CALCULATOR])
    first = await generate(model, request)
    assert first.ending == "tool_calls", first
    [call] = first.tool_calls.values()
    assert call.name == "calculator" and "127" in json.loads(call.arguments)["expression"]

    request.messages += [first.stored(), ToolMessage(call.id, "5461")]
    second = await generate(model, request)
    assert second.ending == "stop", second
    assert "5461" in second.text.replace(",", "")
    assert (len(second.deltas) > 1) == stream
    assert second.reply.usage.input_tokens > first.reply.usage.input_tokens
    assert second.reply.usage.output_tokens > 0
