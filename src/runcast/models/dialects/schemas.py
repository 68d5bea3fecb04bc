"""JSON Schema, cut down to what vendors can enforce while they generate."""

import json
import re
from typing import Any

from runcast.models.base import OutputSchema

_KEPT = ("type", "enum", "const", "title", "description", "$ref", "required")
_MAPS = ("properties", "$defs", "definitions")
_UNIONS = ("anyOf", "oneOf")
_INEXPRESSIBLE = ("allOf", "not", "if", "prefixItems", "patternProperties")


class _OpenEnded(Exception):
    pass


def format_fields(output: OutputSchema) -> dict[str, Any]:
    """OpenAI's description of an output format."""
    strict = strict_schema(output.schema)
    name = re.sub(r"[^A-Za-z0-9_-]", "_", output.name)[:64] or "output"
    return {"name": name, "schema": strict or output.schema, "strict": bool(strict)}


def strict_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """`schema` with closed objects and every field required; None if it cannot be said so.

    Constraints such as `minimum` move into descriptions. The agent still validates them.
    """
    try:
        return _closed(schema) if schema.get("type") == "object" else None
    except _OpenEnded:
        return None


def _closed(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, dict) or any(key in schema for key in _INEXPRESSIBLE):
        raise _OpenEnded
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}  # it may have no siblings
    if not any(key in schema for key in ("type", "enum", "const", *_UNIONS)):
        raise _OpenEnded
    closed: dict[str, Any] = {}
    hints = {}
    for key, value in schema.items():
        if key in _MAPS:
            closed[key] = {name: _closed(inner) for name, inner in value.items()}
        elif key in _UNIONS:
            closed["anyOf"] = [_closed(inner) for inner in value]
        elif key == "items":
            closed[key] = _closed(value)
        elif key in _KEPT:
            closed[key] = value
        elif key not in ("additionalProperties", "discriminator", "$schema"):
            hints[key] = value
    if schema.get("type") == "object":
        if schema.get("additionalProperties") or "properties" not in schema:
            raise _OpenEnded
        closed |= {"additionalProperties": False, "required": list(schema["properties"])}
    if hints:
        hint = json.dumps(hints, ensure_ascii=False)
        closed["description"] = f"{schema.get('description', '')} {hint}".lstrip()
    return closed
