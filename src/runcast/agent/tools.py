"""Tools: what the model may call, and how a typed function becomes one."""

import inspect
import re
import typing
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, Protocol, overload, runtime_checkable

import msgspec

from runcast.agent.context import Context
from runcast.agent.threads import in_tool_thread
from runcast.errors import ConfigError, ToolError
from runcast.models.base import ToolSpec

if typing.TYPE_CHECKING:
    from pydantic import ValidationError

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
        import docstring_parser

        if not callable(function):
            raise ConfigError(f"A tool is a function, a Tool or a toolset, not {function!r}.")
        self.function = function
        name = name or str(getattr(function, "__name__", type(function).__name__))
        self._read_signature(name)
        doc = docstring_parser.parse(inspect.getdoc(function) or "")
        schema = self._arguments.model_json_schema()
        schema.pop("title", None)
        for parameter in schema["properties"].values():
            parameter.pop("title", None)
        for entry in doc.params:
            if entry.description and entry.arg_name in schema["properties"]:
                schema["properties"][entry.arg_name].setdefault("description", entry.description)
        spec = ToolSpec(name, description or (doc.description or "").strip(), schema)
        super().__init__(spec, self._call, approval=approval, timeout=timeout)

    def _read_signature(self, name: str) -> None:
        import pydantic

        self._context_names: list[str] = []
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        try:
            for parameter in inspect.signature(self.function, eval_str=True).parameters.values():
                if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                    raise TypeError(f"the parameter {parameter} cannot be passed by name")
                if parameter.name == "self":
                    raise TypeError("it is an unbound method; use tool(instance.method, ...)")
                kind = Any if parameter.annotation is parameter.empty else parameter.annotation
                if kind is Context or Context in typing.get_args(kind):
                    self._context_names.append(parameter.name)
                    continue
                # Aliases, since `json`, `schema` or `_id` cannot name a model's field.
                field = f"field_{len(fields)}"
                self._names[field] = parameter.name
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[field] = (Annotated[kind, pydantic.Field(alias=parameter.name)], default)
            config = pydantic.ConfigDict(extra="forbid")
            self._arguments = pydantic.create_model(name, __config__=config, **fields)
        except (NameError, TypeError, pydantic.PydanticUserError) as error:
            cause = str(error).partition("\n")[0]
            raise ConfigError(f"The function {name} cannot be a tool: {cause}") from error

    def parse(self, arguments: str) -> dict[str, Any]:
        from pydantic import ValidationError

        try:
            parsed = self._arguments.model_validate_json(arguments)
        except ValidationError as error:
            raise ToolError(f"Invalid arguments: {explain(error)}") from None
        return {name: getattr(parsed, field) for field, name in self._names.items()}

    async def _call(self, arguments: dict[str, Any], context: Context) -> Any:
        arguments = {**arguments, **dict.fromkeys(self._context_names, context)}
        if inspect.iscoroutinefunction(self.function):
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
        return lambda function: FunctionTool(function, **options)
    return FunctionTool(function, **options)


def explain(error: "ValidationError") -> str:
    """A validation error in one line, for a model to correct."""
    problems = error.errors(include_url=False, include_input=False)[:10]
    return "; ".join(f"{'.'.join(map(str, p['loc'])) or 'JSON'}: {p['msg']}" for p in problems)


async def resolved(value: Any) -> Any:
    """The result of a user's function, which may or may not have been async."""
    return await value if inspect.isawaitable(value) else value
