"""Tools: what the model may call, and how a typed function becomes one."""

import asyncio
import copy
import inspect
import re
import typing
from collections.abc import Awaitable, Callable, Sequence
from types import MethodType
from typing import Any, Protocol, Self, overload, runtime_checkable

import msgspec

from runcast.agent.context import Context
from runcast.agent.signature import Signature
from runcast.agent.threads import in_tool_thread
from runcast.errors import ConfigError, ToolError
from runcast.models.base import ToolSpec

Approval = bool | Callable[[dict[str, Any]], bool | Awaitable[bool]]
Handler = Callable[[dict[str, Any], Context], Awaitable[Any]]

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Tool:
    """A tool from a JSON Schema and a handler. For a Python function, see `tool`."""

    def __init__(
        self,
        spec: ToolSpec,
        handler: Handler,
        *,
        approval: Approval = False,
        timeout: float | None = None,
    ) -> None:
        if not TOOL_NAME.fullmatch(spec.name):
            raise ConfigError(
                f"The tool name {spec.name!r} must be 1 to 64 ASCII letters, digits, _ or -. "
                "Give another with tool(function, name=...)."
            )
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise ConfigError(f"The timeout of {spec.name} must be seconds, not {timeout!r}.")
        self.spec = spec
        self.handler = handler
        self.approval = approval
        self.timeout = timeout

    def parse(self, arguments: str) -> dict[str, Any]:
        """The handler's arguments, or a `ToolError` that the model can act on."""
        try:
            return msgspec.json.decode(arguments, type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError) as error:
            raise ToolError(f"Invalid arguments: {error}") from None


@runtime_checkable
class Toolset(Protocol):
    """Tools that are only known at run time. It is asked at the start of each run."""

    async def list_tools(self) -> Sequence[Tool]: ...


class FunctionTool(Tool):
    """A function with its schema. It can still be called as the function it was."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        approval: Approval = False,
        timeout: float | None = None,
    ) -> None:
        if not callable(function):
            raise ConfigError(f"A tool is a function, a Tool or a toolset, not {function!r}.")
        self.function = function
        self._signature = signature = Signature(function)
        self.unbound = signature.needs_self
        spec = ToolSpec(
            name or signature.name, description or signature.description, signature.schema
        )
        super().__init__(spec, self._call, approval=approval, timeout=timeout)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """A decorated method binds to its instance, as a plain one does."""
        if instance is None or not self.unbound:
            return self
        bound = copy.copy(self)
        bound.function, bound.unbound = MethodType(self.function, instance), False
        bound.handler = bound._call
        return bound

    def parse(self, arguments: str) -> dict[str, Any]:
        return self._signature.parse(arguments)

    async def _call(self, arguments: dict[str, Any], context: Context) -> Any:
        arguments = {**arguments, **dict.fromkeys(self._signature.context_names, context)}
        if self._signature.is_async:
            return await self.function(**arguments)
        return await resolved(await in_tool_thread(self.function, **arguments))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class _ToolOptions(typing.TypedDict, total=False):
    name: str
    description: str
    approval: Approval
    timeout: float


@overload
def tool(function: Callable[..., Any], **options: typing.Unpack[_ToolOptions]) -> FunctionTool: ...
@overload
def tool(
    **options: typing.Unpack[_ToolOptions],
) -> Callable[[Callable[..., Any]], FunctionTool]: ...
def tool(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Give a tool options. A plain function needs no decorator.

    `approval` is True, or a function of the validated arguments as a dict. `timeout` is seconds.
    """
    if function is None:
        return lambda function: tool(function, **options)
    if isinstance(function, FunctionTool):
        described = {"name": function.spec.name, "description": function.spec.description}
        options = {
            **described,
            "approval": function.approval,
            "timeout": function.timeout,
        } | options
        function = function.function
    return FunctionTool(function, **options)


async def resolved(value: Any) -> Any:
    """The result of a user's function, which may or may not have been async."""
    return await value if inspect.isawaitable(value) else value


def being_cancelled() -> bool:
    """Whether a `CancelledError` is for this task, and not from something that it awaited."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
