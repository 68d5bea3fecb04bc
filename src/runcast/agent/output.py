"""Structured output: the schema that a model is given, and the check of what it wrote."""

import re
from typing import Any

from runcast.agent.signature import explain
from runcast.errors import ConfigError, RunError
from runcast.models.base import OutputSchema

_CODE_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


class Output:
    def __init__(self, kind: Any) -> None:
        import pydantic

        try:
            self._adapter = pydantic.TypeAdapter(kind)
            # Providers want an object at the top, so a list or a number travels inside one.
            self._boxed = "properties" not in self._adapter.json_schema()
        except pydantic.PydanticUserError as error:
            raise ConfigError(f"output must be a type with a JSON form, not {kind!r}.") from error
        if self._boxed:
            self._adapter = pydantic.TypeAdapter(pydantic.create_model("Output", value=(kind, ...)))
        self.schema = OutputSchema("output", self._adapter.json_schema())

    def parse(self, text: str) -> Any:
        from pydantic import ValidationError

        fenced = _CODE_FENCE.fullmatch(text.strip())
        try:
            value = self._adapter.validate_json(fenced[1] if fenced else text)
        except ValidationError as error:
            problem = f"The answer does not fit the output type: {explain(error)}"
            raise RunError(problem, "invalid_output") from None
        return value.value if self._boxed else value


def as_json(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)
