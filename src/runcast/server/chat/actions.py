"""What a request does, whether it came over HTTP or the WebSocket."""

from runcast.agent.agent import check_decisions
from runcast.agent.run import Decision, RunInput
from runcast.errors import InvalidRequest, ReplayUnavailable
from runcast.host.records import RunRef
from runcast.host.subscription import AnySubscription
from runcast.messages import UserMessage, new_id
from runcast.server.chat import payloads, shapes
from runcast.server.http import Call

RETURN_SECONDS = 3
"""How long a run waits for its reader to come back, unless it was told to continue."""


async def ask(call: Call, request: shapes.ChatRequest) -> AnySubscription:
    if not request.message.strip():
        raise InvalidRequest("message must not be blank.")
    if request.stream_id and not request.session_id:
        raise InvalidRequest("streamId needs a sessionId.")
    run_id, latest = request.stream_id or new_id(), None
    if request.session_id and len(call.host.agents) > 1:
        latest = await call.host.find_run(request.session_id, user=call.user)
    input = RunInput(
        messages=[UserMessage(request.message, id=request.message_id or new_id())],
        # A new session is named after its first run, so that a cursor alone can find both.
        thread_id=request.session_id or run_id,
        run_id=run_id,
        agent_id=choose_agent(call, request.agent_id, latest),
    )
    return await _start(call, input, request)


def choose_agent(call: Call, asked: str | None, latest: RunRef | None) -> str:
    """The agent that was asked for; else the one that the thread last used; else the default."""
    agents = call.host.agents
    if asked is None:
        return latest.agent_id if latest and latest.agent_id in agents else agents.default_id
    if asked not in agents:
        raise InvalidRequest(f"agentId must be one of: {', '.join(agents)}.")
    return asked


async def decide(call: Call, session_id: str, request: shapes.ApprovalsRequest) -> AnySubscription:
    thread = await call.host.threads.get(session_id, user=call.user)
    if request.stream_id and (again := await resume(call, session_id, request.stream_id)):
        return again
    decisions = {d.id: Decision(d.approved, d.arguments, d.reason) for d in request.decisions}
    if len(decisions) < len(request.decisions):
        raise InvalidRequest("decisions must name each id once.")
    check_decisions(decisions, thread.messages if thread else [])
    input = RunInput(thread_id=session_id, run_id=request.stream_id or new_id())
    input.decisions = decisions
    if thread and thread.latest_run:
        input.agent_id = thread.latest_run.agent_id
    return await _start(call, input, request)


async def _start(call: Call, input: RunInput, request: shapes.StartRequest) -> AnySubscription:
    return await call.start(input, RETURN_SECONDS if request.on_disconnect == "stop" else None)


async def resume(
    call: Call, session_id: str, stream_id: str | None, after: int = 0
) -> AnySubscription | None:
    """The named run or the latest, after event number `after`. None if there is nothing to send."""
    run = await call.host.find_run(session_id, user=call.user, run_id=stream_id)
    if run is None:
        if after:
            raise ReplayUnavailable("The session has no such run. Load its messages again.")
        return None
    subscription = await call.host.subscribe(run, after)
    if subscription.ended:
        subscription.release()
        return None
    return subscription


async def stop(call: Call, session_id: str, request: shapes.StopRequest) -> shapes.Stopped:
    stopped = await call.host.stop(session_id, user=call.user, run_id=request.stream_id)
    return shapes.Stopped(stopped)


async def history(call: Call, session_id: str) -> shapes.History:
    thread = await call.host.threads.get(session_id, user=call.user)
    if thread is None or (latest := thread.latest_run) is None:
        return shapes.History(session_id, call.host.agents.default_id, False, None, [], [])
    approvals = [] if latest.live else payloads.approvals_of(thread.approvals)
    messages = list(payloads.messages_of(thread))
    return shapes.History(session_id, latest.agent_id, latest.live, latest.id, approvals, messages)
