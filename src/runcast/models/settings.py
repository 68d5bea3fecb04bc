"""A model's settings, once they are checked."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from runcast.errors import ConfigError
from runcast.models.presets import Preset

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Timeouts(Struct, frozen=True, kw_only=True):
    """Seconds, or None for no limit."""

    connect: float | None = 10
    silence: float | None = 300
    """With no bytes at all. Reasoning models can be quiet for minutes."""
    progress: float | None = 600
    """With no output, however many heartbeats arrive."""
    total: float | None = None
    """For one attempt, from start to end."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise ConfigError(f"The {name} timeout must be seconds above 0, or None")


class Settings(Struct, frozen=True):
    """All that a dialect needs, besides the request."""

    preset: Preset
    base_url: str
    model: str
    origin: str
    """Whose echoes this model takes."""
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    max_tokens: Annotated[int, Meta(gt=0)] | None = None
    reasoning: bool | Effort | Annotated[int, Meta(gt=0)] | None = None
    tool_choice: str | None = None
    extra_body: dict[str, Any] = {}
    stream: bool = True
    retries: Annotated[int, Meta(ge=0)] = 2
