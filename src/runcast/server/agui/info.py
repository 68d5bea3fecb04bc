"""`/info`: what this host and its agents can do."""

from starlette.responses import Response

from runcast.agent.agent import Agent
from runcast.host.registry import Hosted
from runcast.server.agui.encoder import Json
from runcast.server.http import Call, json_response


async def info(call: Call) -> Response:
    endpoints = {
        "list": call.may_list,
        "inspect": True,
        "mutations": True,
        "realtimeMetadata": False,
    }
    agents = {
        agent_id: {
            "name": agent_id,
            "className": type(hosted.agent).__name__,
            "description": hosted.description,
            "capabilities": {**_capabilities(hosted), **call.options.capabilities},
        }
        for agent_id, hosted in call.host.agents.items()
    }
    body: Json = {
        "version": call.options.version,
        "agents": agents,
        "mode": "sse",
        "threadEndpoints": endpoints,
        "singleRoute": {"resourceOperations": True, "threadEndpoints": endpoints},
        "suggestions": True,
        "audioFileTranscriptionEnabled": False,
        "telemetryDisabled": True,
    }
    for plugin, agent_ids in call.host.agents.plugins().items():
        plugin.announce(body, agent_ids)
    return json_response(body)


def _capabilities(hosted: Hosted) -> Json:
    """Only what is known. Reasoning and media depend on the model, so they are not claimed."""
    capabilities: Json = {"transport": {"streaming": True}}
    if not isinstance(agent := hosted.agent, Agent):
        return capabilities
    approvals = any(tool.approval for tool in agent.tools.values())
    return capabilities | {
        "tools": {"supported": True, "parallelCalls": True, "clientProvided": True},
        "output": {"structuredOutput": agent.output is not None},
        "state": {"snapshots": True, "deltas": True, "persistentState": True},
        "execution": {"maxIterations": agent.max_steps},
        "humanInTheLoop": {
            "supported": True,
            "interrupts": True,
            "approvals": approvals or bool(agent.toolsets),
            "approveWithEdits": approvals or bool(agent.toolsets),
        },
    }
