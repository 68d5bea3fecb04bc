"""Runs the tool calls of a turn: validation, approval, intent, result."""

import asyncio
import logging
import time

from runcast import events as ev
from runcast.agent.context import Context
from runcast.agent.history import undecided_calls
from runcast.agent.middleware import NextTool, ToolInvocation
from runcast.agent.run import Decision, Run
from runcast.agent.state import to_json
from runcast.agent.tools import Tool, being_cancelled, resolved
from runcast.errors import ToolError
from runcast.messages import ToolCall, ToolMessage, ToolStatus

log = logging.getLogger("runcast")

MAX_RESULT_BYTES = 1 << 20


class Calls:
    def __init__(self, run: Run, tools: dict[str, Tool], invoke: NextTool) -> None:
        self._run = run
        self._tools = tools
        self._invoke = invoke

    async def settle_approvals(self) -> list[ToolCall]:
        """Act on the decisions that the run was given. Returns the calls that still wait."""
        approved, waiting = [], []
        for call, passed_over in undecided_calls(self._run.input.messages):
            decision = self._run.input.decisions.get(call.id)
            if decision is None and passed_over:
                decision = Decision(False, reason="They sent a new message instead.")
            if decision is None:
                waiting.append(call)
            elif decision.approved is True:
                edited = decision.arguments
                arguments = call.arguments if edited is None else to_json(edited).decode()
                approved.append(ToolCall(call.id, call.name, arguments))
            else:
                denial = f"The user declined this call. {decision.reason or ''}"
                self._finish(call, denial.strip(), "denied")
        await self.run_all(approved, approved=True)
        return waiting

    async def run_all(self, calls: list[ToolCall], approved: bool = False) -> list[ToolCall]:
        """Run the calls side by side. Returns those that need approval first."""
        if not calls:
            return []
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._attempt(call, approved)) for call in calls]
        return [call for call, task in zip(calls, tasks, strict=True) if not task.result()]

    async def _attempt(self, call: ToolCall, approved: bool) -> bool:
        """Give the call a result, unless it has to wait for approval."""
        call = ToolCall(call.id, call.name, call.arguments.strip() or "{}")
        context = Context(self._run, call.id)
        started: float | None = None
        status: ToolStatus = "error"
        try:
            tool = self._tools.get(call.name)
            if tool is None:
                known = ", ".join(self._tools) or "none"
                raise ToolError(f"There is no tool named {call.name!r}. The tools are: {known}.")
            arguments = tool.parse(call.arguments)
            if not approved and await _needs_approval(tool, arguments):
                return False
            self._run.emit(ev.ToolStarted(call))
            await self._run.outlet.flush()
            if context.stopped:  # The cancellation is on its way, but has not reached this task.
                return True
            started = time.perf_counter()
            output, status = await self._execute(ToolInvocation(tool, arguments, context)), "ok"
        except ToolError as error:
            output = str(error)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # A cancellation that is not ours came from something that the tool awaited.
            if isinstance(error, asyncio.CancelledError) and being_cancelled():
                raise
            log.exception("The tool %r failed in run %r", call.name, self._run.input.run_id)
            output = "The tool failed."
        finally:
            context.abandoned = True
        self._finish(call, output, status, 0 if started is None else time.perf_counter() - started)
        return True

    async def _execute(self, invocation: ToolInvocation) -> str:
        deadline = asyncio.timeout(invocation.tool.timeout)
        try:
            async with deadline:
                result = await self._invoke(invocation)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise ToolError(
                f"The tool timed out after {invocation.tool.timeout:g} s. Its outcome is unknown."
            ) from None
        finally:
            self._run.publish_state()
        return result if isinstance(result, str) else to_json(result).decode()

    def _finish(self, call: ToolCall, output: str, status: ToolStatus, seconds: float = 0) -> None:
        encoded = output.encode(errors="backslashreplace")  # File names can hold lone surrogates.
        if len(encoded) > MAX_RESULT_BYTES:
            status = "error"
            encoded = b"The tool ran, but its result of %d bytes is past the limit of %d." % (
                len(encoded),
                MAX_RESULT_BYTES,
            )
        step = ToolMessage(call.id, encoded.decode(), status, call.name, call.arguments)
        step.duration_ms = round(seconds * 1000)
        self._run.emit(ev.ToolFinished(step))


async def _needs_approval(tool: Tool, arguments: dict[str, object]) -> bool:
    return bool(
        await resolved(tool.approval(arguments)) if callable(tool.approval) else tool.approval
    )
