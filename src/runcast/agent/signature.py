"""Reads a callable's name, docstring and parameters, and validates arguments for it."""

import functools
import inspect
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any

from runcast.agent.context import Context
from runcast.errors import ConfigError, ToolError

if TYPE_CHECKING:
    from pydantic import ValidationError


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        import docstring_parser
        import pydantic

        # What a partial has fixed is the application's, so the model may not override it.
        named, fixed = function, set[str]()
        while isinstance(named, functools.partial):
            fixed |= named.keywords.keys()
            named = named.func
        is_object = not hasattr(named, "__name__")
        body = type(named).__call__ if is_object else named
        self.name: str = (type(named) if is_object else named).__name__
        self.is_async = inspect.iscoroutinefunction(body)
        doc = docstring_parser.parse(inspect.cleandoc(body.__doc__ or inspect.getdoc(named) or ""))
        self.description = (doc.description or "").strip()
        self.context_names: list[str] = []
        self._names: dict[str, str] = {}
        try:
            if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
                raise TypeError("it is a generator; return a value, and use context.progress")
            parameters = [*inspect.signature(function).parameters.values()]
            self.needs_self = bool(parameters) and parameters[0].name == "self"
            given = [p for p in parameters[self.needs_self :] if p.name not in fixed]
            fields = self._fields(given, getattr(inspect.unwrap(body), "__globals__", {}))
            config = pydantic.ConfigDict(extra="forbid")
            self._model = pydantic.create_model("Arguments", __config__=config, **fields)
            self.schema: dict[str, Any] = self._model.model_json_schema()
        except (NameError, TypeError, ValueError, pydantic.PydanticUserError) as error:
            cause = str(error).partition("\n")[0].partition(". Set `")[0]
            raise ConfigError(f"The function {self.name} cannot be a tool: {cause}") from error
        del self.schema["title"]
        described = {entry.arg_name: entry.description for entry in doc.params}
        for name, parameter in self.schema["properties"].items():
            parameter.pop("title", None)
            if described.get(name):
                parameter.setdefault("description", described[name])

    def _fields(self, parameters: list[inspect.Parameter], scope: dict[str, Any]) -> dict[str, Any]:
        from pydantic import Field

        # Only these are resolved: a return type may be imported for type checkers alone.
        written = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
        holder = SimpleNamespace(__annotations__=written)
        hints = typing.get_type_hints(holder, scope, include_extras=True)
        fields: dict[str, Any] = {}
        for parameter in parameters:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"the parameter {parameter} cannot be passed by name")
            kind = hints.get(parameter.name, Any)
            if kind in (Context, Context | None):
                self.context_names.append(parameter.name)
                continue
            for note in getattr(kind, "__metadata__", ()):
                if isinstance(note, str):
                    kind = Annotated[kind, Field(description=note)]
            # Aliases, since `json`, `schema` or `_id` cannot name a model's field.
            field = f"field_{len(fields)}"
            self._names[field] = parameter.name
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[field] = (Annotated[kind, Field(alias=parameter.name)], default)
        return fields

    def parse(self, arguments: str) -> dict[str, Any]:
        from pydantic import ValidationError

        try:
            parsed = self._model.model_validate_json(arguments)
        except ValidationError as error:
            raise ToolError(f"Invalid arguments: {explain(error)}") from None
        return {name: getattr(parsed, field) for field, name in self._names.items()}


def explain(error: "ValidationError") -> str:
    """A validation error in one line, for a model to correct."""
    problems = error.errors(include_url=False, include_input=False)[:10]
    return "; ".join(f"{'.'.join(map(str, p['loc'])) or 'JSON'}: {p['msg']}" for p in problems)
