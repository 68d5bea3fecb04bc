"""Models: providers over HTTP, a scripted one for tests, and the contract for your own."""

from runcast.models.base import (
    CallArguments,
    CallOpened,
    Delta,
    Emit,
    LanguageModel,
    OutputSchema,
    Reply,
    Request,
    Thought,
    ToolSpec,
)
from runcast.models.model import Model, resolve_model
from runcast.models.presets import PRESETS, Preset
from runcast.models.scripted import ScriptedModel, call
from runcast.models.settings import Timeouts

__all__ = [
    "PRESETS",
    "CallArguments",
    "CallOpened",
    "Delta",
    "Emit",
    "LanguageModel",
    "Model",
    "OutputSchema",
    "Preset",
    "Reply",
    "Request",
    "ScriptedModel",
    "Thought",
    "Timeouts",
    "ToolSpec",
    "call",
    "resolve_model",
]
